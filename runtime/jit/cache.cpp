// An entry is a line that names its format, the digest of its content, and that content: a line of JSON, and
// then the cubin.

#include "runtime/jit/cache.h"

#include "compiler/compiler.h"
#include "runtime/jit/cache_folder.h"
#include "runtime/support/messages.h"

#include <atomic>
#include <nlohmann/json.hpp>

namespace moejit::compiler {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Signature::Argument, name, dtype, shape, extentNames, alignment, written)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Signature::TensorMap, argument, box, swizzleBytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Signature, name, arguments, tensorMaps, threads, sharedBytes, blocksPerSm,
                                   cluster, startsEarly)

} // namespace moejit::compiler

namespace moejit::runtime {
namespace {

using nlohmann::json;

constexpr std::string_view kHeader = "moejit kernel 2\n";
constexpr size_t kDigestLength = 64;

/// An entry has no floats, and one that was converted to an integer could overflow.
bool refuseFloats(int /*depth*/, json::parse_event_t /*event*/, const json &value) {
  if (value.is_number_float())
    throw Error("a cache entry has a float");
  return true;
}

} // namespace

const std::string &toolchain() {
  static const std::string kToolchain = fmt::format("{}, assembler {}.{}", compiler::fingerprint(),
                                                    assemblerVersion().first, assemblerVersion().second);
  return kToolchain;
}

std::optional<CacheEntry> parseCacheEntry(std::string_view bytes) try {
  const std::string_view content = bytes.substr(kHeader.size() + kDigestLength);
  if (!bytes.starts_with(kHeader) || bytes.substr(kHeader.size(), kDigestLength) != compiler::digest(content))
    return std::nullopt;
  const size_t cubin = content.find('\n') + 1;
  const json entry = json::parse(content.substr(0, cubin), refuseFloats);
  return CacheEntry{
      {{std::string(content.substr(cubin)), entry.at("log")}, entry.at("signature"), entry.at("title")},
      entry.at("toolchain"),
      entry.at("key")};
} catch (const std::exception &) {
  return std::nullopt;
}

std::optional<CacheEntry> readCacheEntry(const fs::path &path) try {
  return fs::is_regular_file(path) ? parseCacheEntry(readFile(path)) : std::nullopt;
} catch (const std::exception &) {
  return std::nullopt;
}

std::optional<Binary> findCached(const std::string &key) {
  const auto folder = cacheFolder();
  if (!folder)
    return std::nullopt;
  const fs::path path = entryPath(*folder, key);
  auto entry = isTrusted(*folder) && isTrusted(path) ? readCacheEntry(path) : std::nullopt;
  if (!entry || entry->key != key)
    return std::nullopt;
  markUsed(path);
  return std::move(entry->binary);
}

void storeCached(const std::string &key, const Binary &binary) try {
  const fs::path folder = writableCacheFolder();
  const json entry{{"log", binary.log},
                   {"signature", binary.signature},
                   {"title", binary.title},
                   {"toolchain", toolchain()},
                   {"key", key}};
  const std::string content =
      entry.dump(-1, ' ', false, json::error_handler_t::replace) + '\n' + binary.cubin;
  makeRoom(folder, content.size());
  const fs::path path = entryPath(folder, key);
  // A replacement would keep the owner and the mode that make the entry untrusted.
  if (std::error_code ignored;
      fs::is_symlink(path, ignored) || (fs::exists(path, ignored) && !isTrusted(path)))
    fs::remove(path, ignored);
  replaceFile(path, fmt::format("{}{}{}", kHeader, compiler::digest(content), content), 0644);
} catch (const Error &error) {
  static std::atomic_flag warned;
  if (!warned.test_and_set())
    warn(fmt::format("kernels are kept in memory only: {}", error.what()));
}

} // namespace moejit::runtime
