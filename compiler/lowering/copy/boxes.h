// Windows as boxes of a tensor map, which is how the Tensor Memory Accelerator (TMA) copies them. One thread
// names a box, and the hardware checks the bounds, fills in zeros and swizzles.

#pragma once

#include "compiler/lowering/copy/strategy.h"

namespace moejit::compiler {

/// Whether a window is a range on each axis, with rows that start at multiples of 16 bytes.
bool isBox(tile::WindowOp window);

/// The map whose box is one slab of the window's shared tile.
Signature::TensorMap slabMapOf(tile::WindowOp window);

/// Calls `visit` with the offset in the shared tile and the coordinates of each slab. Coordinates go from the
/// last axis to the first.
void visitSlabs(RoleLowering &role, tile::WindowOp window,
                llvm::function_ref<void(int64_t offset, const Registers &coordinates)> visit);

/// Runs `copy` in one thread of the role, if the window starts inside its tensor.
void onceIfInside(RoleLowering &role, tile::WindowOp window, llvm::function_ref<void()> copy);

/// Starts to bring a window into L2.
void prefetchBoxes(RoleLowering &role, tile::WindowOp window);

/// What the ways to fetch boxes share.
class FetchOfBoxes : public FetchStrategy {
public:
  bool isAvailable(const Target &target) const override { return target.tma; }
  Completion completion() const override { return Completion::ByteCount; }
  int64_t accessesOf(tile::WindowOp window, int64_t threads) const override;

protected:
  ~FetchOfBoxes() = default;

  /// With `blocks` above 1, that many blocks of the cluster get the box, and count it at their own `full`.
  void copyBox(RoleLowering &role, tile::WindowOp window, const Registers &coordinates, Offset to,
               Offset full, int64_t blocks = 1) const;
};

} // namespace moejit::compiler
