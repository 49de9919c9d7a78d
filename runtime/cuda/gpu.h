#pragma once

#include "compiler/target.h"

#include <string>

namespace moejit::runtime {

/// What choosing a config needs to know of a GPU. It can be had without one.
struct Gpu {
  std::string name;
  int multiprocessors = 0;
  double bytesPerMicrosecond = 0; ///< Of a long read from its memory.
  double flopsPerMicrosecond = 0; ///< Of a large dense product in 16 bits. 8 bits do up to twice as many.
  double cyclesPerMicrosecond = 0;
  const compiler::Target *target = &compiler::kHopper;
  std::string_view nearestShipped; ///< The name of a GPU with shipped tables that suit this one, if any.
};

/// The known GPU that a product name resembles, else the commonest of `fallback`.
Gpu gpuResembling(std::string_view name, const compiler::Target &fallback);
/// Its figures under the given name.
Gpu gpuNamed(std::string_view name, const compiler::Target &fallback = compiler::kHopper);
/// The commonest GPU of an architecture.
Gpu typicalGpu(const compiler::Target &target);

/// The GPU on another code path of its own chip, with the rates of that path.
Gpu onPath(Gpu gpu, const compiler::Target &path);

/// The target for running the code of the architecture `path` on a GPU of the architecture `own`.
const compiler::Target *forcedTarget(compiler::Target path, const compiler::Target &own);
/// The GPU as MOEJIT_ARCH asks: running the code of another architecture, under that one's limits.
Gpu withForcedPath(Gpu gpu);

/// One GPU of this machine.
struct Card {
  Gpu gpu; ///< On the code path that needs no check.
  std::string uuid;
  int driverVersion = 0; ///< Such as 13000, for CUDA 13.0.
};

/// The card with a CUDA ordinal. Throws Error for a GPU or driver that cannot run moejit's kernels.
const Card &cardOf(int device);

/// How many GPUs there are. 0 without a driver. Throws Error if the driver is too old, or does not start.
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
