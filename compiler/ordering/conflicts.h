#pragma once

#include "compiler/ordering/linear_forms.h"

namespace moejit::compiler {

/// A load, a store, an atomic, or one window of a fetch.
struct Access {
  bool writes() const { return mlir::isa<tile::StoreOp, tile::AtomicOp>(op); }

  mlir::Operation *op;
  tile::WindowOp window;
};

using Accesses = llvm::SmallVector<Access>;

/// Two accesses conflict if one writes an element that the other reads or writes. Each query says whether one
/// of `a` may conflict with one of `b`, at two times that disjointness.h describes under the same name.
class Conflicts {
public:
  explicit Conflicts(tile::KernelOp kernel);

  /// Those of an op, and of the ops inside it, to memory that the kernel writes.
  Accesses accessesIn(mlir::Operation *op) const;

  bool inOneIteration(llvm::ArrayRef<Access> a, llvm::ArrayRef<Access> b);
  bool acrossIterations(llvm::ArrayRef<Access> a, llvm::ArrayRef<Access> b, mlir::scf::ForOp loop);
  bool acrossPrograms(llvm::ArrayRef<Access> a, llvm::ArrayRef<Access> b);
  bool acrossRanks(llvm::ArrayRef<Access> a, llvm::ArrayRef<Access> b);

private:
  bool any(llvm::ArrayRef<Access> a, llvm::ArrayRef<Access> b,
           llvm::function_ref<bool(tile::WindowOp, tile::WindowOp)> disjoint);
  bool conflict(Access a, Access b, llvm::function_ref<bool(tile::WindowOp, tile::WindowOp)> disjoint) const;

  LinearForms forms;
  /// By two arguments that share memory, in either order: whether they are the same view.
  llvm::DenseMap<std::pair<unsigned, unsigned>, bool> overlaps;
  llvm::DenseSet<unsigned> changed; ///< The arguments that are written, or overlap one that is.
  /// Pairs grow with the square of a kernel's size. After so many, all count as conflicts.
  int64_t pairsLeft = 1 << 18;
};

} // namespace moejit::compiler
