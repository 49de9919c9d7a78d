#pragma once

#include <limits>
#include <optional>
#include <string>

namespace moejit::runtime {

/// What activations.tile computes.
struct Activation {
  std::string name = "silu"; ///< vLLM's, or "custom".
  std::string source;        ///< A custom one's `def activation`.
  std::int64_t halves = 2;   ///< Gate and up, or 1 without a gate.
  double alpha = 1, beta = 0, limit = std::numeric_limits<double>::infinity();

  auto operator<=>(const Activation &) const = default;

  /// Whether gate and up rows alternate in the weights.
  bool interleaved() const { return name == "swigluoai"; }
};

/// From a name or a `def activation`. Throws ArgumentError, or TemplateError for a mistake in such a text.
Activation activationOf(const std::string &text, std::optional<double> alpha = {},
                        std::optional<double> beta = {}, std::optional<double> limit = {});

} // namespace moejit::runtime
