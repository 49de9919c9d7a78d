// Products by `mma.sync`. Each warp loads its operands into registers and multiplies them at once. Its part
// of an accumulator is laid out as under `wgmma`.

#include "compiler/lowering/e4m3.h"
#include "compiler/lowering/mma/operands.h"
#include "compiler/lowering/mma/strategy.h"

#include <fmt/format.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kWarpRows = 16, kColumns = 8, kHalfDepthBytes = 16;

/// One warp adds a 16 by 8 product over 32 bytes of K to `sums`.
Registers addProduct(Instructions &emit, Type element, ArrayRef<Value> left, ArrayRef<Value> right,
                     ArrayRef<Value> sums) {
  Registers operands(sums);
  if (isa<Float8E4M3FNType>(element) && !emit.target.fp8) {
    // Widening reorders K, but alike in both operands.
    for (const size_t half : {0, 1}) {
      const auto upper = widenE4m3(emit, left[2 * half]), lower = widenE4m3(emit, left[(2 * half) + 1]);
      operands = addProduct(emit, emit.getF16Type(), {upper[0], lower[0], upper[1], lower[1]},
                            widenE4m3(emit, right[half]), operands);
    }
    return operands;
  }
  llvm::append_range(operands, llvm::concat<const Value>(left, right));
  return emit.ptx(fmt::format("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{2}.{1} {3}, {4}, {5}, {3};",
                              256 / element.getIntOrFloatBitWidth(), ptxSumType(element),
                              ptxOperandType(element), operandList(0, 4), operandList(4, 4),
                              operandList(8, 2)),
                  operands, SmallVector<Type>(4, sumOf(element)), 4);
}

/// The same with scales, for the part of K from `byte` on.
Registers addScaledProduct(RoleLowering &role, DotOp op, std::pair<int64_t, int64_t> corner, int64_t byte,
                           ArrayRef<Value> sumsAndOperands) {
  const int64_t perByte = op.hasFourBits() ? 2 : 1, count = kMmaDepthBytes * perByte / op.scaleGroup();
  const int64_t firstGroup = byte * perByte / op.scaleGroup();
  Registers operands(sumsAndOperands);
  operands.append({scaleWord(role, op.getLhsScales(), corner.first, firstGroup / 4),
                   scaleWord(role, op.getRhsScales(), corner.second, firstGroup / 4)});
  return role.emit.ptx(
      fmt::format(
          "mma.sync.aligned.m16n8k{0}.row.col.kind::{1}.block_scale.scale_vec::{2}X.f32.{3}.{3}.f32.{4} "
          "{5}, {6}, {7}, {5}, $10, {{{8}, 0}}, $11, {{{8}, 0}};",
          kMmaDepthBytes * perByte, op.hasFourBits() ? "mxf4nvf4" : "mxf8f6f4", count,
          op.hasFourBits() ? "e2m1" : "e4m3", op.scaleGroup() == 16 ? "ue4m3" : "ue8m0", operandList(0, 4),
          operandList(4, 4), operandList(8, 2), firstGroup % 4),
      operands, SmallVector<Type>(4, role.emit.getF32Type()), 4);
}

class MmaSync final : public MmaStrategy {
public:
  bool isAvailable(Operation * /*op*/) const override { return true; }
  bool isAsynchronous() const override { return false; }
  bool readsThroughAsyncProxy() const override { return false; }
  int64_t instructionsPerStep(int64_t sums) const override { return 2 * sums; }
  Registers multiply(RoleLowering &role, DotOp op) const override;
};

Registers MmaSync::multiply(RoleLowering &role, DotOp op) const {
  Instructions &emit = role.emit;
  const Value thread = role.thread, warp = role.warp;
  const Layout layout = layoutOf(op);
  const Type element = elementOf(op.getLhs());
  const int64_t bytes = elementBytes(element), depthBytes = op.depthBytes();
  const int64_t rowStep = layout.period(0), down = rowStep / kMmaRows;
  const int64_t columns = shapeOf(op)[1] / (role.threads / kWarpgroup / down);

  // Each lane names one row of one of four matrices.
  auto laneView = [&](Value operand, Value row, uint64_t rowBits, Value half) {
    const SharedView view = role.shifted(role.views.at(operand), 0, bytes, {{row}, rowBits});
    return role.shifted(view, 1, 1, {{emit.mul(emit.rem(half, 2), kHalfDepthBytes)}, kHalfDepthBytes});
  };
  // In a transposed operand, the lane's row is a position along K, and `line` is its matrix's first column.
  auto loadTransposed = [&](Value operand, Value depth, Value line, std::pair<int64_t, int64_t> corner,
                            int64_t count) {
    SharedView view = role.shifted(role.views.at(operand), 0, bytes, {{depth}, 15});
    view = role.shifted(view, 1, bytes, {{line}, ~uint64_t{7}});
    return emit.loadMatrices(role.addressOf(view, {corner.second / bytes, corner.first}, bytes), count,
                             /*transposed=*/true);
  };
  auto left = [&](int64_t row, int64_t byte) {
    if (!inShared(op.getLhs()))
      return leftFragment(role, op, row, byte);
    if (op.getTransposedLhs()) {
      const Value depth = emit.add(emit.rem(thread, 8), emit.bitAnd(emit.div(thread, 2), 8));
      const Value line = emit.add(emit.mul(emit.rem(warp, 4 * down), kWarpRows), emit.bitAnd(thread, 8));
      return loadTransposed(op.getLhs(), depth, line, {row, byte}, 4);
    }
    const Value own = emit.add(emit.mul(emit.rem(warp, 4 * down), kWarpRows), emit.rem(thread, kWarpRows));
    const SharedView view = laneView(op.getLhs(), own, rowStep - 1, emit.div(thread, kWarpRows));
    return emit.loadMatrices(role.addressOf(view, {row, byte}, 1), 4);
  };
  auto right = [&](int64_t column, int64_t byte, int64_t blocks) {
    const Value first = emit.mul(emit.div(warp, 4 * down), columns);
    const Value block = emit.mul(emit.rem(emit.div(thread, 2 * kColumns), blocks), kColumns);
    if (op.getTransposedRhs())
      return loadTransposed(op.getRhs(), emit.rem(thread, 16), emit.add(first, block), {column, byte},
                            2 * blocks);
    const Value own = emit.add(emit.add(first, block), emit.rem(thread, kColumns));
    const SharedView view = laneView(op.getRhs(), own, ~uint64_t{0}, emit.div(thread, kColumns));
    return emit.loadMatrices(role.addressOf(view, {column, byte}, 1), 2 * blocks);
  };

  Registers result = op.getAddend() ? role.registers.at(op.getAddend())
                                    : Registers(layout.registerCount(), emit.zero(elementOf(op)));
  auto accumulate = [&](int64_t row, int64_t column, int64_t byte, ArrayRef<Value> a, ArrayRef<Value> b) {
    auto at = [&](int64_t i) -> Value & {
      return result[layout.registerAt({row + (i / 2 * 8), column + (i % 2)})];
    };
    const std::array sums{at(0), at(1), at(2), at(3)};
    const Registers added =
        op.isScaled() ? addScaledProduct(role, op, {row, column}, byte,
                                         llvm::to_vector_of<Value>(llvm::concat<const Value>(sums, a, b)))
                      : addProduct(emit, element, a, b, sums);
    for (auto [i, sum] : llvm::enumerate(added))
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
          accumulate(i * rowStep, column + (block * kColumns), byte, lefts[i],
                     ArrayRef(rights).slice(2 * block, 2));
    }
  }
  return result;
}

constexpr MmaSync kMmaSync;

} // namespace

const MmaStrategy &mmaSyncStrategy() { return kMmaSync; }

} // namespace moejit::compiler
