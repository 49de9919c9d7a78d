#pragma once

#include "runtime/kernels/user_kernel.h"

namespace moejit::runtime {

/// As `Kernel::tune`.
TuningResult tuneKernel(UserKernel &kernel, Arguments arguments, const TuningOptions &options);

} // namespace moejit::runtime
