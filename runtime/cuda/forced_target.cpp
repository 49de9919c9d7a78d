#include "runtime/cuda/gpu.h"

#include <map>
#include <mutex>

namespace moejit::runtime {

using compiler::Target;

const Target *forcedTarget(Target path, const Target &own) {
  if (path.chip == own.chip)
    return &compiler::targetNamed(path.name);
  path.host = own.chip;
  // PTX assembles for no earlier chip, and with a suffix for no other.
  if (path.capability > own.capability || path.chip.ends_with('a')) {
    path.chip = own.chip;
    path.ptxVersion = std::max(path.ptxVersion, own.ptxVersion);
  }
  // Layers compare their targets by address.
  static std::mutex mutex;
  static auto &paths = *new std::map<std::pair<std::string_view, std::string_view>, Target>;
  const std::scoped_lock lock(mutex);
  return &paths.try_emplace({path.name, path.host}, path).first->second;
}

} // namespace moejit::runtime
