// The passes are declared and documented in passes.td.

#pragma once

#include "compiler/passes/kernel_pass.h"

namespace moejit::compiler {

#define GEN_PASS_DECL
#include "compiler/passes.h.inc"

/// Adds every pass, in order: from the front end's output to the lowering's input. `passes` runs on kernels.
void addKernelPasses(mlir::OpPassManager &passes);

/// Gives MLIR the name of each pass, and `all-passes` for all of them.
void registerCompilerPasses();

} // namespace moejit::compiler
