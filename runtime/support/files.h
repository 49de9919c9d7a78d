#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

namespace moejit::runtime {

namespace fs = std::filesystem;

/// False too where that cannot be told.
bool isPresent(const fs::path &path);

/// A file's bytes. Throws ArgumentError with the path and the cause, which may be that there are too many.
std::string readFile(const fs::path &path, std::size_t mostMebibytes = 256);

/// Writes a file, and the folders above it, so that a reader sees all of the old bytes or all of the new.
/// A link stays a link, and a file keeps its owner and permissions, so `mode` is only for a new file. A pipe
/// or a device is written as it is. Throws Error with the path and the cause.
void replaceFile(const fs::path &path, std::string_view bytes, unsigned mode = 0666);

/// Excludes other processes that lock the same file or folder, until it ends or its process does.
class FileLock {
public:
  /// Makes a file if there is nothing. Throws Error if it cannot. Without `patience` it waits for ever.
  explicit FileLock(const fs::path &path, std::optional<std::chrono::seconds> patience = {});
  FileLock(const FileLock &) = delete;
  FileLock &operator=(const FileLock &) = delete;
  ~FileLock();

  /// False if another still held the lock when the patience ran out.
  explicit operator bool() const { return held; }

private:
  int descriptor;
  bool held = true;
};

/// The value of an environment variable, unless it is unset or empty.
std::optional<std::string> environment(const char *name);

/// Whether an environment variable is on. Throws ArgumentError if it is neither on nor off.
bool isSet(const char *name);

/// moejit's folder in `$xdgVariable`, else in `~/underHome`. None without either.
std::optional<fs::path> userFolder(const char *xdgVariable, const char *underHome);

} // namespace moejit::runtime
