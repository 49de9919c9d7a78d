#pragma once

#include "runtime/kernels/cache.h"
#include "runtime/kernels/runner.h"

#include <memory>

namespace moejit::runtime {

/// Loads machine code onto a GPU.
std::unique_ptr<Runner> loadOnGpu(const Binary &binary, int device);

} // namespace moejit::runtime
