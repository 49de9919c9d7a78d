#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace moejit::runtime {

namespace fs = std::filesystem;

/// A file's bytes. Throws ArgumentError with the path and the cause, which may be that there are too many.
std::string readFile(const fs::path &path, std::size_t mostMebibytes = 256);

/// Writes a file, and the folders above it, so that a reader sees all of the old bytes or all of the new.
/// Throws Error with the path and the cause.
void replaceFile(const fs::path &path, std::string_view bytes, unsigned mode = 0666);

/// Excludes other processes that take a turn at the same file or folder, until it ends or its process does.
class Turn {
public:
  /// Makes a file if there is nothing. Throws Error if it cannot.
  explicit Turn(const fs::path &path, bool waits = true);
  Turn(const Turn &) = delete;
  Turn &operator=(const Turn &) = delete;
  ~Turn();

  /// False if it did not wait and another has the turn.
  explicit operator bool() const { return held; }

private:
  int descriptor;
  bool held;
};

/// The value of an environment variable, unless it is unset or empty.
std::optional<std::string> environment(const char *name);

/// Whether an environment variable has a value other than 0.
inline bool isSet(const char *name) { return environment(name).value_or("0") != "0"; }

/// moejit's folder in `$xdgVariable`, else in `~/underHome`. None without either.
std::optional<fs::path> userFolder(const char *xdgVariable, const char *underHome);

} // namespace moejit::runtime
