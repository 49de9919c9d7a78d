#include "runtime/support/files.h"

#include "moejit/error.h"

#include <array>
#include <cstdio>
#include <fmt/format.h>
#include <memory>
#include <random>
#include <thread>
#include <unistd.h>

#include <fcntl.h>
#include <strings.h>
#include <sys/file.h>

namespace moejit::runtime {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE *)>;

std::error_code lastError() { return {errno, std::generic_category()}; }

std::error_code writeNew(const fs::path &path, std::string_view bytes, unsigned mode) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  const File file(descriptor < 0 ? nullptr : fdopen(descriptor, "w"), std::fclose);
  const bool written = file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
                       std::fflush(file.get()) == 0 && fdatasync(fileno(file.get())) == 0;
  return written ? std::error_code() : lastError();
}

} // namespace

std::string readFile(const fs::path &path, std::size_t mostMebibytes) {
  // A pipe or a device might never end.
  if (std::error_code ignored; fs::is_other(path, ignored))
    throw ArgumentError(fmt::format("cannot read {}: it is not a regular file", path.string()));
  const File file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string bytes;
  std::array<char, 65536> buffer{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0)
    if (bytes.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get())).size() >
        mostMebibytes << 20)
      throw ArgumentError(
          fmt::format("cannot read {}: it has more than {} MiB", path.string(), mostMebibytes));
  if (!file || std::ferror(file.get()) != 0)
    throw ArgumentError(fmt::format("cannot read {}: {}", path.string(), lastError().message()));
  return bytes;
}

void replaceFile(const fs::path &path, std::string_view bytes, unsigned mode) {
  // A process id is not unique among the containers or hosts that share a folder.
  std::random_device random;
  const fs::path draft = fmt::format("{}.{:08x}{:08x}.tmp", path.string(), random(), random());
  std::error_code error;
  if (path.has_parent_path())
    fs::create_directories(path.parent_path(), error);
  if (!error)
    error = writeNew(draft, bytes, mode);
  if (!error)
    fs::rename(draft, path, error);
  if (error) {
    std::error_code ignored;
    fs::remove(draft, ignored);
    throw Error(fmt::format("cannot write {}: {}", path.string(), error.message()));
  }
}

Turn::Turn(const fs::path &path, std::optional<std::chrono::seconds> patience)
    : descriptor(
          open(path.c_str(), O_CLOEXEC | (fs::is_directory(path) ? O_RDONLY : O_RDWR | O_CREAT), 0666)) {
  using namespace std::chrono;
  if (descriptor < 0)
    throw Error(fmt::format("cannot open {}", path.string()));
  const auto deadline = steady_clock::now() + patience.value_or(0s);
  // A file system without locks gives everyone the turn.
  while (held && TEMP_FAILURE_RETRY(flock(descriptor, LOCK_EX | (patience ? LOCK_NB : 0))) != 0 &&
         errno == EWOULDBLOCK)
    if (held = steady_clock::now() < deadline; held)
      std::this_thread::sleep_for(5ms);
}

Turn::~Turn() { close(descriptor); }

std::optional<std::string> environment(const char *name) {
  const char *value = std::getenv(name);
  return value && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

bool isSet(const char *name) {
  const std::string value = environment(name).value_or("0");
  for (const auto &[off, on] : {std::pair("0", "1"), {"off", "on"}, {"false", "true"}})
    if (const bool isOn = strcasecmp(value.c_str(), on) == 0; isOn || strcasecmp(value.c_str(), off) == 0)
      return isOn;
  throw ArgumentError(fmt::format("{} must be 1 or 0, but is {}", name, value));
}

std::optional<fs::path> userFolder(const char *xdgVariable, const char *underHome) {
  if (const auto base = environment(xdgVariable))
    return fs::path(*base) / "moejit";
  if (const auto home = environment("HOME"))
    return fs::path(*home) / underHome / "moejit";
  return std::nullopt;
}

} // namespace moejit::runtime
