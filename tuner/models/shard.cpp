#include "tuner/models/shard.h"

#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

#include <numeric>

namespace moejit::tuner {
namespace {

using namespace runtime;

/// A shard that cuts through blocks gets smaller square ones, whose scales repeat, as in vLLM.
void refineBlocks(Shard &shard) {
  if (!shard.blockShape)
    return;
  const auto [rows, columns] = *shard.blockShape;
  if (shard.intermediate % rows == 0 && shard.intermediate % columns == 0)
    return;
  const std::int64_t size =
      std::gcd(std::gcd(columns, shard.intermediate), rows == 1 ? 0 : std::gcd(rows, shard.hidden));
  if (size < 8)
    refuse("a shard of {} columns cuts the {}x{} scale blocks into less than 8; use a smaller --tp-size, or "
           "--enable-expert-parallel",
           shard.intermediate, rows, columns);
  shard.blockShape = {rows == 1 ? 1 : size, size};
}

} // namespace

void Shard::divide(std::int64_t ranks, bool expertParallel) {
  std::int64_t &divided = expertParallel ? experts : intermediate;
  if (divided % ranks != 0)
    refuse("--tp-size {} does not divide the {} of {}", ranks,
           expertParallel ? "expert count" : "intermediate size", divided);
  globalExperts = expertParallel && ranks > 1 ? experts : 0;
  divided /= ranks;
  if (expertParallel || ranks == 1)
    return;
  refineBlocks(*this);
  // A group that a shard cuts through is repeated like a block.
  groupSize = groupSize > 0 ? std::gcd(groupSize, intermediate) : 0;
  if (dtype == "mxfp4_w4a16")
    intermediate = roundUp(intermediate, 32);
}

Layer Shard::format() const {
  Layer layer{.experts = experts,
              .topk = topk,
              .hidden = hidden,
              .intermediate = intermediate,
              .activations = halfActivations ? DType::F16 : DType::BF16,
              .globalExperts = globalExperts,
              .quantization = quantizationNamed(dtype).value_or(Quantization::None)};
  const bool w8a8 = isW8A8(layer.quantization), mxfp4 = layer.quantization == Quantization::Mxfp4W4A16;
  const bool grouped = mxfp4 || layer.quantization == Quantization::Int4W4A16 || groupSize > 0 || zeroPoints;
  if (grouped && !blockShape) {
    layer.blockRows = 1;
    layer.blockColumns = mxfp4 ? 32 : groupSize > 0 ? groupSize : kWidestRow;
    layer.scales = mxfp4 ? DType::U8 : w8a8 ? DType::F32 : layer.activations;
    layer.unsignedWeights = layer.quantization == Quantization::Int8W8A16;
    layer.zeroPoints = zeroPoints;
  } else if (blockShape) {
    layer.blockRows = (*blockShape)[0];
    layer.blockColumns = (*blockShape)[1];
  }
  layer.scaling = scalingOf(layer.quantization, layer.blockRows > 0, perChannel);
  return layer;
}

TableName Shard::tableName(const std::string &device) const { return TableName::of(format(), device); }

Layer Shard::layer(const Gpu &gpu) const {
  Layer layer = format();
  if (!isPlain() && layer.quantization == Quantization::None)
    refuse("moejit cannot run {} weights; --dtype takes the same shape in a format that it can", dtype);
  if (topk > layer.routedExperts())
    refuse("--topk is {}, but there are {} experts", topk, layer.routedExperts());
  if (zeroPoints && layer.quantization != Quantization::Int4W4A16 && !layer.unsignedWeights)
    refuse("zero points need int4_w4a16 or int8_w8a16 weights, but these are {}", dtype);
  layer.activation = activationOf(activation, alpha, beta, limit);
  layer.routerWeight = weightedInput   ? RouterWeight::None
                       : weightOnInput ? RouterWeight::OnInput
                                       : RouterWeight::OnOutput;
  layer.w1Bias = layer.w2Bias = biases ? std::optional(layer.activations) : std::nullopt;
  layer.input = !quantizedInput          ? Input::Plain
                : layer.blockColumns > 0 ? Input::ScaledGroups
                                         : Input::ScaledRows;
  layer.staticInputScale = staticScales && !quantizedInput;
  layer.staticHiddenScale = staticScales;
  layer.powerOfTwoScales = powerOfTwoScales;
  layer.batchInvariant = batchInvariant;
  layer.target = gpu.target;
  checkLayer(layer);
  return layer;
}

} // namespace moejit::tuner
