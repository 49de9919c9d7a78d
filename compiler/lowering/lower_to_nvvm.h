#pragma once

#include "compiler/compiler.h"
#include "dialect/tile.h"

namespace moejit::compiler {

/// The part of a signature that needs no lowering: the name, the arguments and the cluster size.
Signature declaredSignature(tile::KernelOp kernel);

/// Adds what `lowerToNvvm` and `emitPtx` need. They load it themselves, but a pass must declare it
/// beforehand.
void registerLoweringDialects(mlir::DialectRegistry &registry);

/// Needs shared memory allocated. Replaces the kernel with an `llvm.func` for its target, whose body is one
/// thread's program in the `arith`, `scf`, LLVM and NVVM dialects. With `watchdog`, a wait that hangs traps
/// instead.
mlir::FailureOr<Signature> lowerToNvvm(tile::KernelOp kernel, const Options &options);

/// Lowers the rest to LLVM IR, optimises it, and generates PTX. `llvmIr`, if given, receives the optimised
/// IR.
mlir::FailureOr<std::string> emitPtx(mlir::ModuleOp module, const Target &target,
                                     std::string *llvmIr = nullptr);

} // namespace moejit::compiler
