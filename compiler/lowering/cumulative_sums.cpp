// A position along the axis is a number in the digits of the layout. The sums grow by one digit at a time,
// lowest first, from runs of one element to the whole axis.

#include "compiler/lowering/lowering.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

class Scan {
public:
  Scan(RoleLowering &role, const Registers &elements)
      : role(role), emit(role.emit), sums(elements), totals(elements) {}

  /// For a digit of the register index, whose steps are `stride` registers apart.
  void acrossRegisters(int64_t size, int64_t stride) {
    for (int64_t first = 0; first < std::ssize(sums); ++first) {
      if (first / stride % size != 0)
        continue;
      Value total = totals[first];
      for (int64_t i = first + stride; i < first + (size * stride); i += stride) {
        sums[i] = add(total, sums[i]);
        total = add(total, totals[i]);
      }
      for (int64_t i = first; i < first + (size * stride); i += stride)
        totals[i] = total;
    }
  }

  /// For one bit of the lane's index.
  void acrossLanes(int64_t bit) {
    const Value isSecond = emit.equals(emit.bitAnd(role.thread, bit), bit);
    DenseMap<Value, Value> others;
    for (auto [sum, total] : llvm::zip(sums, totals)) {
      Value &other = others[total];
      other = other ? other : emit.shuffleXor(total, bit);
      sum = emit.select(isSecond, add(other, sum), sum);
      total = add(total, other);
    }
  }

  /// For `size` warps that are `stride` threads apart. The buffer has a word for each thread and each total.
  void acrossWarps(int64_t size, int64_t stride, Offset buffer) {
    const int64_t bits = (size - 1) * stride;
    const Value own = emit.rem(emit.div(role.thread, stride), size);
    llvm::MapVector<Value, int64_t> offsets;
    for (const Value total : totals)
      offsets.insert({total, 4 * role.threads * std::ssize(offsets)});
    auto wordOf = [&](Value thread) {
      return Offset{emit.add(buffer.base, emit.mul(thread, 4)), buffer.constant};
    };

    role.syncRole();
    for (const auto &[total, offset] : offsets)
      emit.storeShared(wordOf(role.thread) + offset, total);
    role.syncRole();
    const Offset first = wordOf(emit.bitAnd(role.thread, ~bits));
    DenseMap<Value, std::pair<Value, Value>> beforeAndWhole;
    for (const auto &[total, offset] : offsets) {
      Value before = emit.zero(total.getType()), whole;
      for (int64_t warp = 0; warp < size; ++warp) {
        const Value part = emit.loadShared(first + offset + (4 * warp * stride), total.getType(), 1)[0];
        whole = whole ? add(whole, part) : part;
        before = emit.select(emit.equals(own, warp + 1), whole, before);
      }
      beforeAndWhole[total] = {before, whole};
    }
    for (auto [sum, total] : llvm::zip(sums, totals)) {
      sum = add(beforeAndWhole.at(total).first, sum);
      total = beforeAndWhole.at(total).second;
    }
  }

  const Registers &result() const { return sums; }

private:
  /// Equal operands give the same value, by which the registers of one run know each other.
  Value add(Value a, Value b) {
    Value &sum = added[{a, b}];
    if (!sum)
      sum = a.getType().isFloat() ? arith::AddFOp::create(emit, a, b) : emit.add(a, b);
    return sum;
  }

  RoleLowering &role;
  Instructions &emit;
  Registers sums, totals; ///< For each element: of its run up to itself, and of its whole run.
  DenseMap<std::pair<Value, Value>, Value> added;
};

} // namespace

void RoleLowering::lower(CumSumOp op) {
  const Layout layout = layoutOf(op);
  Scan scan(*this, registers.at(op.getSource()));
  Shape step(layout.axes().size());
  step[op.getAxis()] = 1;
  for (const Digit digit : layout.axes()[op.getAxis()]) {
    const int64_t end = digit.size * digit.threadStride, firstWarp = std::max(digit.threadStride, kWarp);
    if (digit.inRegisters())
      scan.acrossRegisters(digit.size, layout.registerAt(step));
    for (int64_t bit = digit.threadStride; bit < std::min(end, kWarp); bit *= 2)
      scan.acrossLanes(bit);
    if (end > kWarp)
      scan.acrossWarps(end / firstWarp, firstWarp, buffer(op));
    step[op.getAxis()] *= digit.size;
  }
  registers[op] = scan.result();
}

} // namespace moejit::compiler
