#pragma once

#include "moejit/tensor.h"

#include <string>

namespace moejit::runtime {

constexpr std::int64_t cdiv(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t roundUp(std::int64_t a, std::int64_t b) { return cdiv(a, b) * b; }

inline std::span<const std::int64_t> shapeOf(const Tensor &tensor) {
  return std::span(tensor.shape).first(tensor.rank);
}

/// The layer's templates declare all bytes as signed.
inline DType asSigned(DType dtype) { return dtype == DType::U8 ? DType::I8 : dtype; }

std::int64_t elementCount(const Tensor &tensor);
bool isContiguous(const Tensor &tensor);
/// An axis's stride in bytes. One that is never stepped along gets a value that suits every alignment.
inline std::int64_t strideBytes(const Tensor &tensor, int axis) {
  return tensor.shape[axis] > 1 ? tensor.strides[axis] * sizeOf(tensor.dtype) : 16;
}
/// Bytes from the first element to the end of the last.
std::int64_t spannedBytes(const Tensor &tensor);

/// Such as "bf16[8, 64]".
std::string describe(const Tensor &tensor);
/// "cpu" or "cuda:0".
std::string describeDevice(int device);

} // namespace moejit::runtime
