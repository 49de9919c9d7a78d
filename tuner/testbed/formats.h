#pragma once

#include "runtime/layer/layer.h"

namespace moejit::tuner {

/// A name for each way in which the templates read weights, such as "bf16", "block32" or "int4_zero_points".
/// Every row of the table of formats has at least one.
const std::vector<std::string> &formatNames();

/// A layer in one of those formats.
runtime::Layer makeLayer(const std::string &format, int experts, int topk, int hidden, int intermediate);

} // namespace moejit::tuner
