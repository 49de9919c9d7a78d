#pragma once

#include "moejit/parameters.h"

namespace moejit::runtime {

/// Which weights share a scale. `None` is a 16-bit layer, and all others are FP8.
enum class Scaling : std::uint8_t { None, Tensor, Channel, Block };

/// All that is fixed about a MoE layer: everything but the token count and the addresses.
struct Layer {
  std::int64_t experts = 0; ///< On this rank.
  std::int64_t topk = 0, hidden = 0, intermediate = 0;
  DType activations = DType::BF16;
  Scaling scaling = Scaling::None;
  std::int64_t blockRows = 0, blockColumns = 0;
  bool staticInputScale = false, staticHiddenScale = false;
  bool weightOnInput = false;
  DType ids = DType::I32;
  std::int64_t globalExperts = 0; ///< The length of the expert map, or 0 without one.

  auto operator<=>(const Layer &) const = default;

  bool fp8() const { return scaling != Scaling::None; }
  DType weights() const { return fp8() ? DType::E4M3 : activations; }
  /// How many experts the router chooses from.
  std::int64_t routedExperts() const { return globalExperts > 0 ? globalExperts : experts; }
};

/// Throws ArgumentError unless the templates can run a layer of these sizes and formats.
void checkLayer(const Layer &layer);

/// The parameters that layer.tile declares.
Parameters parametersOf(const Layer &layer);

/// Such as "E=16 top-1 H=5120 I=1024 fp8 per channel".
std::string describe(const Layer &layer);

} // namespace moejit::runtime
