#pragma once

#include "compiler/lowering/copy/strategy.h"

namespace moejit::compiler {

/// A way to fetch in which each thread of the producer copies the pieces that `copyLayout` gives it.
class FetchByThreads : public FetchStrategy {
public:
  bool isAvailable(const Target & /*target*/) const override { return true; }
  int64_t accessesOf(tile::WindowOp window, int64_t threads) const override;

protected:
  /// Neighbouring elements that one access can move.
  struct Piece {
    mlir::Value from;
    Offset to;
    int64_t elements;
    mlir::Value valid; ///< False outside the tensor, where the piece must become zeros.
  };

  /// Whether this thread has pieces of its own to copy. Null if every thread has.
  static mlir::Value hasPieces(RoleLowering &role, tile::WindowOp window);
  static void visitPieces(RoleLowering &role, tile::WindowOp window, Offset to,
                          llvm::function_ref<void(const Piece &)> visit);

  ~FetchByThreads() = default;
};

} // namespace moejit::compiler
