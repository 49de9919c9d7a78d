// Chains of products, in which each adds to the one before and nothing else sees the sums in between.

#pragma once

#include "dialect/tile.h"

namespace moejit::compiler {

struct Chain {
  /// What the first product adds to. Null for nothing.
  mlir::Value start() const;
  mlir::Value end() const { return sums.back(); }
  /// The type of its products.
  mlir::Type type() const { return tile::DotOp(dots.front()).getType(); }

  mlir::Operation *first = nullptr; ///< A product, or a loop that carries the sum.
  unsigned operand = 0;             ///< Of that loop.
  /// Whether the start and the end are transposed views of what the products make.
  bool startsTransposed = false, endsTransposed = false;
  /// Whether the first product can overwrite its accumulator: the chain starts from zero, and some product
  /// runs.
  bool overwrites = false;
  llvm::SmallVector<tile::DotOp> dots{};
  llvm::SmallVector<mlir::Value> sums{}; ///< All after the start.
};

/// In the order in which they start. Each product is in one. The kernel must have no unused ops.
llvm::SmallVector<Chain> findChains(tile::KernelOp kernel);

/// A chain whose sums are in tensor memory.
struct ResidentChain {
  tile::ReserveOp reserve;
  tile::CollectOp collect;
};

/// Makes the sums of a chain an accumulator, which is collected right after the last.
ResidentChain makeResident(const Chain &chain);

} // namespace moejit::compiler
