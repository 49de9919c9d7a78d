#pragma once

#include "compiler/target.h"
#include "moejit/moe.h"
#include "moejit/parameters.h"
#include "runtime/layer/activation.h"
#include "runtime/layer/formats.h"

namespace moejit::runtime {

/// Which weights share a scale.
enum class Scaling : std::uint8_t { None, Tensor, Channel, Block };
/// Whether the input arrives quantised: with a scale for each row, or for each of the weights' blocks of
/// columns.
enum class Input : std::uint8_t { Plain, ScaledRows, ScaledGroups };
enum class RouterWeight : std::uint8_t { OnOutput, OnInput, None };

inline constexpr std::int64_t kMostExperts = 8192; ///< The sort keeps two counters for each in shared memory.
inline constexpr std::int64_t kMostChoices = 256, kMostRoutes = std::int64_t{1} << 24, kWidestRow = 65536;

/// All that is fixed about a MoE layer: everything but the token count and the addresses.
struct Layer {
  std::int64_t experts = 0; ///< On this rank.
  std::int64_t topk = 0, hidden = 0, intermediate = 0;
  DType activations = DType::BF16;
  Activation activation = {};
  RouterWeight routerWeight = RouterWeight::OnOutput;
  DType ids = DType::I32;
  std::int64_t globalExperts = 0; ///< The length of the expert map, or 0 without one.
  std::optional<DType> w1Bias = {}, w2Bias = {};

  Quantization quantization = Quantization::None;
  Scaling scaling = Scaling::None;
  std::int64_t blockRows = 0, blockColumns = 0;
  DType scales = DType::F32; ///< U8 stands for E8M0.
  bool unsignedWeights = false, zeroPoints = false;
  bool stridedScales = false; ///< Whether the scales or zero points of a row are not neighbours in memory.
  std::int64_t w1Alignment = 16, w2Alignment = 16,
               scaleAlignment = 16; ///< Bytes that divide the address and the strides.

  Input input = Input::Plain;
  bool staticInputScale = false, staticIntermediateScale = false, powerOfTwoScales = false;
  bool batchInvariant = false;
  const compiler::Target *target = &compiler::kHopper;

  auto operator<=>(const Layer &) const = default;

  const Format &format() const { return formatFor(quantization); }
  /// The dtype of the caller's weights.
  DType weights() const { return unsignedWeights ? DType::U8 : format().stored.value_or(activations); }
  std::int64_t weightBits() const { return format().bits; }
  /// The templates' name for what a weight's bits mean, such as "e2m1". Empty for unquantised weights.
  std::string_view encoding() const {
    return unsignedWeights ? format().unsignedEncoding : format().encoding;
  }
  bool takesZeroPoints() const { return format().zeroPoints && weights() == DType::U8; }
  /// Whether the activations become 8 or 4 bits wide. Those of W8A8 do not if its blocks do not suit the
  /// tensor cores.
  bool quantizes() const;
  /// The dtype that the tensor cores get.
  DType operands() const {
    return quantizes() ? format().quantizedActivations.value_or(activations) : activations;
  }
  std::int64_t operandBits() const { return format().isW4A4() ? 4 : 8L * sizeOf(operands()); }
  /// Whether its products may apply both operands' scales. Where the GPU has no such products, W4A4 emulates
  /// them.
  bool hasScaledProducts() const;
  /// Whether its kernels may use instructions that its GPU runs only after a check.
  bool needsCheck() const { return target->tcgen05 || (target->blockScales && hasScaledProducts()); }
  /// Whether the weights are narrower than `operands`, and are widened before they are multiplied.
  bool dequantizes() const { return weightBits() < operandBits(); }
  std::int64_t weightsPerExpert() const { return (activation.halves + 1) * hidden * intermediate; }
  /// Whether its code is for another architecture than its GPU's.
  bool isForced() const { return target->host != compiler::targetNamed(target->name).chip; }
  /// How many experts the router chooses from.
  std::int64_t routedExperts() const { return globalExperts > 0 ? globalExperts : experts; }
};

Scaling scalingOf(const Format &format, bool inBlocks, bool perChannel);

/// vLLM's name, such as "fp8_w8a8". Empty for none.
inline std::string_view nameOf(Quantization quantization) { return formatFor(quantization).name; }
using moejit::nameOf;

/// Throws ArgumentError unless the templates can run a layer of these sizes and formats.
void checkLayer(const Layer &layer);

/// The parameters that templates/lib/layer.tile declares.
Parameters parametersOf(const Layer &layer);

/// Such as "E=16 top-1 H=5120 I=1024 fp8_w8a8 per channel".
std::string describe(const Layer &layer);

} // namespace moejit::runtime
