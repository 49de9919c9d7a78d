// Products by `mma.sync`. A warp's part of an accumulator is laid out as under `wgmma`, so all else is
// shared.

#include "compiler/lowering/lowering.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kWarpRows = 16, kColumns = 8, kHalfDepthBytes = 16;

} // namespace

void RoleLowering::multiplyByWarps(DotOp op) {
  const Layout layout = layoutOf(op);
  const Type element = elementOf(op.getLhs());
  const int64_t bytes = elementBytes(element), depthBytes = shapeOf(op.getLhs())[1] * bytes;
  const int64_t rowStep = layout.period(0), down = rowStep / kMmaRows;
  const int64_t columns = shapeOf(op)[1] / (threads / kWarpgroup / down);

  // Each lane names one row of one of four matrices.
  auto laneView = [&](Value operand, Value row, uint64_t rowBits, Value half) {
    const View view = shifted(views.at(operand), 0, bytes, {{row}, rowBits});
    return shifted(view, 1, 1, {{emit.mul(emit.rem(half, 2), kHalfDepthBytes)}, kHalfDepthBytes});
  };
  auto left = [&](int64_t row, int64_t byte) {
    if (!inShared(op.getLhs()))
      return leftFragment(op, row, byte);
    const Value own = emit.add(emit.mul(emit.rem(warp, 4 * down), kWarpRows), emit.rem(thread, kWarpRows));
    const View view = laneView(op.getLhs(), own, rowStep - 1, emit.div(thread, kWarpRows));
    return emit.loadMatrices(addressOf(view, {row, byte}, 1), 4);
  };
  auto right = [&](int64_t column, int64_t byte, int64_t blocks) {
    const Value first = emit.mul(emit.div(warp, 4 * down), columns);
    const Value block = emit.mul(emit.rem(emit.div(thread, 2 * kColumns), blocks), kColumns);
    const Value own = emit.add(emit.add(first, block), emit.rem(thread, kColumns));
    const View view = laneView(op.getRhs(), own, ~uint64_t{0}, emit.div(thread, kColumns));
    return emit.loadMatrices(addressOf(view, {column, byte}, 1), 2 * blocks);
  };

  Registers result = op.getAddend() ? registers.at(op.getAddend())
                                    : Registers(layout.registerCount(), emit.zero(elementOf(op)));
  auto multiply = [&](int64_t row, int64_t column, ArrayRef<Value> a, ArrayRef<Value> b) {
    auto at = [&](int64_t i) -> Value & {
      return result[layout.registerAt({row + (i / 2 * 8), column + (i % 2)})];
    };
    for (auto [i, sum] : llvm::enumerate(emit.warpMma(element, a, b, {at(0), at(1), at(2), at(3)})))
      at(static_cast<int64_t>(i)) = sum;
  };
  for (int64_t byte = 0; byte < depthBytes; byte += kMmaDepthBytes) {
    SmallVector<Registers> lefts;
    for (int64_t row = 0; row < shapeOf(op)[0]; row += rowStep)
      lefts.push_back(left(row, byte));
    for (int64_t column = 0; column < columns; column += 2 * kColumns) {
      const int64_t blocks = std::min<int64_t>(2, (columns - column) / kColumns);
      const Registers rights = right(column, byte, blocks);
      for (int64_t block = 0; block < blocks; ++block)
        for (int64_t i = 0; i < std::ssize(lefts); ++i)
          multiply(i * rowStep, column + (block * kColumns), lefts[i], ArrayRef(rights).slice(2 * block, 2));
    }
  }
  registers[op] = std::move(result);
}

} // namespace moejit::compiler
