// The ways to multiply. Each is one file of this folder, and one entry of the list in strategy.cpp.

#pragma once

#include "compiler/lowering/emitter.h"
#include "compiler/target.h"

namespace moejit::compiler {

class RoleLowering;

/// A way to run `tile.dot` on the tensor cores.
///
/// All ways take the same operands, and leave a result in the layout of `productLayout`.
class MmaStrategy {
public:
  /// In the kernel around an op.
  virtual bool isAvailable(mlir::Operation *op) const = 0;

  /// Whether a product runs on in the background until it is drained. Only then can loops overlap their
  /// steps.
  virtual bool isAsynchronous() const = 0;
  /// Whether the tensor cores read operands from shared memory by themselves, through the async proxy. Then
  /// what threads wrote there needs a proxy fence first. Otherwise threads load the operands.
  virtual bool readsThroughAsyncProxy() const = 0;
  /// What one step of `kMmaDepthBytes` along K costs to compile, in plain instructions, for a thread that
  /// holds `sums` elements of the result.
  virtual int64_t instructionsPerStep(int64_t sums) const = 0;
  /// The layout in which it takes the scales for an `axis` of `sums`, with `groups` of them in each row.
  virtual tile::Layout scaleLayout(const tile::Layout &sums, unsigned axis, int64_t groups) const;

  /// Starts a product, and gives this thread's registers of the result.
  virtual Registers multiply(RoleLowering &role, tile::DotOp op) const = 0;
  /// Gives the registers of a product once they may be read.
  virtual Registers drain(RoleLowering &role, tile::DrainOp op) const;

protected:
  /// Trivial, so that threads can go on compiling while the process exits.
  ~MmaStrategy() = default;
};

/// One product instruction gives a warpgroup this many rows, over this many bytes of K.
inline constexpr int64_t kMmaRows = 64, kMmaDepthBytes = 32;

const MmaStrategy &tcgen05Strategy();
const MmaStrategy &wgmmaStrategy();
const MmaStrategy &mmaSyncStrategy();

/// The best way to multiply in the kernel around an op.
const MmaStrategy &mmaStrategyOf(mlir::Operation *op);

} // namespace moejit::compiler
