#pragma once

#include "runtime/layer/activation.h"

#include <span>
#include <vector>

namespace moejit::tuner {

/// The intermediate, from the first product's results in the order of the weights' rows. Computed plainly on
/// the host, but for a caller's own function, which only the interpreter can read.
std::vector<float> activate(const runtime::Activation &activation, std::span<const float> results);

} // namespace moejit::tuner
