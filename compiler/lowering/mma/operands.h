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

} // namespace moejit::compiler
