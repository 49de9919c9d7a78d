#include "runtime/layer/operands.h"

#include "moejit/error.h"
#include "runtime/support/expectations.h"
#include "runtime/support/tensors.h"

#include <algorithm>
#include <utility>

namespace moejit::runtime {
namespace {

constexpr std::int64_t kLeastBlockM = 8, kLeastGroup = 32, kWidestChunk = 128;
/// A counter of tickets for each of the two GEMMs.
constexpr std::int64_t kTicketCounters = 2;

/// Where each buffer starts in the workspace.
struct Offsets {
  Offsets(const Layer &layer, std::int64_t tokens)
      : tileRows(1 + tokens * layer.topk / kLeastBlockM + layer.experts) {
    auto take = [&](bool needed, std::int64_t bytes) {
      return std::exchange(end, end + (needed ? roundUp(bytes, kWorkspaceAlignment) : 0));
    };
    const std::int64_t count = tokens * layer.topk, size = sizeOf(layer.operands());
    const std::int64_t chunk = layer.dequantizes() || layer.format().isW4A4() ? kWidestChunk : 1;
    const bool isPlain = layer.quantization == Quantization::None;
    xPrepared = take(!isPlain && layer.input == Input::Plain, tokens * roundUp(layer.hidden, chunk) * size);
    xScale = take(layer.quantizes(), tokens * cdiv(layer.hidden, kLeastGroup) * 4);
    tiles = take(true, tileRows * 16);
    routes = take(true, count * 4);
    slots = take(layer.topk > 1, count * 4);
    tickets = take(true, kTicketCounters * 4);
    h = take(true, count * layer.intermediate * 2);
    hPrepared = take(!isPlain, count * roundUp(layer.intermediate, chunk) * size);
    hScale = take(layer.quantizes(), count * cdiv(layer.intermediate, kLeastGroup) * 4);
    y = take(layer.topk > 1, count * layer.hidden * 2);
  }

  std::int64_t tileRows, end = 0;
  std::int64_t xPrepared, xScale, tiles, routes, slots, tickets, h, hPrepared, hScale, y;
};

Tensor view(Tensor tensor, Extents shape, Extents strides) {
  tensor.dtype = asSigned(tensor.dtype);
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

/// Weights that are dequantised are fetched as words.
Tensor fetched(const Layer &layer, Tensor weights) {
  weights.dtype = asSigned(weights.dtype);
  if (layer.dequantizes()) {
    weights.dtype = DType::I32;
    weights.shape[weights.rank - 1] /= 4;
    for (int axis = 0; axis + 1 < weights.rank; ++axis)
      weights.strides[axis] /= 4;
  }
  return weights;
}

/// The kernels for single tokens load words only of 4-bit weights.
Tensor loaded(const Layer &layer, const Tensor &weights) {
  return layer.weightBits() == 4 ? fetched(layer, weights) : weights;
}

/// Scales or zero points with three axes, and a fourth of one element if they are strided. A scale per tensor
/// becomes one per row, with a stride of 0.
Tensor byBlock(const Layer &layer, const std::optional<Tensor> &given, std::int64_t rows) {
  if (!given)
    return {};
  const auto &[shape, strides] = std::tie(given->shape, given->strides);
  const std::int64_t count = elementCount(*given);
  Tensor blocks =
      layer.scaling == Scaling::Block && given->rank == 3
          ? view(*given, {shape[0], shape[1], shape[2], 1}, {strides[0], strides[1], strides[2], 1})
          : view(*given, {layer.experts, rows, 1, 1},
                 {count > 1 ? strides[0] : 0, count > layer.experts ? strides[1] : 0, 1, 1});
  blocks.rank = layer.stridedScales ? 4 : 3;
  return blocks;
}

/// A global scale for each half of each expert. The halves may share one.
Tensor byHalf(const std::optional<Tensor> &given, std::int64_t halves) {
  if (!given)
    return {};
  const bool shared = given->rank == 1 || given->shape[1] == 1;
  return view(*given, {given->shape[0], halves, 1}, {given->strides[0], shared ? 0 : given->strides[1], 1});
}

Tensor byRuns(const Tensor &matrix, std::int64_t run) {
  return view(matrix, {matrix.shape[0], matrix.shape[1] / run, run}, {matrix.strides[0], run, 1});
}

} // namespace

Operands::Operands(const Layer &layer, const LayerConstants &constants, const MoeArguments &arguments,
                   void *workspace)
    : tokens(arguments.hiddenStates.shape[0]), x(arguments.hiddenStates), out(arguments.out),
      expertMap(arguments.expertMap.value_or(Tensor())) {
  const std::int64_t count = tokens * layer.topk;
  ids = view(arguments.topkIds, {count}, {1});
  routerWeights = view(arguments.topkWeights.value_or(Tensor()), {count}, {1});
  viewWeights(layer, arguments);
  divide(layer, constants, workspace);
  if (const auto &scale = arguments.a1Scale) {
    xStatic = view(*scale, {1}, {1});
    if (layer.input != Input::Plain || !constants.marksNan)
      xScale = view(xStatic, {tokens, 1}, {0, 1});
  }
  if (const auto &given = arguments.a1qScale)
    xScale = elementCount(*given) == 1 ? view(*given, {tokens, 1}, {0, 1}) : *given;
  if (const auto &scale = arguments.a2Scale) {
    hStatic = view(*scale, {1}, {1});
    if (!constants.marksNan)
      hScale = view(hStatic, {count, 1}, {0, 1});
  }
}

void Operands::viewWeights(const Layer &layer, const MoeArguments &arguments) {
  const Tensor &w1 = arguments.w1;
  const std::int64_t experts = layer.experts, width = layer.intermediate, halves = layer.activation.halves;
  const bool interleaved = layer.activation.interleaved();
  const std::int64_t row = w1.strides[1] * (interleaved ? 2 : 1),
                     half = w1.strides[1] * (interleaved ? 1 : width);
  w1Paired = fetched(
      layer, view(w1, {experts, width / 8, halves, 8, w1.shape[2]}, {w1.strides[0], 8 * row, half, row, 1}));
  w1Halves = loaded(layer, view(w1, {experts, halves, width, w1.shape[2]}, {w1.strides[0], half, row, 1}));
  w1Scale = byBlock(layer, arguments.w1Scale, halves * width);
  w1GlobalScale = byHalf(arguments.w1GlobalScale, halves);
  w1Zero = byBlock(layer, arguments.w1Zp, halves * width);
  if (const auto &bias = arguments.w1Bias)
    w1Bias = interleaved ? view(*bias, {experts, width, 2}, {bias->strides[0], 2, 1})
                         : view(*bias, {experts, halves, width}, {bias->strides[0], width, 1});
  w2 = fetched(layer, arguments.w2);
  w2ByRow = swapFirstAxes(loaded(layer, arguments.w2));
  w2Scale = byBlock(layer, arguments.w2Scale, layer.hidden);
  w2ScaleByRow = swapFirstAxes(w2Scale);
  w2GlobalScale = byHalf(arguments.w2GlobalScale, 1);
  w2Zero = byBlock(layer, arguments.w2Zp, layer.hidden);
  w2ZeroByRow = swapFirstAxes(w2Zero);
  w2Bias = arguments.w2Bias.value_or(Tensor());
}

void Operands::divide(const Layer &layer, const LayerConstants &constants, void *workspace) {
  const std::int64_t count = tokens * layer.topk, hidden = layer.hidden, width = layer.intermediate;
  const Offsets offsets(layer, tokens);
  const auto address = reinterpret_cast<std::intptr_t>(workspace);
  char *base = static_cast<char *>(workspace) + (roundUp(address, kWorkspaceAlignment) - address);
  auto buffer = [&](std::int64_t offset, DType dtype, Extents shape) {
    return Tensor(base + offset, dtype, shape, x.device);
  };
  auto groupsIn = [](std::int64_t columns, std::int64_t group) {
    return group > 0 ? cdiv(columns, group) : 1;
  };
  auto operand = [&](std::int64_t offset, std::int64_t rows, std::int64_t columns) {
    const std::int64_t bytes = roundUp(columns, constants.chunk) * layer.operandBits() / 8;
    return buffer(offset, asSigned(layer.operands()), {rows, bytes / sizeOf(layer.operands())});
  };
  xPrepared = constants.preparesInput ? operand(offsets.xPrepared, tokens, hidden) : x;
  xScale = buffer(offsets.xScale, DType::F32, {tokens, groupsIn(hidden, constants.inputGroup)});
  tiles = buffer(offsets.tiles, DType::I32, {offsets.tileRows, 4});
  routes = buffer(offsets.routes, DType::I32, {count});
  slots = buffer(offsets.slots, DType::I32, {count});
  tickets = buffer(offsets.tickets, DType::I32, {kTicketCounters});
  h = buffer(offsets.h, layer.activations, {count, width});
  hPrepared = layer.quantization == Quantization::None ? h : operand(offsets.hPrepared, count, width);
  hScale = buffer(offsets.hScale, DType::F32, {count, groupsIn(width, constants.intermediateGroup)});
  y = layer.topk > 1 ? buffer(offsets.y, layer.activations, {count, hidden}) : out;
  if (layer.format().isW4A4()) { // Its scales in f32 are the caller's, so their room is free.
    xNvfp4Scales =
        buffer(offsets.xScale, layer.scales, {tokens, roundUp(hidden, constants.chunk) / layer.blockColumns});
    hNvfp4Scales =
        buffer(offsets.hScale, layer.scales, {count, roundUp(width, constants.chunk) / layer.blockColumns});
  }
  if (layer.dequantizes()) {
    xByFours = byRuns(x, 4);
    hByFours = byRuns(h, 4);
    hPreparedByEights = byRuns(hPrepared, 8);
  }
}

std::size_t workspaceBytes(const Layer &layer, std::int64_t tokens) {
  return Offsets(layer, tokens).end + kWorkspaceAlignment;
}

void checkWorkspaceBounds(const LayerConstants &constants) {
  if (kWidestChunk % constants.chunk != 0 || constants.inputGroup % kLeastGroup != 0 ||
      constants.intermediateGroup % kLeastGroup != 0)
    throw Error("the templates need wider chunks or more scales than the workspace has room for");
}

} // namespace moejit::runtime
