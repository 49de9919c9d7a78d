// The `tcgen05` instructions around a product. An address in tensor memory is lane << 16 | column.

#pragma once

#include "compiler/lowering/instructions.h"

namespace moejit::compiler {

inline constexpr int64_t kLaneStep = 1 << 16;

/// How a warp's registers lie in tensor memory.
struct TensorFragment {
  llvm::StringRef shape;
  int64_t registers, columns; ///< Of one unit, which an instruction repeats along the columns.
};

/// 16 lanes as the tensor cores leave sums, and as they take a left operand; and 32 lanes with one for each
/// thread.
inline constexpr TensorFragment kSumFragment{"16x256b", 4, 8}, kOperandFragment{"16x128b", 2, 4},
    kLaneFragment{"32x32b", 1, 1};

/// Both are asynchronous, and for a whole warp.
Registers loadTensor(Instructions &emit, TensorFragment fragment, Offset from, mlir::Type element,
                     int64_t count);
void storeTensor(Instructions &emit, TensorFragment fragment, Offset to, llvm::ArrayRef<mlir::Value> words);
void awaitTensorLoads(Instructions &emit);
void awaitTensorStores(Instructions &emit);

/// These instructions are ordered across threads only by a barrier between this pair of fences.
void fenceBeforeSync(Instructions &emit);
void fenceAfterSync(Instructions &emit);

/// Arrives at a barrier, in this block or in each of a cluster's `blocks`, once this thread's products have
/// ended. So it must be the thread that started them.
void commitProducts(Instructions &emit, Offset barrier, int64_t blocks = 1);

} // namespace moejit::compiler
