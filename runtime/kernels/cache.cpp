// An entry is the digest of its content, then that content as CBOR.

#include "runtime/kernels/cache.h"

#include "compiler/compiler.h"
#include "runtime/cuda/gpu.h"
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

constexpr size_t kDigestLength = 64;

} // namespace

std::optional<fs::path> cacheFolder() {
  if (const auto folder = environment("MOEJIT_CACHE_DIR"))
    return *folder;
  return userFolder("XDG_CACHE_HOME", ".cache");
}

const std::string &toolchain() {
  static const std::string kToolchain =
      fmt::format("{}, assembler {}.{}, {}", compiler::fingerprint(), assemblerVersion().first,
                  assemblerVersion().second, kArchitecture);
  return kToolchain;
}

std::optional<CacheEntry> readCacheEntry(const fs::path &path) try {
  const std::string bytes = readFile(path);
  const std::string_view content = std::string_view(bytes).substr(kDigestLength);
  if (!bytes.starts_with(compiler::digest(content)))
    return std::nullopt;
  const json entry = json::from_cbor(content);
  const auto &cubin = entry.at("cubin").get_binary();
  return CacheEntry{
      {{{cubin.begin(), cubin.end()}, entry.at("log")}, entry.at("signature"), entry.at("title")},
      entry.at("toolchain")};
} catch (const std::exception &) {
  return std::nullopt;
}

std::optional<Binary> findCached(const std::string &key) {
  const auto folder = cacheFolder();
  auto entry = folder ? readCacheEntry(*folder / (key + kCacheSuffix.data())) : std::nullopt;
  return entry ? std::optional(std::move(entry->binary)) : std::nullopt;
}

void storeCached(const std::string &key, const Binary &binary) try {
  const auto folder = cacheFolder();
  if (!folder)
    throw Error("neither MOEJIT_CACHE_DIR nor HOME is set");
  std::string content;
  json::to_cbor({{"cubin", json::binary({binary.cubin.begin(), binary.cubin.end()})},
                 {"log", binary.log},
                 {"signature", binary.signature},
                 {"title", binary.title},
                 {"toolchain", toolchain()}},
                content);
  replaceFile(*folder / (key + kCacheSuffix.data()), compiler::digest(content) + content);
} catch (const Error &error) {
  static std::atomic_flag warned;
  if (!warned.test_and_set())
    warn(fmt::format("kernels are kept in memory only: {}", error.what()));
}

} // namespace moejit::runtime
