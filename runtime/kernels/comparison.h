// Comparing two results of a kernel, on the host.

#pragma once

#include "moejit/tensor.h"

#include <string>
#include <vector>

namespace moejit::runtime {

/// In bytes from a tensor's first element: where each run along its last axis starts.
std::vector<std::int64_t> rowOffsets(const Tensor &tensor);
std::int64_t rowBytes(const Tensor &tensor);

/// Wide enough for another order of summation. Integers must be equal.
double defaultTolerance(DType dtype);

/// Such as "[3, 17] is 0.5 instead of 0.25", for two copies of memory that is laid out like `tensor`. Empty
/// if no element is further from the expected one than `tolerance` times the sum of that element's size and a
/// typical size. The typical size is the root mean square of its row, or of the tensor if that is larger.
std::string firstDifference(const Tensor &tensor, const std::byte *actual, const std::byte *expected,
                            double tolerance);

} // namespace moejit::runtime
