#include "runtime/moe/operands.h"

#include "runtime/support/tensors.h"

#include <algorithm>
#include <utility>

namespace moejit::runtime {
namespace {

using Extents = std::initializer_list<std::int64_t>;

constexpr std::int64_t kLeastBlockM = 8, kLeastGroup = 32;

/// Where each buffer starts in the workspace.
struct Offsets {
  Offsets(const Layer &layer, std::int64_t tokens)
      : tileRows(1 + tokens * layer.topk / kLeastBlockM + layer.experts) {
    auto take = [&](bool needed, std::int64_t bytes) {
      return std::exchange(end, end + (needed ? roundUp(bytes, kWorkspaceAlignment) : 0));
    };
    const std::int64_t count = tokens * layer.topk;
    xQuantized = take(layer.fp8(), tokens * layer.hidden);
    xScale = take(layer.fp8(), tokens * cdiv(layer.hidden, kLeastGroup) * 4);
    tiles = take(true, tileRows * 16);
    routes = take(true, count * 4);
    h = take(true, count * layer.intermediate * 2);
    hQuantized = take(layer.fp8(), count * layer.intermediate);
    hScale = take(layer.fp8(), count * cdiv(layer.intermediate, kLeastGroup) * 4);
    y = take(layer.topk > 1, count * layer.hidden * 2);
  }

  std::int64_t tileRows, end = 0;
  std::int64_t xQuantized, xScale, tiles, routes, h, hQuantized, hScale, y;
};

Tensor view(Tensor tensor, Extents shape, Extents strides) {
  tensor.rank = static_cast<int>(shape.size());
  std::ranges::copy(shape, tensor.shape.begin());
  std::ranges::copy(strides, tensor.strides.begin());
  return tensor;
}

Tensor swapFirstAxes(Tensor tensor) {
  std::swap(tensor.shape[0], tensor.shape[1]);
  std::swap(tensor.strides[0], tensor.strides[1]);
  return tensor;
}

/// A scale per tensor becomes one per row, with a stride of 0.
Tensor weightScale(const Layer &layer, const Tensor &scale, std::int64_t rows) {
  if (layer.scaling == Scaling::Block)
    return scale;
  const std::int64_t count = elementCount(scale);
  return view(scale, {layer.experts, rows, 1},
              {count > 1 ? scale.strides[0] : 0, count > layer.experts ? scale.strides[1] : 0, 1});
}

} // namespace

Operands::Operands(const Layer &layer, const MoeArguments &arguments, void *workspace,
                   std::int64_t inputGroup, std::int64_t hiddenGroup)
    : tokens(arguments.hiddenStates.shape[0]), x(arguments.hiddenStates), out(arguments.out),
      expertMap(arguments.expertMap.value_or(Tensor())), w2(arguments.w2), w2ByRow(swapFirstAxes(w2)) {
  const std::int64_t count = tokens * layer.topk, hidden = layer.hidden, width = layer.intermediate;
  ids = view(arguments.topkIds, {count}, {1});
  routerWeights = view(arguments.topkWeights, {count}, {1});
  const std::int64_t expert = arguments.w1.strides[0], row = arguments.w1.strides[1];
  w1Paired =
      view(arguments.w1, {layer.experts, width / 8, 2, 8, hidden}, {expert, 8 * row, width * row, row, 1});
  w1Halves = view(arguments.w1, {layer.experts, 2, width, hidden}, {expert, width * row, row, 1});
  if (arguments.w1Scale && arguments.w2Scale) {
    w1Scale = weightScale(layer, *arguments.w1Scale, 2 * width);
    w2Scale = weightScale(layer, *arguments.w2Scale, hidden);
    w2ScaleByRow = swapFirstAxes(w2Scale);
  }

  const Offsets offsets(layer, tokens);
  const auto address = reinterpret_cast<std::intptr_t>(workspace);
  char *base = static_cast<char *>(workspace) + (roundUp(address, kWorkspaceAlignment) - address);
  auto buffer = [&](std::int64_t offset, DType dtype, Extents shape) {
    return Tensor(base + offset, dtype, shape, x.device);
  };
  xQuantized = buffer(offsets.xQuantized, DType::E4M3, {tokens, hidden});
  xScale = buffer(offsets.xScale, DType::F32, {tokens, inputGroup > 0 ? cdiv(hidden, inputGroup) : 1});
  tiles = buffer(offsets.tiles, DType::I32, {offsets.tileRows, 4});
  routes = buffer(offsets.routes, DType::I32, {count});
  h = buffer(offsets.h, x.dtype, {count, width});
  hQuantized = buffer(offsets.hQuantized, DType::E4M3, {count, width});
  hScale = buffer(offsets.hScale, DType::F32, {count, hiddenGroup > 0 ? cdiv(width, hiddenGroup) : 1});
  y = layer.topk > 1 ? buffer(offsets.y, x.dtype, {count, hidden}) : out;

  if (arguments.a1Scale) {
    xStatic = view(*arguments.a1Scale, {1}, {1});
    xScale = view(xStatic, {tokens, 1}, {0, 1});
  }
  if (arguments.a2Scale) {
    hStatic = view(*arguments.a2Scale, {1}, {1});
    hScale = view(hStatic, {count, 1}, {0, 1});
  }
}

std::size_t workspaceBytes(const Layer &layer, std::int64_t tokens) {
  return Offsets(layer, tokens).end + kWorkspaceAlignment;
}

} // namespace moejit::runtime
