#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace moejit::compiler {

/// Gives the ops of a lowered module the debug scopes from which LLVM makes PTX's `.loc` directives. Code of
/// the prelude counts as the line that calls it.
void addLineInfo(mlir::ModuleOp module);

} // namespace moejit::compiler
