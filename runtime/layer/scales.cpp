#include "runtime/layer/scales.h"

#include "runtime/support/expectations.h"
#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

namespace moejit::runtime {
namespace {

using enum Quantization;

void refuseUnused(const MoeArguments &arguments, const Layer &layer) {
  const bool scaled = layer.quantization != None, offset = layer.takesZeroPoints();
  const bool quantized = layer.format().quantizesActivations(), global = layer.format().globalScales;
  for (const auto &[name, given, used] :
       {std::tuple("w1_scale", arguments.w1Scale.has_value(), scaled),
        {"w2_scale", arguments.w2Scale.has_value(), scaled},
        {"w1_global_scale", arguments.w1GlobalScale.has_value(), global},
        {"w2_global_scale", arguments.w2GlobalScale.has_value(), global},
        {"per_channel_quant", arguments.perChannelQuant, scaled},
        {"block_shape", arguments.blockShape.has_value(), scaled},
        {"w1_zp", arguments.w1Zp.has_value(), offset},
        {"w2_zp", arguments.w2Zp.has_value(), offset},
        {"a1_scale", arguments.a1Scale.has_value(), quantized},
        {"a2_scale", arguments.a2Scale.has_value(), quantized},
        {"a1q_scale", arguments.a1qScale.has_value(), layer.format().isW8A8()}})
    if (given && !used)
      refuse("{} does not go with {} weights of {}", name,
             scaled ? nameOf(layer.quantization) : "unquantised", nameOf(arguments.w1.dtype));
}

/// The dtype that a scale must have: its own, if the format takes that.
DType scaleTypeOf(const Tensor &scale, const Format &format) {
  const bool taken =
      scale.dtype == DType::BF16 || scale.dtype == DType::F16 || (format.floats && scale.dtype == DType::U8);
  return format.fixedScaleType.value_or(taken ? scale.dtype : DType::F32);
}

/// The rows and columns of weights per scale. None for a scale per tensor or per row.
std::optional<std::array<std::int64_t, 2>> scaleBlockOf(const MoeArguments &arguments, const Layer &layer) {
  const Format &format = layer.format();
  if (arguments.perChannelQuant && (arguments.blockShape || format.fixedGroup > 0))
    refuse("per_channel_quant cannot go with {}", arguments.blockShape ? "block_shape" : format.name);
  if (arguments.blockShape) {
    const auto [rows, columns] = *arguments.blockShape;
    return {{rows == 0 && !format.isW8A8() ? 1 : rows, columns}};
  }
  if (format.fixedGroup > 0)
    return {{1, format.fixedGroup}};
  // A scale that multiplies the finished product cannot take a zero point out again.
  if (layer.zeroPoints)
    return {{1, kWidestRow}};
  return std::nullopt;
}

void readScaling(const MoeArguments &arguments, Layer &layer) {
  for (const auto &[name, scale] :
       {std::pair("w1_scale", &arguments.w1Scale), {"w2_scale", &arguments.w2Scale}})
    if (!*scale)
      refuse("{} is missing: {} weights need it", name, nameOf(layer.quantization));
  if (arguments.w1Scale->dtype != arguments.w2Scale->dtype)
    refuse("w1_scale and w2_scale must have one dtype, but are {} and {}", describe(*arguments.w1Scale),
           describe(*arguments.w2Scale));
  layer.scales = scaleTypeOf(*arguments.w1Scale, layer.format());
  layer.zeroPoints = arguments.w1Zp || arguments.w2Zp;

  const auto block = scaleBlockOf(arguments, layer);
  layer.scaling = scalingOf(layer.format(), block.has_value(), arguments.perChannelQuant);
  if (block) {
    layer.blockRows = (*block)[0];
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

void checkGlobalScale(std::string_view name, const std::optional<Tensor> &scale, const Layer &layer,
                      std::int64_t halves) {
  if (!scale)
    refuse("{} is missing: {} weights need it", name, nameOf(layer.quantization));
  const std::int64_t experts = layer.experts;
  if (scale->dtype != DType::F32 ||
      !(hasShape(*scale, {experts}) || hasShape(*scale, {experts, 1}) || hasShape(*scale, {experts, halves})))
    refuse("{} must be f32[{}]{}, but is {}", name, experts,
           halves > 1 ? fmt::format(" or f32[{}, {}]", experts, halves) : "", describe(*scale));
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
  if (scale && !layer.quantizes())
    refuse("{} cannot go with blocks of {} columns, whose activations stay in 16 bits", name,
           layer.blockColumns);
  if (scale && (scale->dtype != DType::F32 || elementCount(*scale) != 1))
    refuse("{} must be one f32, but is {}", name, describe(*scale));
}

} // namespace

void readFormat(const MoeArguments &arguments, Layer &layer) {
  layer.quantization = arguments.quantization;
  layer.unsignedWeights = !layer.format().unsignedEncoding.empty() && arguments.w1.dtype == DType::U8;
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
  if (layer.format().globalScales) {
    checkGlobalScale("w1_global_scale", arguments.w1GlobalScale, layer, layer.activation.halves);
    checkGlobalScale("w2_global_scale", arguments.w2GlobalScale, layer, 1);
  }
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
