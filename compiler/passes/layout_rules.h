#pragma once

#include "dialect/tile.h"

namespace moejit::compiler {

/// The layout that an op's result has if `operand` has `layout`. Null where the operand does not decide it.
std::optional<tile::Layout> resultLayout(mlir::OpOperand &operand, const tile::Layout &layout);

/// The layout that `operand` needs if its op's result has `layout`. Null where there is none, or many.
std::optional<tile::Layout> operandLayout(mlir::OpOperand &operand, const tile::Layout &layout);

} // namespace moejit::compiler
