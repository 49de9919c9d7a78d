// An entry is a line that names its format, the digest of its content, and that content as CBOR.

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

constexpr std::string_view kHeader = "moejit kernel 1\n";
constexpr size_t kDigestLength = 64, kDeepest = 16, kMostItems = 100'000;

/// Takes one CBOR item from the front, and says if it is of the kinds and sizes that entries have. The
/// library's reader would recurse without bound, and overflow where it turns floats into integers.
bool skipItem(std::string_view &bytes, size_t &items, size_t depth = 0) {
  enum Type : std::uint8_t { Unsigned, Negative, Bytes, Text, Array, Map, Tag, Simple };
  if (bytes.empty() || depth > kDeepest || ++items > kMostItems)
    return false;
  const unsigned head = static_cast<unsigned char>(bytes[0]), type = head >> 5, code = head & 31;
  const size_t width = code < 24 ? 0 : size_t{1} << (code - 24);
  if (width > 8 || width >= bytes.size() || type == Tag || (type == Simple && width > 0))
    return false;
  std::uint64_t size = width == 0 ? code : 0;
  for (const unsigned char byte : bytes.substr(1, width))
    size = size << 8 | byte;
  bytes.remove_prefix(1 + width);
  if (type < Bytes || type > Map)
    return true;
  if (size > bytes.size())
    return false;
  if (type < Array) {
    bytes.remove_prefix(size);
    return true;
  }
  for (size *= type == Map ? 2 : 1; size > 0; --size)
    if (!skipItem(bytes, items, depth + 1))
      return false;
  return true;
}

bool isPlainCbor(std::string_view bytes) {
  size_t items = 0;
  return skipItem(bytes, items) && bytes.empty();
}

} // namespace

const std::string &toolchain() {
  static const std::string kToolchain = fmt::format("{}, assembler {}.{}", compiler::fingerprint(),
                                                    assemblerVersion().first, assemblerVersion().second);
  return kToolchain;
}

std::optional<CacheEntry> parseCacheEntry(std::string_view bytes) try {
  const std::string_view content = bytes.substr(kHeader.size() + kDigestLength);
  if (!bytes.starts_with(kHeader) ||
      bytes.substr(kHeader.size(), kDigestLength) != compiler::digest(content) || !isPlainCbor(content))
    return std::nullopt;
  const json entry = json::from_cbor(content);
  const auto &cubin = entry.at("cubin").get_binary();
  return CacheEntry{
      {{{cubin.begin(), cubin.end()}, entry.at("log")}, entry.at("signature"), entry.at("title")},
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
  std::string content;
  json::to_cbor({{"cubin", json::binary({binary.cubin.begin(), binary.cubin.end()})},
                 {"log", binary.log},
                 {"signature", binary.signature},
                 {"title", binary.title},
                 {"toolchain", toolchain()},
                 {"key", key}},
                content);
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
