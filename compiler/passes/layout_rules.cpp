#include "compiler/passes/layout_rules.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

/// The rules that read alike in both directions: `layout` is one side's, and `shape` the other's.
std::optional<Layout> across(Operation *op, const Layout &layout, ArrayRef<int64_t> shape) {
  if (op->hasTrait<OpTrait::Elementwise>() || isa<LoadOp, CumSumOp, ClusterSumOp>(op))
    return layout;
  if (isa<TransposeOp>(op))
    return layout.transposed();
  if (isa<ReshapeOp>(op))
    return layout.reshaped(shape);
  if (auto concat = dyn_cast<ConcatOp>(op))
    return layout.resized(concat.getAxis(), shape[concat.getAxis()]);
  if (auto slice = dyn_cast<SliceOp>(op); slice && slice.getStart() % layout.period(slice.getAxis()) == 0)
    return layout.resized(slice.getAxis(), shape[slice.getAxis()]);
  return std::nullopt;
}

/// The parts of an element are neighbours in one thread.
std::optional<Layout> acrossSplit(SplitBitsOp op, const Layout &layout, bool forward) {
  const int64_t parts = shapeOf(op).back() / shapeOf(op.getSource()).back();
  const unsigned last = layout.axes().size() - 1;
  Layout::Axis digits = layout.axes()[last];
  if (forward)
    digits.insert(digits.begin(), {parts});
  else if (layout.run(last) % parts == 0)
    digits.front().size /= parts;
  else
    return std::nullopt;
  return layout.with(last, digits);
}

} // namespace

std::optional<Layout> resultLayout(OpOperand &operand, const Layout &layout) {
  Operation *op = operand.getOwner();
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return layout.without(reduce.getAxis());
  if (auto split = dyn_cast<SplitBitsOp>(op))
    return acrossSplit(split, layout, /*forward=*/true);
  return across(op, layout, shapeOf(op->getResult(0)));
}

std::optional<Layout> operandLayout(OpOperand &operand, const Layout &layout) {
  Operation *op = operand.getOwner();
  if (auto window = dyn_cast<WindowOp>(op)) {
    const auto kept = llvm::count_if(llvm::seq(operand.getOperandNumber() - 1),
                                     [&](unsigned axis) { return window.extent(axis) > 0; });
    return Layout(layout.axes()[kept]);
  }
  if (auto split = dyn_cast<SplitBitsOp>(op))
    return acrossSplit(split, layout, /*forward=*/false);
  if (isa<BroadcastOp>(op)) {
    Layout source = layout;
    for (auto [axis, extent] : llvm::enumerate(shapeOf(operand.get())))
      if (extent == 1)
        source = source.with(axis, {});
    return source;
  }
  return across(op, layout, shapeOf(operand.get()));
}

} // namespace moejit::compiler
