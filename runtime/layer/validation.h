#pragma once

#include "moejit/moe.h"
#include "runtime/layer/layer.h"

namespace moejit::runtime {

/// The layer that a call means. Throws ArgumentError, naming the argument as Python spells it.
Layer layerOf(const MoeArguments &arguments);

/// Throws ArgumentError if what a call writes shares memory with anything else of it, except that `out` may
/// be `hiddenStates` itself.
void checkAliasing(const MoeArguments &arguments, const Tensor &workspace);

} // namespace moejit::runtime
