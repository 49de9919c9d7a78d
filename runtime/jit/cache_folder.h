// Where the cache is, who may write it, and how large it grows.

#pragma once

#include "runtime/support/files.h"

#include <vector>

namespace moejit::runtime {

/// $MOEJIT_CACHE_DIR, else the XDG cache folder. None if there is no home either.
std::optional<fs::path> cacheFolder();

/// The same, made if it is missing. Throws Error if it cannot be, or is not trusted.
fs::path writableCacheFolder();

/// Whether it exists, and no user but this one and root can write to it. Its kernels run with this user's
/// rights.
bool isTrusted(const fs::path &path);

fs::path entryPath(const fs::path &folder, const std::string &key);
/// In the order of their names. The folder may hold the user's own files too.
std::vector<fs::path> entriesIn(const fs::path &folder);

/// Puts an entry last in the order of eviction.
void markUsed(const fs::path &entry);
/// Before a store: removes the entries that were used longest ago, while the folder is over
/// $MOEJIT_CACHE_MIB.
void makeRoom(const fs::path &folder, std::uintmax_t bytes);

} // namespace moejit::runtime
