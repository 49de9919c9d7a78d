#pragma once

#include "dialect/tile.h"

#include "mlir/Pass/Pass.h"

namespace moejit::compiler {

/// How far a kernel has come through the passes. Each stage includes those before it, except that a kernel
/// stops being sequential when it is specialised.
enum class Stage { Sequential, CopiesChosen, Specialized, LaidOut, WaitsPlaced, Allocated };

/// Refuses a kernel or a lowered module that names an unknown architecture.
mlir::LogicalResult checkTarget(mlir::Operation *op);

/// Says what `pass` lacks if a kernel is not at a stage, since `tile-opt` runs passes in any order. This
/// tells the stages apart, and leaves checking each op to the verifier.
mlir::LogicalResult checkStage(tile::KernelOp kernel, Stage needed, llvm::StringRef pass);

/// The base of the passes in passes.td.
template <Stage Needed>
class KernelPass : public mlir::OperationPass<tile::KernelOp> {
protected:
  using OperationPass::OperationPass;

  /// Reports an error before it fails.
  virtual mlir::LogicalResult runOnKernel(tile::KernelOp kernel) = 0;

private:
  void runOnOperation() final {
    if (mlir::failed(checkStage(getOperation(), Needed, getArgument())) ||
        mlir::failed(runOnKernel(getOperation())))
      signalPassFailure();
  }
};

} // namespace moejit::compiler
