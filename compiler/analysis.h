#pragma once

#include "compiler/target.h"
#include "dialect/tile.h"

namespace moejit::compiler {

/// The widest access of one thread, in bytes.
inline constexpr int64_t kVectorBytes = 16;

/// On a module whose kernels have been lowered, the name of their architecture.
inline constexpr llvm::StringLiteral kTargetAttr = "tile.target";

/// The architecture of a kernel, of the kernel around an op, or of a lowered module. Hopper unless that names
/// another.
const Target &targetOf(mlir::Operation *op);

/// Whether `test` holds for some `Op` that is `parent`, or is anywhere inside it.
template <typename Op = mlir::Operation *>
bool anyWithin(mlir::Operation *parent, llvm::function_ref<bool(std::type_identity_t<Op>)> test) {
  auto find = [&](Op op) { return test(op) ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance(); };
  return parent->walk(find).wasInterrupted();
}

/// Whether an op is one of `Ops`, or has one of them anywhere inside it.
template <typename... Ops>
bool holds(mlir::Operation *parent) {
  return anyWithin(parent, llvm::IsaPred<Ops...>);
}

/// A power of two that divides an integer on every run.
int64_t knownDivisor(mlir::Value value);

/// Whether a window's span along an axis of its tensor is known to lie inside that axis.
bool staysInside(tile::WindowOp window, unsigned axis);

/// How many elements of a window's rows one aligned access can move.
int64_t vectorWidth(tile::WindowOp window);

/// How many accesses a thread needs for its elements of a window, which it holds in `layout`.
int64_t accessesPerThread(mlir::Value window, const tile::Layout &layout, mlir::Value mask = {});

/// The layout in which a producer's threads copy a window.
tile::Layout copyLayout(tile::WindowOp window, int64_t threads);

/// Which thread of the consumers starts the bulk copy of each row of a window. It has the whole row.
tile::Layout bulkRowLayout(mlir::Value window, int64_t threads);

/// The last op, in the block that defines a shared tile, before whose end the tile must stay intact.
/// For a slot that products into tensor memory read, the last op before it may be released.
mlir::Operation *lastUse(mlir::Value shared);

/// Whether `test` holds for an op that reads a shared tile, through any views of it.
bool anyReader(mlir::Value shared, llvm::function_ref<bool(mlir::Operation *)> test);

bool isEvictedFirst(mlir::Value window);

} // namespace moejit::compiler
