#include "compiler/lowering/mma/strategy.h"

#include "compiler/lowering/lowering.h"

namespace moejit::compiler {

// The first two threads of each quad give the scales of its two rows. For a column, one thread of its quad
// does.
tile::Layout MmaStrategy::scaleLayout(const tile::Layout &sums, unsigned axis, int64_t groups) const {
  const int64_t extent = sums.shape()[axis];
  tile::Layout::Axis lines = sums.axes()[axis];
  if (axis == 0) {
    lines[1].threadStride = 1;
    return tile::Layout({lines, {{groups}}});
  }
  const tile::Digit across = lines.back().threadStride >= tile::kWarpgroup ? lines.back() : tile::Digit{1};
  return tile::Layout({{{8, 4}, {extent / 8 / across.size}, across}, {{groups}}});
}

Registers MmaStrategy::drain(RoleLowering &role, tile::DrainOp op) const {
  return role.registers.at(op.getSource());
}

const MmaStrategy &mmaStrategyOf(mlir::Operation *op) {
  // The best comes first. Every target has the last.
  const std::array strategies{&tcgen05Strategy(), &wgmmaStrategy(), &mmaSyncStrategy()};
  return **llvm::find_if(strategies, [&](const MmaStrategy *way) { return way->isAvailable(op); });
}

} // namespace moejit::compiler
