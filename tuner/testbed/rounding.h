// The roundings of a layer's format, as a reference on the host makes them. It shares no code with the
// templates.

#pragma once

#include "runtime/layer/layer.h"

#include <span>

namespace moejit::tuner {

/// The static scale of every testbed's activations.
inline constexpr float kStaticScale = 0.125F;

enum class Rounding : std::uint8_t {
  None,
  StaticScales, ///< A static scale prescribes how each activation rounds, so that error is the caller's.
  Format        ///< All that the format asks for: only sums are exact.
};

/// Rounds a row of activations that is about to be multiplied.
void roundOperand(const runtime::Layer &layer, Rounding rounding, bool staticScale, std::span<float> row);

/// Rounds a route's or a token's result.
void roundResult(const runtime::Layer &layer, Rounding rounding, std::span<float> row);

/// The dtype that a weight has after it meets its scale.
DType weightTypeOf(const runtime::Layer &layer, Rounding rounding);

} // namespace moejit::tuner
