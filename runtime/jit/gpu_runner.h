#pragma once

#include "runtime/jit/cache.h"
#include "runtime/jit/gpu_launch.h"
#include "runtime/jit/runner.h"

#include <memory>

namespace moejit::runtime {

/// Loads machine code onto a GPU.
std::unique_ptr<Runner> loadOnGpu(const Binary &binary, int device);

/// `runner` must come from `loadOnGpu`.
GpuLaunch launchOf(const Runner &runner);

} // namespace moejit::runtime
