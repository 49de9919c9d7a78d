// The arguments of a call that say how it is quantised: scales, zero points and their options.

#pragma once

#include "runtime/layer/layer.h"

namespace moejit::runtime {

/// Sets how a layer is quantised, from the options and the dtypes of a call. Throws ArgumentError for an
/// option that the format has no use for.
void readFormat(const MoeArguments &arguments, Layer &layer);

/// Throws ArgumentError unless the scales and zero points fit the layer.
void checkScales(const MoeArguments &arguments, const Layer &layer);

} // namespace moejit::runtime
