#pragma once

#include <string>

namespace moejit::runtime {

/// The architecture that kernels are compiled for.
inline constexpr std::string_view kArchitecture = "sm_90a";

/// What choosing a config needs to know of a GPU. It can be had without one.
struct Gpu {
  std::string name;
  int multiprocessors = 0;
  double bytesPerMicrosecond = 0; ///< Of a long read from its memory.
  double flopsPerMicrosecond = 0; ///< Of a large dense product in 16 bits. FP8 does twice as many.
};

/// The known figures of a Hopper GPU by its product name; an H100's for a name that is not known.
Gpu gpuNamed(std::string_view name);

/// The GPU with a CUDA ordinal. The interpreter passes for an H100, so that it runs the configs that one
/// would. Throws Error for a GPU or driver that cannot run moejit's kernels.
const Gpu &gpuOf(int device);

/// How many GPUs there are. 0 without a driver.
int gpuCount();

/// Makes a device's primary context current for a scope. On the CPU it does nothing.
class DeviceScope {
public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope &) = delete;
  DeviceScope &operator=(const DeviceScope &) = delete;
  ~DeviceScope();

private:
  bool pushed = false;
};

} // namespace moejit::runtime
