#include "runtime/support/expectations.h"

#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

#include <algorithm>
#include <fmt/ranges.h>

namespace moejit::runtime {

bool hasShape(const Tensor &tensor, Extents shape) { return std::ranges::equal(shapeOf(tensor), shape); }

std::int64_t alignmentOf(const Tensor &tensor) {
  auto bits = reinterpret_cast<std::intptr_t>(tensor.data) | 16;
  for (int axis = 0; axis + 1 < tensor.rank; ++axis)
    bits |= strideBytes(tensor, axis);
  return bits & -bits;
}

void expectBeside(std::string_view name, const Tensor &tensor, std::string_view leader, int device) {
  if (tensor.rank < 0 || tensor.rank > Tensor::kMaxRank || std::ranges::min(tensor.shape) < 0)
    refuse("{} has no valid shape", name);
  if (tensor.device != device)
    refuse("{} is on {}, but {} is on {}", name, describeDevice(tensor.device), leader,
           describeDevice(device));
  if (!tensor.data && elementCount(tensor) > 0)
    refuse("{} has a null address", name);
}

void expect(std::string_view name, const Tensor &tensor, DType dtype, Extents shape) {
  if (tensor.dtype != dtype || !hasShape(tensor, shape))
    refuse("{} must be {}[{}], but is {}", name, nameOf(dtype), fmt::join(std::span(shape), ", "),
           describe(tensor));
}

void expectRank(std::string_view name, const Tensor &tensor, int rank, std::string_view axes) {
  if (tensor.rank != rank)
    refuse("{} must be [{}], but is {}", name, axes, describe(tensor));
}

void expectContiguous(std::string_view name, const Tensor &tensor) {
  if (!isContiguous(tensor))
    refuse("{} must be contiguous", name);
}

void expectAlignedRows(std::string_view name, const Tensor &tensor, std::int64_t bytes) {
  if (elementCount(tensor) == 0)
    return;
  if (const int last = tensor.rank - 1; tensor.shape[last] > 1 && tensor.strides[last] != 1)
    refuse("{} must have a stride of 1 on its last axis, but has {}", name, tensor.strides[last]);
  if (alignmentOf(tensor) < bytes)
    refuse("the address and strides of {} must be multiples of {} bytes", name, bytes);
}

bool overlap(const Tensor &a, const Tensor &b) {
  const auto first = reinterpret_cast<std::intptr_t>(a.data),
             second = reinterpret_cast<std::intptr_t>(b.data);
  return std::max(first, second) < std::min(first + spannedBytes(a), second + spannedBytes(b));
}

} // namespace moejit::runtime
