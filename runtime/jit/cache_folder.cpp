#include "runtime/jit/cache_folder.h"

#include "runtime/support/messages.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

namespace moejit::runtime {
namespace {

constexpr std::string_view kSuffix = ".kernel";
constexpr size_t kKeyLength = 64;
constexpr std::uint32_t kUsualMebibytes = 2048;
/// No write takes this long, so its process was killed.
constexpr std::chrono::hours kAbandoned{1};

/// An entry, or with `drafts` one that is still being written.
std::vector<fs::path> filesIn(const fs::path &folder, bool drafts) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    const std::string name = file->path().filename().string();
    if (name.find_first_not_of("0123456789abcdef") == kKeyLength &&
        name.substr(kKeyLength).starts_with(kSuffix) &&
        (drafts ? name.ends_with(".tmp") : name.size() == kKeyLength + kSuffix.size()))
      files.push_back(file->path());
  }
  std::ranges::sort(files);
  return files;
}

std::uintmax_t limitBytes() {
  std::uint32_t mebibytes = kUsualMebibytes;
  if (const auto text = environment("MOEJIT_CACHE_MIB")) {
    const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), mebibytes);
    if (error != std::errc() || *end != '\0' || mebibytes == 0)
      throw Error(fmt::format("MOEJIT_CACHE_MIB must be a positive integer, but is {}", *text));
  }
  return std::uintmax_t{mebibytes} << 20;
}

void evict(const fs::path &folder, std::uintmax_t allowed) {
  std::error_code error;
  for (const fs::path &draft : filesIn(folder, true))
    if (const auto time = fs::last_write_time(draft, error);
        !error && time + kAbandoned < fs::file_time_type::clock::now())
      fs::remove(draft, error);
  std::multimap<fs::file_time_type, fs::path, std::greater<>> newestFirst;
  for (const fs::path &entry : entriesIn(folder))
    newestFirst.emplace(fs::last_write_time(entry, error), entry);
  std::uintmax_t total = 0;
  for (const auto &[time, entry] : newestFirst) {
    const std::uintmax_t bytes = fs::file_size(entry, error);
    total += error ? 0 : bytes;
    if (total > allowed)
      fs::remove(entry, error);
  }
}

} // namespace

std::optional<fs::path> cacheFolder() {
  if (const auto folder = environment("MOEJIT_CACHE_DIR"))
    return *folder;
  return userFolder("XDG_CACHE_HOME", ".cache");
}

fs::path writableCacheFolder() {
  const auto folder = cacheFolder();
  if (!folder)
    throw Error("neither MOEJIT_CACHE_DIR nor HOME is set");
  const fs::path whole = (*folder / "").parent_path();
  std::error_code ignored;
  fs::create_directories(whole.parent_path(), ignored);
  // A folder that is named may be meant for an image, in which others read it.
  if (mkdir(whole.c_str(), environment("MOEJIT_CACHE_DIR") ? 0755 : 0700) != 0 && errno != EEXIST)
    throw Error(fmt::format("cannot make {}: {}", whole.string(), std::generic_category().message(errno)));
  if (!isTrusted(whole))
    throw Error(fmt::format("other users can write to {}; it must belong to you or root, with chmod go-w",
                            whole.string()));
  return whole;
}

bool isTrusted(const fs::path &path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0)
    return false;
  if ((status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0)
    return true;
  struct statvfs system{};
  return statvfs(path.c_str(), &system) == 0 && (system.f_flag & ST_RDONLY) != 0;
}

fs::path entryPath(const fs::path &folder, const std::string &key) {
  return folder / (key + std::string(kSuffix));
}

std::vector<fs::path> entriesIn(const fs::path &folder) { return filesIn(folder, false); }

void markUsed(const fs::path &entry) {
  std::error_code ignored;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
}

void makeRoom(const fs::path &folder, std::uintmax_t bytes) {
  // Looking at every file takes long, so each look makes room for a part of the limit.
  const std::uintmax_t limit = limitBytes(), part = limit / 16;
  static std::mutex mutex;
  static std::map<fs::path, std::uintmax_t> rooms;
  const std::scoped_lock lock(mutex);
  std::uintmax_t &room = rooms[folder];
  if (room < bytes) {
    room = std::max(part, bytes);
    evict(folder, limit - std::min(room, limit));
  }
  room -= bytes;
}

} // namespace moejit::runtime
