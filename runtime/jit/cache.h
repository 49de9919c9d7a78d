// The kernels on disk: one file each, named by a digest of all that went into it.

#pragma once

#include "compiler/signature.h"
#include "runtime/cuda/assembler.h"
#include "runtime/jit/cache_folder.h"

namespace moejit::runtime {

/// A kernel in machine code.
struct Binary : Assembled {
  compiler::Signature signature;
  std::string title; ///< The template and its parameters.
};

/// Stands for the compiler and the assembler. Entries with another are of no use to this build.
const std::string &toolchain();

struct CacheEntry {
  Binary binary;
  std::string toolchain, key;
};

/// None if the bytes are damaged, or of another format.
std::optional<CacheEntry> parseCacheEntry(std::string_view bytes);

/// None if the file is missing or damaged.
std::optional<CacheEntry> readCacheEntry(const fs::path &path);

std::optional<Binary> findCached(const std::string &key);

/// A cache that cannot be written costs one warning.
void storeCached(const std::string &key, const Binary &binary);

} // namespace moejit::runtime
