#pragma once

#include "dialect/tile.h"

#include "llvm/ADT/SetVector.h"

namespace moejit::tile {

/// The ops and values without which some ops could not run: their operands, the control flow around them,
/// and so on. A fetch brings in only its ring, since its consumers never see its windows. Nor do they see
/// what the issuer makes a product of.
class Dependence {
public:
  void require(mlir::Operation *op);
  void require(mlir::Value value);
  /// All that a fetch's producer needs, which includes the windows.
  void requireForProducer(FetchOp fetch);

  llvm::ArrayRef<mlir::Operation *> ops() const { return requiredOps.getArrayRef(); }
  bool contains(mlir::Operation *op) const { return requiredOps.contains(op); }
  bool contains(mlir::Value value) const { return requiredValues.contains(value); }

private:
  void visit(mlir::Operation *op);
  void visit(mlir::Value value);
  void settle();

  llvm::SetVector<mlir::Operation *> requiredOps;
  llvm::DenseSet<mlir::Value> requiredValues;
  llvm::SmallVector<mlir::Value> worklist;
};

/// Whether an op's result, or whether it runs, may differ between the blocks of a cluster that read the same
/// memory.
bool dependsOnRank(mlir::Operation *op);

/// The op that has `value` as a result, or as an argument of one of its blocks.
mlir::Operation *ownerOf(mlir::Value value);

/// The values that control flow makes one variable with `value`: a loop's initial, carried, yielded and final
/// values, or a branch's yielded and final ones. Empty unless `value` is a carried or final value.
llvm::SmallVector<mlir::Value, 4> aliasesOf(mlir::Value value);

} // namespace moejit::tile
