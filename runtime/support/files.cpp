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
#include <linux/limits.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>

namespace moejit::runtime {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE *)>;

std::error_code lastError() { return {errno, std::generic_category()}; }

File openToWrite(const fs::path &path, int flags, unsigned mode) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, mode);
  return {descriptor < 0 ? nullptr : fdopen(descriptor, "w"), std::fclose};
}

bool writeAll(const File &file, std::string_view bytes) {
  return file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
         std::fflush(file.get()) == 0;
}

/// Gives a draft the owner, group, access list and mode of the file that it replaces, as far as this user
/// may. It never gives more access than the file had.
void copyAccess(const fs::path &original, const struct stat &status, int draft) {
  constexpr auto kAccessList = "system.posix_acl_access";
  bool sameGroups = fchown(draft, status.st_uid, status.st_gid) == 0 || fchown(draft, -1, status.st_gid) == 0;
  std::string list(XATTR_SIZE_MAX, '\0');
  if (const ssize_t size = getxattr(original.c_str(), kAccessList, list.data(), list.size()); size > 0)
    sameGroups = sameGroups && fsetxattr(draft, kAccessList, list.data(), size, 0) == 0;
  else
    fremovexattr(draft, kAccessList); // The folder may have handed one down.
  const mode_t othersAsGroup = (status.st_mode & S_IRWXO) << 3;
  fchmod(draft, status.st_mode & (S_IRWXU | S_IRWXO | (sameGroups ? S_IRWXG : othersAsGroup)));
}

std::error_code writeDraft(const fs::path &draft, const fs::path &target, std::string_view bytes,
                           unsigned mode) {
  struct stat status{};
  const bool replaces = stat(target.c_str(), &status) == 0;
  const File file = openToWrite(draft, O_CREAT | O_EXCL, replaces ? 0600 : mode);
  if (file && replaces)
    copyAccess(target, status, fileno(file.get()));
  return writeAll(file, bytes) && fdatasync(fileno(file.get())) == 0 ? std::error_code() : lastError();
}

std::error_code replaceAtomically(const fs::path &target, std::string_view bytes, unsigned mode) {
  // A process id is not unique among the containers or hosts that share a folder.
  std::random_device random;
  const fs::path draft = fmt::format("{}.{:08x}{:08x}.tmp", target.string(), random(), random());
  std::error_code error;
  if (target.has_parent_path())
    fs::create_directories(target.parent_path(), error);
  if (!error)
    error = writeDraft(draft, target, bytes, mode);
  if (!error)
    fs::rename(draft, target, error);
  if (std::error_code ignored; error)
    fs::remove(draft, ignored);
  return error;
}

/// Unlike fs::canonical, this also follows a link to a file that is yet to be made. There must be no cycle.
fs::path followLinks(fs::path path) {
  std::error_code notALink;
  for (fs::path next; next = fs::read_symlink(path, notALink), !notALink;)
    path = path.parent_path() / next;
  return path;
}

} // namespace

bool isPresent(const fs::path &path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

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
  std::error_code error;
  // This fails for a cycle of links, and for a link that the kernel would not let this user follow.
  const fs::file_status status = fs::status(path, error);
  if (fs::is_other(status)) { // Such as /dev/stdout.
    const File device = openToWrite(path, 0, 0);
    error = writeAll(device, bytes) ? std::error_code() : lastError();
  } else if (fs::status_known(status)) {
    error = replaceAtomically(followLinks(path), bytes, mode);
  }
  if (error)
    throw Error(fmt::format("cannot write {}: {}", path.string(), error.message()));
}

FileLock::FileLock(const fs::path &path, std::optional<std::chrono::seconds> patience)
    : descriptor(
          open(path.c_str(), O_CLOEXEC | (fs::is_directory(path) ? O_RDONLY : O_RDWR | O_CREAT), 0666)) {
  using namespace std::chrono;
  if (descriptor < 0)
    throw Error(fmt::format("cannot open {}", path.string()));
  const auto deadline = steady_clock::now() + patience.value_or(0s);
  // A file system without locks gives everyone the lock.
  while (held && TEMP_FAILURE_RETRY(flock(descriptor, LOCK_EX | (patience ? LOCK_NB : 0))) != 0 &&
         errno == EWOULDBLOCK)
    if (held = steady_clock::now() < deadline; held)
      std::this_thread::sleep_for(5ms);
}

FileLock::~FileLock() { close(descriptor); }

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
