#include "runtime/layer/layer.h"

#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

#include <algorithm>

namespace moejit::runtime {
namespace {

using enum Quantization;

constexpr std::int64_t kUnit = 8;      // Of 4-bit weights in a word, and of rows in a product.
constexpr std::int64_t kFp8Depth = 32; // The fewest columns that the tensor cores sum over in FP8.

Constant orNothing(std::optional<DType> dtype) { return dtype ? Constant(*dtype) : Constant(""); }

} // namespace

bool Layer::quantizes() const {
  if (format().isW8A8())
    return blockColumns == 0 || blockColumns == 32 || blockColumns == 64 || blockColumns == 128;
  return format().quantizesActivations();
}

bool Layer::hasScaledProducts() const {
  const bool hasE8m0Weights = operands() == DType::E4M3 && scaling == Scaling::Block && scales == DType::U8;
  // A scale for a whole row is left to the epilogue. Scales that come with the input need not be powers of
  // two.
  const bool suitsActivations = format().isW4A8() || (powerOfTwoScales && input != Input::ScaledGroups);
  return format().isW4A4() || (target->blockScales && hasE8m0Weights && suitsActivations);
}

Scaling scalingOf(const Format &format, bool inBlocks, bool perChannel) {
  if (format.quantization == None)
    return Scaling::None;
  if (inBlocks)
    return Scaling::Block;
  return perChannel || !format.isW8A8() ? Scaling::Channel : Scaling::Tensor;
}

void checkLayer(const Layer &layer) {
  if (layer.experts < 1 || layer.experts > kMostExperts)
    refuse("w1 must hold 1 to {} experts, but holds {}", kMostExperts, layer.experts);
  if (layer.topk < 1 || layer.topk > kMostChoices)
    refuse("topk_ids must have 1 to {} choices per token, but has {}", kMostChoices, layer.topk);
  for (const auto &[name, width] : {std::pair("hidden size, the last axis of w1,", layer.hidden),
                                    std::pair("intermediate size, the last axis of w2,", layer.intermediate)})
    if (width < kUnit || width > kWidestRow || width % kUnit != 0)
      refuse("the {} must be a multiple of {} up to {}, but is {}", name, kUnit, kWidestRow, width);
  // Kernels take strides in 32 bits.
  if (const std::int64_t bytes =
          layer.activation.halves * layer.intermediate * layer.hidden * layer.weightBits() / 8;
      bytes > UINT32_MAX)
    refuse("one expert of w1 must be under 4 GiB, but has {} bytes", bytes);
  if (layer.scaling == Scaling::Block &&
      (layer.blockRows < 1 || layer.blockColumns < 1 || layer.blockColumns % kUnit != 0))
    refuse("block_shape must be a positive number of rows and a multiple of {} columns, but is [{}, {}]",
           kUnit, layer.blockRows, layer.blockColumns);
  if (const std::int64_t group = layer.format().fixedGroup;
      group > 0 && (layer.blockRows != 1 || layer.blockColumns != group))
    refuse("block_shape must be [1, {}] for {}, or left out", group, layer.format().name);
  if (layer.format().isW4A8() && layer.blockColumns % kFp8Depth != 0)
    refuse("block_shape must have a multiple of {} columns for {}, but has {}", kFp8Depth,
           layer.format().name, layer.blockColumns);
  if (layer.format().isW4A4() && !(layer.staticInputScale && layer.staticIntermediateScale))
    refuse("{} needs a1_scale and a2_scale, the global scales of its activations", layer.format().name);
  if (layer.powerOfTwoScales && layer.format().isW8A8() && !layer.quantizes())
    refuse("power_of_two_scales cannot go with blocks of {} columns, whose activations stay in 16 bits",
           layer.blockColumns);
  if (layer.powerOfTwoScales &&
      (!layer.quantizes() || (layer.staticInputScale && layer.staticIntermediateScale)))
    refuse("power_of_two_scales needs activations that are quantised dynamically, but this layer has none");
  if (layer.input != Input::Plain && (!layer.quantizes() || !layer.format().isW8A8()))
    refuse(
        "hidden_states can be quantised only for W8A8 weights, in blocks of 32, 64 or 128 columns if in any");
}

Parameters parametersOf(const Layer &layer) {
  constexpr std::array kGivenScales{"", "rows", "groups"}; // In the order of `Input`.
  return {{"E", layer.experts},
          {"H", layer.hidden},
          {"I", layer.intermediate},
          {"TOPK", layer.topk},
          {"DTYPE", layer.activations},
          {"WEIGHT_TYPE", asSigned(layer.weights())},
          {"WEIGHT_BITS", layer.weightBits()},
          {"ENCODING", std::string(layer.dequantizes() ? layer.encoding() : "")},
          {"OPERAND", asSigned(layer.operands())},
          {"OPERAND_BITS", layer.operandBits()},
          {"SCALED_PRODUCTS", layer.hasScaledProducts()},
          {"W1_ALIGNMENT", layer.w1Alignment},
          {"W2_ALIGNMENT", layer.w2Alignment},
          {"SCALE_ALIGNMENT", layer.scaleAlignment},
          {"W1_BIAS", orNothing(layer.w1Bias)},
          {"W2_BIAS", orNothing(layer.w2Bias)},
          {"SCALE_ROWS", std::max<std::int64_t>(layer.blockRows, 1)},
          {"SCALE_COLUMNS", layer.blockColumns},
          {"SCALE_TYPE", asSigned(layer.scales)},
          {"STRIDED_SCALES", layer.stridedScales},
          {"GLOBAL_SCALES", layer.format().globalScales},
          {"ZERO_POINTS", layer.zeroPoints},
          {"STATIC_INPUT_SCALE", layer.staticInputScale},
          {"STATIC_INTERMEDIATE_SCALE", layer.staticIntermediateScale},
          {"GIVEN_INPUT_SCALES", kGivenScales.at(static_cast<size_t>(layer.input))},
          {"POWER_OF_TWO_SCALES", layer.powerOfTwoScales},
          {"WEIGHT_ON_INPUT", layer.routerWeight == RouterWeight::OnInput},
          {"WEIGHT_ON_OUTPUT", layer.routerWeight == RouterWeight::OnOutput},
          {"ACTIVATION", layer.activation.name},
          {"HALVES", layer.activation.halves},
          {"ALPHA", layer.activation.alpha},
          {"BETA", layer.activation.beta},
          {"LIMIT", layer.activation.limit},
          {"IDS", layer.ids},
          {"GLOBAL_EXPERTS", layer.globalExperts}};
}

std::string describe(const Layer &layer) {
  const std::array<std::string, 4> scalings{
      std::string(nameOf(layer.activations)), " per tensor", " per channel",
      fmt::format(" in {}x{} blocks", layer.blockRows, layer.blockColumns)};
  return fmt::format("E={}{} top-{} H={} I={} {}{}{}{}", layer.experts,
                     layer.globalExperts > 0 ? fmt::format(" of {}", layer.globalExperts) : "", layer.topk,
                     layer.hidden, layer.intermediate, nameOf(layer.quantization),
                     scalings.at(static_cast<size_t>(layer.scaling)),
                     layer.activation.name == "silu" ? "" : " " + layer.activation.name,
                     layer.powerOfTwoScales ? " with power-of-two scales" : "");
}

} // namespace moejit::runtime
