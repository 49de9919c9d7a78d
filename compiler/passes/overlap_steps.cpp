// for { acquire s; dot; drain; release s }  becomes
// for { acquire s; dot; drain pending 1; release previous s }; drain; release last s
//
// The assembler accepts a product in flight across a back edge only if nothing but the next one touches it.

#include "compiler/lowering/mma/strategy.h"
#include "compiler/passes/passes.h"

#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_OVERLAPSTEPS
#include "compiler/passes.h.inc"

namespace {

/// Past the transpositions that only rename registers.
Value origin(Value value) {
  while (auto transpose = value.getDefiningOp<TransposeOp>())
    value = transpose.getSource();
  return value;
}

/// The drain of a loop's only product, if that just adds to the loop's only result.
DrainOp accumulation(scf::ForOp loop) {
  Block &body = *loop.getBody();
  if (loop.getNumResults() != 1 || !llvm::hasSingleElement(body.getOps<DotOp>()))
    return nullptr;
  DotOp dot = *body.getOps<DotOp>().begin();
  auto drain = origin(loop.getYieldedValues()[0]).getDefiningOp<DrainOp>();
  auto isHarmless = [](Operation &op) {
    if (auto acquire = dyn_cast<AcquireOp>(op))
      return acquire.getRing().getDefiningOp<RingOp>().getOverlap();
    return isa<DotOp, DrainOp, ReleaseOp, TransposeOp>(op) ||
           (isPure(&op) && op.getNumRegions() == 0 && llvm::none_of(op.getResults(), inRegisters) &&
            !isa<ReduceOp, StageOp>(op));
  };
  const bool accumulates = drain && drain.getSource() == dot && dot.getAddend() &&
                           origin(dot.getAddend()) == loop.getRegionIterArg(0) && inShared(dot.getLhs());
  return accumulates && !body.getOps<AcquireOp>().empty() && llvm::all_of(body, isHarmless) ? drain : nullptr;
}

void overlap(scf::ForOp loop, DrainOp drain) {
  IRRewriter rewriter(loop);
  const SmallVector<ReleaseOp> releases(loop.getOps<ReleaseOp>());
  const SmallVector<Value> none(releases.size(), NoSlotOp::create(rewriter, loop.getLoc()));
  auto delay = [&](OpBuilder &, Location, ArrayRef<BlockArgument> previous) {
    SmallVector<Value> current;
    for (auto [op, slot] : llvm::zip(releases, previous)) {
      ReleaseOp release = op;
      current.push_back(release.getSlot());
      release.getSlotMutable().assign(slot);
    }
    return current;
  };
  const auto carrying =
      cast<scf::ForOp>(loop.replaceWithAdditionalYields(rewriter, none, false, delay)->getOperation());
  drain.setPending(1);

  rewriter.setInsertionPointAfter(carrying);
  Value total = carrying->getResult(0);
  auto last = DrainOp::create(rewriter, drain.getLoc(), total, 0);
  total.replaceAllUsesExcept(last, last);
  for (const Value slot : carrying->getResults().drop_front())
    ReleaseOp::create(rewriter, drain.getLoc(), slot);
}

struct OverlapSteps final : impl::OverlapStepsBase<OverlapSteps> {
  LogicalResult runOnKernel(KernelOp kernel) override;
};

LogicalResult OverlapSteps::runOnKernel(KernelOp kernel) {
  if (!mmaStrategyOf(kernel).isAsynchronous())
    return success();
  kernel.walk([](scf::ForOp loop) {
    if (const DrainOp drain = accumulation(loop))
      overlap(loop, drain);
  });
  return success();
}

} // namespace
} // namespace moejit::compiler
