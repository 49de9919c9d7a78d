// What the ways to multiply share about the operands of a product.

#pragma once

#include "compiler/lowering/lowering.h"

namespace moejit::compiler {

/// Refuses a depth, or a cut of a shared tile, that the tensor cores cannot take.
mlir::LogicalResult checkOperands(RoleLowering &role, tile::DotOp op);

/// This thread's four words of a left operand in registers: 16 rows of its warp, by `kMmaDepthBytes`.
Registers leftFragment(RoleLowering &role, tile::DotOp op, int64_t row, int64_t byte);

/// What PTX calls the type of a product's operands, and that of their sums.
const char *ptxOperandType(mlir::Type element);
const char *ptxSumType(mlir::Type element);

/// Tells the tensor cores where an operand lies in shared memory.
mlir::Value descriptor(RoleLowering &role, const SharedView &view, int64_t row, int64_t byte,
                       uint64_t moreBits = 0);
/// The same for an operand of 16 bits whose lines are the columns of the tile.
mlir::Value transposedDescriptor(RoleLowering &role, const SharedView &view, int64_t line, int64_t depthByte);

/// Four of a line's scales, the first in the low byte. `line` is a position that thread 0 holds.
mlir::Value scaleWord(RoleLowering &role, mlir::Value scales, int64_t line, int64_t word);

} // namespace moejit::compiler
