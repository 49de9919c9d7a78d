// Checks of a caller's tensors. Each throws ArgumentError with the name.

#pragma once

#include "moejit/tensor.h"

namespace moejit::runtime {

using Extents = std::initializer_list<std::int64_t>;

bool hasShape(const Tensor &tensor, Extents shape);

/// The largest power of two, up to 16, that divides the address and the strides in bytes.
std::int64_t alignmentOf(const Tensor &tensor);

/// That it is a tensor at all, and on the same device as the one named `leader`.
void expectBeside(std::string_view name, const Tensor &tensor, std::string_view leader, int device);
void expect(std::string_view name, const Tensor &tensor, DType dtype, Extents shape);
void expectRank(std::string_view name, const Tensor &tensor, int rank, std::string_view axes);
void expectContiguous(std::string_view name, const Tensor &tensor);
/// That its rows are contiguous, and start at multiples of some bytes.
void expectAlignedRows(std::string_view name, const Tensor &tensor, std::int64_t bytes);

bool overlap(const Tensor &a, const Tensor &b);

} // namespace moejit::runtime
