#include "tuner/testbed/formats.h"

#include <algorithm>

namespace moejit::tuner {
namespace {

using runtime::Layer;
using enum Quantization;
using runtime::Scaling::Block, runtime::Scaling::Channel;

Layer blocks(Quantization quantization, int rows, int columns, DType scales = DType::F32) {
  return {.quantization = quantization,
          .scaling = Block,
          .blockRows = rows,
          .blockColumns = columns,
          .scales = scales};
}

Layer inHalves(Layer layer) {
  layer.activations = DType::F16;
  layer.scales = layer.scales == DType::BF16 ? DType::F16 : layer.scales;
  return layer;
}

Layer offset(Layer layer, bool zeroPoints) {
  layer.unsignedWeights = !layer.format().unsignedEncoding.empty();
  layer.zeroPoints = zeroPoints;
  return layer;
}

Layer withStaticScales(Layer layer) {
  layer.staticInputScale = layer.staticIntermediateScale = true;
  return layer;
}

Layer withPowerOfTwoScales(Layer layer) {
  layer.powerOfTwoScales = true;
  return layer;
}

using Cases = std::vector<std::pair<std::string, Layer>>;

/// A format with the scales that it usually has.
Layer usualLayerOf(const runtime::Format &format) {
  const auto group = static_cast<int>(std::max(format.fixedGroup, format.usualGroup));
  if (group == 0)
    return {.quantization = format.quantization, .scaling = Channel};
  return blocks(format.quantization, 1, group, format.fixedScaleType.value_or(DType::BF16));
}

/// Adds each row of the table that no case has, with bf16 and with f16 activations.
Cases withEveryFormat(Cases cases) {
  for (const runtime::Format &format : runtime::quantizedFormats()) {
    auto hasFormat = [&](const auto &named) { return named.second.quantization == format.quantization; };
    if (std::ranges::any_of(cases, hasFormat))
      continue;
    cases.emplace_back(format.name, usualLayerOf(format));
    cases.emplace_back(std::string(format.name) + "_f16", inHalves(usualLayerOf(format)));
  }
  return cases;
}

const Cases kFormats = withEveryFormat({
    {"bf16", {}},
    {"f16", inHalves({})},
    {"tensor", {.quantization = Fp8W8A8, .scaling = runtime::Scaling::Tensor}},
    {"static",
     {.quantization = Fp8W8A8,
      .scaling = runtime::Scaling::Tensor,
      .staticInputScale = true,
      .staticIntermediateScale = true}},
    {"channel", {.quantization = Fp8W8A8, .scaling = Channel}},
    {"block128", blocks(Fp8W8A8, 128, 128)},
    {"block128_e8m0", blocks(Fp8W8A8, 128, 128, DType::U8)},
    {"block64", blocks(Fp8W8A8, 64, 64)},
    {"block32", blocks(Fp8W8A8, 32, 32)},
    {"block16", blocks(Fp8W8A8, 16, 16)},
    {"block48x128", blocks(Fp8W8A8, 48, 128)},
    {"mxfp8", blocks(Fp8W8A8, 1, 32, DType::U8)},
    {"mxfp8_mxfp8", withPowerOfTwoScales(blocks(Fp8W8A8, 1, 32, DType::U8))},
    {"block128_ue8m0", withPowerOfTwoScales(blocks(Fp8W8A8, 128, 128, DType::U8))},
    {"int8_static",
     {.quantization = Int8W8A8,
      .scaling = runtime::Scaling::Tensor,
      .staticInputScale = true,
      .staticIntermediateScale = true}},
    {"static_channel",
     {.quantization = Fp8W8A8,
      .scaling = Channel,
      .scales = DType::BF16,
      .staticInputScale = true,
      .staticIntermediateScale = true}},
    {"int8_channel", {.quantization = Int8W8A8, .scaling = Channel}},
    {"int8_block64", blocks(Int8W8A8, 64, 64)},
    {"int8_block128", blocks(Int8W8A8, 128, 128)},
    {"fp8_weights", {.quantization = Fp8W8A16, .scaling = Channel}},
    {"fp8_weights_f16", inHalves(blocks(Fp8W8A16, 128, 128))},
    {"int8_weights", {.quantization = Int8W8A16, .scaling = Channel}},
    {"uint8_f16", inHalves(offset(blocks(Int8W8A16, 1, 64, DType::BF16), false))},
    {"uint8_zero_points", offset(blocks(Int8W8A16, 1, 128, DType::BF16), true)},
    {"int4", blocks(Int4W4A16, 1, 32, DType::BF16)},
    {"int4_zero_points", inHalves(offset(blocks(Int4W4A16, 1, 8, DType::BF16), true))},
    {"mxfp4", blocks(Mxfp4W4A16, 1, 32, DType::U8)},
    {"mxfp4_f16", inHalves(blocks(Mxfp4W4A16, 1, 32, DType::U8))},
    {"nvfp4", blocks(Nvfp4W4A16, 1, 16, DType::E4M3)},
    {"nvfp4_f16", inHalves(blocks(Nvfp4W4A16, 1, 16, DType::E4M3))},
    {"mxfp4_w4a8", blocks(Mxfp4W4A8, 1, 32, DType::U8)},
    {"mxfp4_mxfp8", withPowerOfTwoScales(blocks(Mxfp4W4A8, 1, 32, DType::U8))},
    {"nvfp4_w4a4", withStaticScales(blocks(Nvfp4W4A4, 1, 16, DType::E4M3))},
    {"int4_w4a8", blocks(Int4W4A8, 1, 128, DType::BF16)},
    {"int4_w4a8_static", withStaticScales(inHalves(blocks(Int4W4A8, 1, 32)))},
});

} // namespace

const std::vector<std::string> &formatNames() {
  static const std::vector<std::string> kNames = [] {
    std::vector<std::string> names(kFormats.size());
    std::ranges::transform(kFormats, names.begin(), [](const auto &format) { return format.first; });
    return names;
  }();
  return kNames;
}

Layer makeLayer(const std::string &format, int experts, int topk, int hidden, int intermediate) {
  Layer layer = kFormats.at(std::ranges::find(formatNames(), format) - formatNames().begin()).second;
  std::tie(layer.experts, layer.topk, layer.hidden, layer.intermediate) =
      std::tuple(experts, topk, hidden, intermediate);
  return layer;
}

} // namespace moejit::tuner
