#include "tuner/models/model.h"

#include "tests/fuzz/targets.h"

#include <unistd.h>

#include <sys/mman.h>

namespace moejit::tests {

void fuzzModel(std::string_view bytes) {
  // A file in memory is fast, and a crash leaves nothing behind.
  static const int kFile = memfd_create("config.json", MFD_CLOEXEC);
  if (ftruncate(kFile, 0) != 0 || pwrite(kFile, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    throw std::system_error(errno, std::generic_category());
  tuner::readModel("/proc/self/fd/" + std::to_string(kFile));
}

} // namespace moejit::tests
