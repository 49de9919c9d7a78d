#include "runtime/layer/validation.h"

#include "runtime/layer/call_tensors.h"
#include "runtime/layer/scales.h"
#include "runtime/support/expectations.h"
#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

#include <numeric>

namespace moejit::runtime {
namespace {

std::int64_t weightsPerElement(const Layer &layer) {
  return 8L * sizeOf(layer.weights()) / layer.weightBits();
}

void checkRouting(const MoeArguments &arguments, const Layer &layer, std::int64_t tokens) {
  expect("topk_ids", arguments.topkIds, layer.ids, {tokens, layer.topk});
  expectContiguous("topk_ids", arguments.topkIds);
  if (const auto &weights = arguments.topkWeights) {
    expect("topk_weights", *weights, DType::F32, {tokens, layer.topk});
    expectContiguous("topk_weights", *weights);
  } else if (arguments.applyRouterWeightOnInput) {
    refuse("apply_router_weight_on_input needs topk_weights");
  }
  if (tokens * layer.topk > kMostRoutes)
    refuse("topk_ids may have {} entries, but has {}; split the batch", kMostRoutes, tokens * layer.topk);
  if (const auto &map = arguments.expertMap) {
    if (map->dtype != DType::I32 || map->rank != 1 || map->shape[0] < 1)
      refuse("expert_map must be i32[global experts], but is {}", describe(*map));
    expectContiguous("expert_map", *map);
  }
}

/// What the rows' length implies is not worth a kernel of its own.
std::int64_t alignmentToCompileFor(const Tensor &tensor) {
  const std::int64_t alignment = alignmentOf(tensor);
  return alignment < std::gcd(tensor.shape[tensor.rank - 1] * sizeOf(tensor.dtype), 16) ? alignment : 16;
}

void checkWeights(std::string_view name, const Tensor &weights, const Layer &layer, std::int64_t rows,
                  std::int64_t columns) {
  // Packed floats are no integers, so their bytes mean the same with a sign.
  const bool packedFloats = layer.format().floats && layer.weights() == DType::U8;
  expect(name, weights, packedFloats && weights.dtype == DType::I8 ? DType::I8 : layer.weights(),
         {layer.experts, rows, columns / weightsPerElement(layer)});
  expectAlignedRows(name, weights, 4); // No asynchronous copy is narrower.
}

std::optional<DType> checkBias(std::string_view name, const std::optional<Tensor> &bias, const Layer &layer,
                               std::int64_t rows) {
  if (!bias)
    return std::nullopt;
  expect(name, *bias, bias->dtype == DType::F32 ? DType::F32 : layer.activations, {layer.experts, rows});
  expectAlignedRows(name, *bias, 16);
  return bias->dtype;
}

} // namespace

Layer layerOf(const MoeArguments &arguments) {
  const Tensor &x = arguments.hiddenStates, &out = arguments.out;
  forEachTensor(arguments, [&](std::string_view name, const Tensor &tensor) {
    expectBeside(name, tensor, "hidden_states", x.device);
  });
  expectRank("hidden_states", x, 2, "tokens, hidden");
  expectRank("w1", arguments.w1, 3, "experts, 2 * intermediate, hidden");
  expectRank("w2", arguments.w2, 3, "experts, hidden, intermediate");
  expectRank("topk_ids", arguments.topkIds, 2, "tokens, top-k");
  const bool quantized = sizeOf(x.dtype) == 1;
  if (const Tensor &wide = quantized ? out : x; wide.dtype != DType::BF16 && wide.dtype != DType::F16)
    refuse("{} must be bf16 or f16, but is {}", quantized ? "out" : "hidden_states", describe(wide));

  Layer layer{.experts = arguments.w1.shape[0],
              .topk = arguments.topkIds.shape[1],
              .hidden = x.shape[1],
              .activations = quantized ? out.dtype : x.dtype,
              .activation = activationOf(arguments.activation, arguments.gemm1Alpha, arguments.gemm1Beta,
                                         arguments.gemm1ClampLimit),
              .routerWeight = !arguments.topkWeights               ? RouterWeight::None
                              : arguments.applyRouterWeightOnInput ? RouterWeight::OnInput
                                                                   : RouterWeight::OnOutput,
              .ids = arguments.topkIds.dtype == DType::I64 ? DType::I64 : DType::I32,
              .globalExperts = arguments.expertMap ? arguments.expertMap->shape[0] : 0,
              .batchInvariant = arguments.batchInvariant};
  readFormat(arguments, layer);
  layer.intermediate = arguments.w2.shape[2] * weightsPerElement(layer);
  checkLayer(layer);
  const std::int64_t tokens = x.shape[0], rows = layer.activation.halves * layer.intermediate;
  checkWeights("w1", arguments.w1, layer, rows, layer.hidden);
  checkWeights("w2", arguments.w2, layer, layer.hidden, layer.intermediate);
  layer.w1Alignment = alignmentToCompileFor(arguments.w1);
  layer.w2Alignment = alignmentToCompileFor(arguments.w2);
  layer.w1Bias = checkBias("w1_bias", arguments.w1Bias, layer, rows);
  layer.w2Bias = checkBias("w2_bias", arguments.w2Bias, layer, layer.hidden);
  checkScales(arguments, layer);
  for (const auto *factors : {&arguments.w1Scale, &arguments.w2Scale, &arguments.w1Zp, &arguments.w2Zp})
    if (*factors && layer.scaling == Scaling::Block) {
      const Tensor &blocks = **factors;
      layer.scaleAlignment = std::min(layer.scaleAlignment, alignmentToCompileFor(blocks));
      layer.stridedScales |= blocks.rank == 3 && blocks.shape[2] > 1 && blocks.strides[2] != 1;
    }
  checkRouting(arguments, layer, tokens);
  expect("hidden_states", x, quantized ? layer.operands() : layer.activations, {tokens, layer.hidden});
  expectAlignedRows("hidden_states", x, std::gcd(layer.hidden * sizeOf(x.dtype), 16));
  expect("out", out, layer.activations, {tokens, layer.hidden});
  expectAlignedRows("out", out, 16);
  if (tokens > 1 && out.strides[0] < layer.hidden)
    refuse("the rows of out overlap: their stride is {}", out.strides[0]);
  return layer;
}

void checkAliasing(const MoeArguments &arguments, const Tensor &workspace) {
  const Tensor &x = arguments.hiddenStates, &out = arguments.out;
  const bool inPlace = x.data == out.data && x.dtype == out.dtype && strideBytes(x, 0) == strideBytes(out, 0);
  forEachTensor(arguments, [&](std::string_view name, const Tensor &tensor) {
    if (overlap(tensor, workspace))
      refuse("workspace overlaps {}", name);
    if (&tensor != &out && !(&tensor == &x && inPlace) && overlap(tensor, out))
      refuse("out overlaps {}", name);
  });
}

} // namespace moejit::runtime
