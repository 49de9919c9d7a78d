// How a thread holds an accumulator, and reaches its own rows of a matrix in tensor memory.

#pragma once

#include "compiler/lowering/lowering.h"
#include "compiler/tensor_memory.h"

namespace moejit::compiler {

/// An accumulator takes one register: its address, and this bit until a product has overwritten it.
inline constexpr int64_t kEmptyBit = int64_t{1} << 30;

/// Calls `visit` for each 16 rows that this warp holds of a matrix at `start`, with the first of them in
/// thread 0. `sums` is the type of the product that the matrix belongs to.
void forEachRowGroup(RoleLowering &role, mlir::Type sums, TensorMatrix matrix, mlir::Value start,
                     llvm::function_ref<void(int64_t row, Offset address)> visit);

} // namespace moejit::compiler
