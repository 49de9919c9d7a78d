#include "runtime/moe/validation.h"

#include "runtime/kernels/arguments.h"
#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

#include <algorithm>

namespace moejit::runtime {
namespace {

using Shape = std::initializer_list<std::int64_t>;

constexpr std::int64_t kMostRoutes = std::int64_t{1} << 24;

template <typename Visit>
void forEachTensor(const MoeArguments &arguments, Visit visit) {
  visit("hidden_states", arguments.hiddenStates);
  visit("w1", arguments.w1);
  visit("w2", arguments.w2);
  visit("topk_weights", arguments.topkWeights);
  visit("topk_ids", arguments.topkIds);
  visit("out", arguments.out);
  for (const auto &[name, tensor] : {std::pair("expert_map", &arguments.expertMap),
                                     {"w1_scale", &arguments.w1Scale},
                                     {"w2_scale", &arguments.w2Scale},
                                     {"a1_scale", &arguments.a1Scale},
                                     {"a2_scale", &arguments.a2Scale}})
    if (*tensor)
      visit(name, **tensor);
}

bool hasShape(const Tensor &tensor, Shape shape) { return std::ranges::equal(shapeOf(tensor), shape); }

void expect(std::string_view name, const Tensor &tensor, DType dtype, Shape shape) {
  if (tensor.dtype != dtype || !hasShape(tensor, shape))
    refuse("{} must be {}[{}], but is {}", name, nameOf(dtype), fmt::join(shape, ", "), describe(tensor));
}

void expectRank(std::string_view name, const Tensor &tensor, int rank, std::string_view axes) {
  if (tensor.rank != rank)
    refuse("{} must be [{}], but is {}", name, axes, describe(tensor));
}

void expectContiguous(std::string_view name, const Tensor &tensor) {
  if (!isContiguous(tensor))
    refuse("{} must be contiguous", name);
}

/// What the copy engine and 16-byte loads need.
void expectAlignedRows(std::string_view name, const Tensor &tensor) {
  if (elementCount(tensor) == 0)
    return;
  const int last = tensor.rank - 1;
  if (tensor.strides[last] != 1)
    refuse("{} must have a stride of 1 on its last axis, but has {}", name, tensor.strides[last]);
  auto bits = reinterpret_cast<std::uintptr_t>(tensor.data);
  for (int axis = 0; axis < last; ++axis)
    bits |= strideBytes(tensor, axis);
  if (bits % 16 != 0)
    refuse("the address and strides of {} must be multiples of 16 bytes", name);
}

void checkWeightScale(std::string_view name, const std::optional<Tensor> &given, const Layer &layer,
                      std::int64_t rows, std::int64_t columns) {
  if (!given)
    refuse("{} is missing: FP8 weights need it", name);
  const Tensor &scale = *given;
  const std::int64_t experts = layer.experts;
  if (layer.scaling == Scaling::Block) {
    expect(name, scale, DType::F32,
           {experts, cdiv(rows, layer.blockRows), cdiv(columns, layer.blockColumns)});
    return;
  }
  const std::int64_t count = elementCount(scale);
  const bool perTensor = count == 1 || (count == experts && scale.shape[0] == experts);
  const bool perChannel = hasShape(scale, {experts, rows, 1}) || hasShape(scale, {experts, rows});
  if (scale.dtype != DType::F32 || !(perTensor || (perChannel && layer.scaling == Scaling::Channel)))
    refuse(
        "{0} must be f32[{1}], or f32[{1}, {2}, 1] with per_channel_quant, or have a block_shape, but is {3}",
        name, experts, rows, describe(scale));
}

void checkStaticScale(std::string_view name, const std::optional<Tensor> &scale, const Layer &layer) {
  if (scale && layer.scaling != Scaling::Tensor)
    refuse("{} cannot go with per_channel_quant or block_shape, which scale activations dynamically", name);
  if (scale && (scale->dtype != DType::F32 || elementCount(*scale) != 1))
    refuse("{} must be one f32, but is {}", name, describe(*scale));
}

void readScaling(const MoeArguments &arguments, Layer &layer) {
  if (arguments.w1.dtype != DType::E4M3) {
    for (const auto &[name, given] : {std::pair("w1_scale", arguments.w1Scale.has_value()),
                                      {"w2_scale", arguments.w2Scale.has_value()},
                                      {"a1_scale", arguments.a1Scale.has_value()},
                                      {"a2_scale", arguments.a2Scale.has_value()},
                                      {"per_channel_quant", arguments.perChannelQuant},
                                      {"block_shape", arguments.blockShape.has_value()}})
      if (given)
        refuse("{} needs FP8 weights, but w1 is {}", name, describe(arguments.w1));
  } else if (arguments.blockShape) {
    if (arguments.perChannelQuant)
      refuse("per_channel_quant cannot go with block_shape");
    layer.scaling = Scaling::Block;
    layer.blockRows = (*arguments.blockShape)[0];
    layer.blockColumns = (*arguments.blockShape)[1];
  } else {
    layer.scaling = arguments.perChannelQuant ? Scaling::Channel : Scaling::Tensor;
  }
  layer.staticInputScale = arguments.a1Scale.has_value();
  layer.staticHiddenScale = arguments.a2Scale.has_value();
}

void checkRouting(const MoeArguments &arguments, const Layer &layer, std::int64_t tokens) {
  expect("topk_ids", arguments.topkIds, layer.ids, {tokens, layer.topk});
  expect("topk_weights", arguments.topkWeights, DType::F32, {tokens, layer.topk});
  expectContiguous("topk_ids", arguments.topkIds);
  expectContiguous("topk_weights", arguments.topkWeights);
  if (tokens * layer.topk > kMostRoutes)
    refuse("topk_ids may have {} entries, but has {}; split the batch", kMostRoutes, tokens * layer.topk);
  if (const auto &map = arguments.expertMap) {
    if (map->dtype != DType::I32 || map->rank != 1 || map->shape[0] < 1)
      refuse("expert_map must be i32[global experts], but is {}", describe(*map));
    expectContiguous("expert_map", *map);
  }
}

bool overlap(const Tensor &a, const Tensor &b) {
  const auto first = reinterpret_cast<std::intptr_t>(a.data),
             second = reinterpret_cast<std::intptr_t>(b.data);
  return std::max(first, second) < std::min(first + spannedBytes(a), second + spannedBytes(b));
}

} // namespace

Layer layerOf(const MoeArguments &arguments) {
  const Tensor &x = arguments.hiddenStates;
  forEachTensor(arguments, [&](std::string_view name, const Tensor &tensor) {
    if (tensor.rank < 0 || tensor.rank > Tensor::kMaxRank || std::ranges::min(tensor.shape) < 0)
      refuse("{} has no valid shape", name);
    if (tensor.device != x.device)
      refuse("{} is on {}, but hidden_states is on {}", name, describeDevice(tensor.device),
             describeDevice(x.device));
    if (!tensor.data && elementCount(tensor) > 0)
      refuse("{} has a null address", name);
  });
  if (arguments.activation != "silu")
    refuse(R"(activation must be "silu", but is "{}")", arguments.activation);
  expectRank("hidden_states", x, 2, "tokens, hidden");
  expectRank("w1", arguments.w1, 3, "experts, 2 * intermediate, hidden");
  expectRank("w2", arguments.w2, 3, "experts, hidden, intermediate");
  expectRank("topk_ids", arguments.topkIds, 2, "tokens, top-k");
  if (x.dtype != DType::BF16 && x.dtype != DType::F16)
    refuse("hidden_states must be bf16 or f16, but is {}", describe(x));

  Layer layer{.experts = arguments.w1.shape[0],
              .topk = arguments.topkIds.shape[1],
              .hidden = x.shape[1],
              .intermediate = arguments.w2.shape[2],
              .activations = x.dtype,
              .weightOnInput = arguments.applyRouterWeightOnInput,
              .ids = arguments.topkIds.dtype == DType::I64 ? DType::I64 : DType::I32,
              .globalExperts = arguments.expertMap ? arguments.expertMap->shape[0] : 0};
  readScaling(arguments, layer);
  expect("w1", arguments.w1, layer.weights(), {layer.experts, 2 * layer.intermediate, layer.hidden});
  expect("w2", arguments.w2, layer.weights(), {layer.experts, layer.hidden, layer.intermediate});
  expect("out", arguments.out, x.dtype, {x.shape[0], layer.hidden});
  checkLayer(layer);
  checkRouting(arguments, layer, x.shape[0]);
  expectAlignedRows("hidden_states", x);
  expectAlignedRows("w1", arguments.w1);
  expectAlignedRows("w2", arguments.w2);
  expectAlignedRows("out", arguments.out);
  if (x.shape[0] > 1 && arguments.out.strides[0] < layer.hidden)
    refuse("the rows of out overlap: their stride is {}", arguments.out.strides[0]);
  if (layer.fp8()) {
    checkWeightScale("w1_scale", arguments.w1Scale, layer, 2 * layer.intermediate, layer.hidden);
    checkWeightScale("w2_scale", arguments.w2Scale, layer, layer.hidden, layer.intermediate);
    checkStaticScale("a1_scale", arguments.a1Scale, layer);
    checkStaticScale("a2_scale", arguments.a2Scale, layer);
  }
  return layer;
}

void checkAliasing(const MoeArguments &arguments, const Tensor &workspace) {
  const Tensor &x = arguments.hiddenStates, &out = arguments.out;
  const bool inPlace = x.data == out.data && strideBytes(x, 0) == strideBytes(out, 0);
  forEachTensor(arguments, [&](std::string_view name, const Tensor &tensor) {
    if (overlap(tensor, workspace))
      refuse("workspace overlaps {}", name);
    if (&tensor != &out && !(&tensor == &x && inPlace) && overlap(tensor, out))
      refuse("out overlaps {}", name);
  });
}

} // namespace moejit::runtime
