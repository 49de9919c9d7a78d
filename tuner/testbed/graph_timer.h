#pragma once

#include "moejit/tensor.h"

#include <functional>

namespace moejit::tuner {

/// Captures some launches into a CUDA graph, and gives the median microseconds of its replays after a first
/// one.
double timeGraph(const std::function<void(Stream)> &launch, int replays);

} // namespace moejit::tuner
