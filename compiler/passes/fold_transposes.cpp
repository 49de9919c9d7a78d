#include "compiler/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/shared_format.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_FOLDTRANSPOSES
#include "compiler/passes.h.inc"

namespace {

constexpr int64_t kElementBytes = 2;

/// The tensor cores start at a group of 8 rows and at the edge of a slab. `columns` are those of one
/// warpgroup.
bool isCutAtSlabs(Value tile, int64_t columns) {
  int64_t columnStep = columns;
  for (; auto view = tile.getDefiningOp<ViewOp>(); tile = view.getSource()) {
    if (knownDivisor(view.getOffsets()[0]) % 8 != 0)
      return false;
    columnStep = std::gcd(columnStep, knownDivisor(view.getOffsets()[1]));
  }
  const SharedFormat format(tile.getType());
  return format.swizzled && columnStep * kElementBytes % format.slabWidth == 0;
}

/// Keeping a tile until the product must not take another slot of its ring.
bool canBeKept(ReadOp read, DotOp dot) {
  return read->getBlock() == dot->getBlock() &&
         std::none_of(read->getIterator(), dot->getIterator(),
                      [](Operation &op) { return holds<FetchOp>(&op); });
}

/// Replaces a transposed operand with its source in shared memory. False if it cannot.
bool fold(DotOp dot, OpOperand &operand, int64_t columns) {
  auto transpose = operand.get().getDefiningOp<TransposeOp>();
  if (!transpose || elementBytes(transpose.getType()) != kElementBytes)
    return false;
  const Value source = transpose.getSource();
  if (auto read = source.getDefiningOp<ReadOp>();
      read && canBeKept(read, dot) && isCutAtSlabs(read.getSource(), columns)) {
    operand.set(read.getSource());
    return true;
  }
  if (!source.getDefiningOp<LoadOp>() || !isCutAtSlabs(source, columns))
    return false;
  ImplicitLocOpBuilder builder(dot.getLoc(), dot);
  operand.set(StageOp::create(builder, SharedType::get(dot.getContext(), shapeOf(source), elementOf(source)),
                              source));
  return true;
}

struct FoldTransposes final : impl::FoldTransposesBase<FoldTransposes> {
  LogicalResult runOnKernel(KernelOp kernel) override;
};

LogicalResult FoldTransposes::runOnKernel(KernelOp kernel) {
  SmallVector<DotOp> dots;
  kernel.walk([&](DotOp dot) { dots.push_back(dot); });
  // Such an operand keeps a kernel out of tensor memory, without which `tcgen05` applies no scales.
  if (targetOf(kernel).tcgen05 && llvm::any_of(dots, [](DotOp dot) { return dot.isScaled(); }))
    return success();
  constexpr int64_t kRows = 64;
  const auto warpgroups = static_cast<int64_t>(kernel.getWarpgroups());
  for (DotOp dot : dots) {
    const int64_t across = warpgroups / std::gcd(shapeOf(dot)[0] / kRows, warpgroups);
    if (fold(dot, dot.getLhsMutable(), kRows))
      dot.setTransposedLhs(true);
    if (fold(dot, dot.getRhsMutable(), shapeOf(dot)[1] / across))
      dot.setTransposedRhs(true);
  }
  return success();
}

} // namespace
} // namespace moejit::compiler
