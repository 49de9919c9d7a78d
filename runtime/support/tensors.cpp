#include "runtime/support/tensors.h"

#include "runtime/support/messages.h"

#include <fmt/ranges.h>
#include <numeric>

namespace moejit {

Tensor::Tensor(void *data, DType dtype, std::span<const std::int64_t> shape, int device)
    : data(data), dtype(dtype), device(device), rank(static_cast<int>(shape.size())) {
  if (rank > kMaxRank)
    runtime::refuse("a tensor has at most {} axes, but this has {}", kMaxRank, rank);
  std::int64_t stride = 1;
  for (int axis = rank; axis-- > 0; stride *= shape[axis]) {
    this->shape[axis] = shape[axis];
    strides[axis] = stride;
  }
}

namespace runtime {

std::int64_t elementCount(const Tensor &tensor) {
  const auto shape = shapeOf(tensor);
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

bool isContiguous(const Tensor &tensor) {
  std::int64_t stride = 1;
  for (int axis = tensor.rank; axis-- > 0; stride *= tensor.shape[axis])
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride)
      return elementCount(tensor) == 0;
  return true;
}

std::int64_t spannedBytes(const Tensor &tensor) {
  std::int64_t last = 0;
  for (int axis = 0; axis < tensor.rank; ++axis)
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  return elementCount(tensor) == 0 ? 0 : (last + 1) * sizeOf(tensor.dtype);
}

std::string describe(const Tensor &tensor) {
  return fmt::format("{}[{}]", nameOf(tensor.dtype), fmt::join(shapeOf(tensor), ", "));
}

std::string describeDevice(int device) { return device == kCpu ? "cpu" : fmt::format("cuda:{}", device); }

} // namespace runtime
} // namespace moejit
