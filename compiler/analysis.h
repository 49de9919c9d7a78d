#pragma once

#include "compiler/target.h"
#include "dialect/tile.h"

namespace moejit::compiler {

/// The widest access of one thread, in bytes.
inline constexpr int64_t kVectorBytes = 16;

/// The architecture of a kernel, or of the kernel around an op. Hopper unless it names another.
const Target &targetOf(mlir::Operation *op);

/// A power of two that divides an integer on every run.
int64_t knownDivisor(mlir::Value value);

/// How many elements of a window's rows one aligned access can move.
int64_t vectorWidth(tile::WindowOp window);

/// Whether a window's accesses are narrower than any asynchronous copy.
bool isTooNarrow(tile::WindowOp window);

/// The layout in which a producer's threads copy a window.
tile::Layout copyLayout(tile::WindowOp window, int64_t threads);

/// The last op, in the block that defines a shared tile, before whose end the tile must stay intact.
mlir::Operation *lastUse(mlir::Value shared);

/// Whether `test` holds for an op that reads a shared tile, through any views of it.
bool anyReader(mlir::Value shared, llvm::function_ref<bool(mlir::Operation *)> test);

bool isEvictedFirst(mlir::Value window);

/// Whether threads, rather than only the copy engine, fill any slot of a ring.
bool isGathered(tile::RingOp ring);

} // namespace moejit::compiler
