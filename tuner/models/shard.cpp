#include "tuner/models/shard.h"

#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

#include <numeric>

namespace moejit::tuner {
namespace {

using namespace runtime;

/// A shard that cuts through blocks gets smaller square ones, whose scales repeat, as in vLLM.
void refineBlocks(Shard &shard) {
  if (!shard.weights.blockShape)
    return;
  const auto [rows, columns] = *shard.weights.blockShape;
  if (shard.intermediate % rows == 0 && shard.intermediate % columns == 0)
    return;
  const std::int64_t size =
      std::gcd(std::gcd(columns, shard.intermediate), rows == 1 ? 0 : std::gcd(rows, shard.hidden));
  if (size < 8)
    refuse("a shard of {} columns cuts the {}x{} scale blocks into less than 8; use a smaller --tp-size, or "
           "--enable-expert-parallel",
           shard.intermediate, rows, columns);
  shard.weights.blockShape = {rows == 1 ? 1 : size, size};
}

} // namespace

void Shard::divideWidth(std::int64_t ranks) {
  if (intermediate % ranks != 0)
    refuse("--tp-size {} does not divide the intermediate size of {}", ranks, intermediate);
  if (ranks == 1)
    return;
  intermediate /= ranks;
  if (intermediate < narrowestShard) {
    warn(fmt::format(
        "vLLM pads this family's shards of {0} columns to {1}, as is done here; --intermediate {2} "
        "names the layer that SGLang runs",
        intermediate, narrowestShard, intermediate * ranks));
    intermediate = narrowestShard;
  }
  refineBlocks(*this);
  // A group that a shard cuts through is repeated like a block.
  weights.groupSize = weights.groupSize > 0 ? std::gcd(weights.groupSize, intermediate) : 0;
  // A fixed group cannot shrink, so the shard is padded to whole groups.
  if (const std::int64_t group = weights.row().fixedGroup; group > 0)
    intermediate = roundUp(intermediate, group);
}

void Shard::divideExperts(std::int64_t ranks, std::int64_t ownRank) {
  rank = ownRank;
  if (ranks > experts)
    refuse("--tp-size is {}, but there are only {} experts to divide", ranks, experts);
  if (rank >= ranks)
    refuse("--ep-rank must be from 0 to {}, but is {}", ranks - 1, rank);
  globalExperts = ranks > 1 ? experts : 0;
  experts = experts / ranks + (rank < experts % ranks ? 1 : 0);
}

Layer Shard::uncheckedLayer() const {
  const Format &format = weights.row();
  Layer layer{.experts = experts,
              .topk = topk,
              .hidden = hidden,
              .intermediate = intermediate,
              .activations = halfActivations ? DType::F16 : DType::BF16,
              .globalExperts = globalExperts,
              .quantization = format.quantization};
  const std::int64_t group = format.fixedGroup > 0 ? format.fixedGroup : weights.groupSize;
  if ((group > 0 || format.usualGroup > 0 || weights.zeroPoints) && !weights.blockShape) {
    layer.blockRows = 1;
    layer.blockColumns = group > 0 ? group : kWidestRow;
    layer.scales = format.fixedScaleType.value_or(format.isW8A8() ? DType::F32 : layer.activations);
    layer.unsignedWeights = !format.unsignedEncoding.empty();
    layer.zeroPoints = weights.zeroPoints;
  } else if (weights.blockShape) {
    layer.blockRows = (*weights.blockShape)[0];
    layer.blockColumns = (*weights.blockShape)[1];
    layer.scales = weights.e8m0Scales ? DType::U8 : DType::F32;
  }
  layer.scaling = scalingOf(format, layer.blockRows > 0, weights.perChannel);
  return layer;
}

TableName Shard::tableName(const std::string &device) const {
  return TableName::of(uncheckedLayer(), device);
}

Layer Shard::layer(const Gpu &gpu) const {
  Layer layer = uncheckedLayer();
  if (!weights.isPlain() && layer.quantization == Quantization::None)
    refuse("moejit cannot run {} weights; --dtype takes the same shape in a format that it can",
           weights.dtype);
  if (topk > layer.routedExperts())
    refuse("--topk is {}, but there are {} experts", topk, layer.routedExperts());
  if (weights.zeroPoints && !layer.takesZeroPoints())
    refuse("zero points need {} weights, but these are {}",
           formatsWhere([](const Format &format) { return format.zeroPoints; }), weights.dtype);
  layer.activation = activationOf(gate.activation, gate.alpha, gate.beta, gate.limit);
  layer.routerWeight = weightedInput   ? RouterWeight::None
                       : weightOnInput ? RouterWeight::OnInput
                                       : RouterWeight::OnOutput;
  layer.w1Bias = layer.w2Bias = biases ? std::optional(layer.activations) : std::nullopt;
  layer.input = !quantizedInput          ? Input::Plain
                : layer.blockColumns > 0 ? Input::ScaledGroups
                                         : Input::ScaledRows;
  layer.staticIntermediateScale = weights.staticScales || layer.format().isW4A4();
  layer.staticInputScale = layer.staticIntermediateScale && !quantizedInput;
  layer.powerOfTwoScales = weights.powerOfTwoScales;
  layer.batchInvariant = batchInvariant;
  layer.ids = wideIds ? DType::I64 : DType::I32;
  layer.target = gpu.target;
  checkLayer(layer);
  return layer;
}

} // namespace moejit::tuner
