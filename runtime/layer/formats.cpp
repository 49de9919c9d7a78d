#include "runtime/layer/formats.h"

#include "runtime/support/expectations.h"
#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

namespace moejit::runtime {
namespace {

using enum Quantization;

constexpr int kMxfp4Group = 32;

void refuseUnused(const MoeArguments &arguments, const Layer &layer) {
  const bool scaled = layer.quantization != None, w8a8 = isW8A8(layer.quantization);
  const bool offset = layer.quantization == Int4W4A16 || layer.unsignedWeights;
  for (const auto &[name, given, used] : {std::tuple("w1_scale", arguments.w1Scale.has_value(), scaled),
                                          {"w2_scale", arguments.w2Scale.has_value(), scaled},
                                          {"per_channel_quant", arguments.perChannelQuant, scaled},
                                          {"block_shape", arguments.blockShape.has_value(), scaled},
                                          {"w1_zp", arguments.w1Zp.has_value(), offset},
                                          {"w2_zp", arguments.w2Zp.has_value(), offset},
                                          {"a1_scale", arguments.a1Scale.has_value(), w8a8},
                                          {"a2_scale", arguments.a2Scale.has_value(), w8a8},
                                          {"a1q_scale", arguments.a1qScale.has_value(), w8a8}})
    if (given && !used)
      refuse("{} does not go with {} weights of {}", name,
             scaled ? nameOf(layer.quantization) : "unquantised", nameOf(arguments.w1.dtype));
}

/// Bytes are E8M0, which only formats of floats have.
DType scaleTypeOf(const Tensor &scale, const Layer &layer) {
  const bool floats = layer.weights() == DType::E4M3, mxfp4 = layer.quantization == Mxfp4W4A16;
  const bool known =
      scale.dtype == DType::BF16 || scale.dtype == DType::F16 || (floats && scale.dtype == DType::U8);
  return mxfp4 ? DType::U8 : known ? scale.dtype : DType::F32;
}

void readScaling(const MoeArguments &arguments, Layer &layer) {
  for (const auto &[name, scale] :
       {std::pair("w1_scale", &arguments.w1Scale), {"w2_scale", &arguments.w2Scale}})
    if (!*scale)
      refuse("{} is missing: {} weights need it", name, nameOf(layer.quantization));
  const bool w8a8 = isW8A8(layer.quantization), mxfp4 = layer.quantization == Mxfp4W4A16;
  if (arguments.w1Scale->dtype != arguments.w2Scale->dtype)
    refuse("w1_scale and w2_scale must have one dtype, but are {} and {}", describe(*arguments.w1Scale),
           describe(*arguments.w2Scale));
  layer.scales = scaleTypeOf(*arguments.w1Scale, layer);
  layer.zeroPoints = arguments.w1Zp || arguments.w2Zp;

  std::optional<std::array<int, 2>> block = arguments.blockShape;
  if ((block || mxfp4) && arguments.perChannelQuant)
    refuse("per_channel_quant cannot go with block_shape or MXFP4");
  if (mxfp4 && block && ((*block)[0] > 1 || (*block)[1] != kMxfp4Group))
    refuse("block_shape must be [1, {}] for MXFP4, or left out", kMxfp4Group);
  // A scale that multiplies the finished product cannot take a zero point out again.
  if (!block && (mxfp4 || layer.zeroPoints))
    block = {1, mxfp4 ? kMxfp4Group : static_cast<int>(kWidestRow)};
  layer.scaling = scalingOf(layer.quantization, block.has_value(), arguments.perChannelQuant);
  if (block) {
    layer.blockRows = (*block)[0] == 0 && !w8a8 ? 1 : (*block)[0];
    layer.blockColumns = (*block)[1];
  }
}

void checkWeightScale(std::string_view name, const Tensor &scale, const Layer &layer, std::int64_t rows,
                      std::int64_t columns) {
  const std::int64_t experts = layer.experts, count = elementCount(scale);
  if (layer.scaling == Scaling::Block) {
    if (layer.blockColumns == kWidestRow && scale.rank == 2)
      expect(name, scale, layer.scales, {experts, rows});
    else
      expect(name, scale, layer.scales,
             {experts, cdiv(rows, layer.blockRows), cdiv(columns, layer.blockColumns)});
    return;
  }
  const bool perTensor = count == 1 || (count == experts && scale.shape[0] == experts);
  const bool perChannel = hasShape(scale, {experts, rows, 1}) || hasShape(scale, {experts, rows});
  if (scale.dtype != layer.scales || !(perTensor || (perChannel && layer.scaling == Scaling::Channel)))
    refuse(
        "{0} must be {4}[{1}], or {4}[{1}, {2}, 1] with per_channel_quant, or have a block_shape, but is {3}",
        name, experts, rows, describe(scale), nameOf(layer.scales));
}

void checkZeroPoints(std::string_view name, const std::optional<Tensor> &zeros, const Layer &layer,
                     std::int64_t rows, std::int64_t columns) {
  if (!zeros)
    refuse("{} is missing: both weights have zero points, or neither", name);
  if (layer.blockRows != 1)
    refuse("{} needs groups within a row, but block_shape has {} rows", name, layer.blockRows);
  expect(name, *zeros, DType::U8,
         {layer.experts, rows * layer.weightBits() / 8, cdiv(columns, layer.blockColumns)});
}

void checkStaticScale(std::string_view name, const std::optional<Tensor> &scale, const Layer &layer) {
  if (scale && layer.widens())
    refuse("{} cannot go with blocks of {} columns, whose activations stay in 16 bits", name,
           layer.blockColumns);
  if (scale && (scale->dtype != DType::F32 || elementCount(*scale) != 1))
    refuse("{} must be one f32, but is {}", name, describe(*scale));
}

} // namespace

void readFormat(const MoeArguments &arguments, Layer &layer) {
  layer.quantization = arguments.quantization;
  layer.unsignedWeights = layer.quantization == Int8W8A16 && arguments.w1.dtype == DType::U8;
  refuseUnused(arguments, layer);
  if (layer.quantization != None)
    readScaling(arguments, layer);
  const std::optional<Tensor> &given = arguments.a1qScale;
  if (sizeOf(arguments.hiddenStates.dtype) == 1)
    layer.input = given && given->rank == 2 && given->shape[1] > 1 ? Input::ScaledGroups : Input::ScaledRows;
  layer.staticInputScale = arguments.a1Scale && !given;
  layer.staticIntermediateScale = arguments.a2Scale.has_value();
  layer.powerOfTwoScales = arguments.powerOfTwoScales;
}

void checkScales(const MoeArguments &arguments, const Layer &layer) {
  if (layer.quantization == None)
    return;
  const std::int64_t rows = layer.activation.halves * layer.intermediate;
  checkWeightScale("w1_scale", *arguments.w1Scale, layer, rows, layer.hidden);
  checkWeightScale("w2_scale", *arguments.w2Scale, layer, layer.hidden, layer.intermediate);
  if (layer.zeroPoints) {
    checkZeroPoints("w1_zp", arguments.w1Zp, layer, rows, layer.hidden);
    checkZeroPoints("w2_zp", arguments.w2Zp, layer, layer.hidden, layer.intermediate);
  }
  checkStaticScale("a1_scale", arguments.a1Scale, layer);
  checkStaticScale("a2_scale", arguments.a2Scale, layer);

  const std::optional<Tensor> &given = arguments.a1qScale;
  if ((layer.input == Input::Plain) == given.has_value() && (given || !arguments.a1Scale))
    refuse("a1q_scale is {}, but hidden_states is {}", given ? "given" : "missing",
           describe(arguments.hiddenStates));
  if (given && (given->dtype != DType::F32 || elementCount(*given) != 1)) {
    const bool grouped = layer.input == Input::ScaledGroups && layer.blockColumns > 0;
    expect("a1q_scale", *given, DType::F32,
           {arguments.hiddenStates.shape[0], grouped ? cdiv(layer.hidden, layer.blockColumns) : 1});
    expectAlignedRows("a1q_scale", *given, 4);
  }
}

} // namespace moejit::runtime
