#include "compiler/analysis.h"
#include "compiler/ordering/attributes.h"
#include "compiler/passes/passes.h"

#include <deque>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_PLACEWAITS
#include "compiler/passes.h.inc"

namespace {

/// Whether the product only goes on as the addend of another. The tensor cores keep those in order.
bool isChained(DotOp dot) {
  auto next = dot->hasOneUse() ? dyn_cast<DotOp>(*dot->user_begin()) : nullptr;
  return next && next.getAddend() == dot && next->getBlock() == dot->getBlock() &&
         std::none_of(dot->getIterator(), next->getIterator(),
                      [](Operation &op) { return op.getNumRegions() > 0 || isa<AcquireOp>(op); });
}

void drainProducts(Block *block) {
  std::deque<DotOp> inFlight;
  auto drainOldest = [&](OpBuilder builder) {
    DotOp dot = inFlight.front();
    inFlight.pop_front();
    if (isChained(dot))
      return;
    auto drain = DrainOp::create(builder, dot.getLoc(), dot, inFlight.size());
    dot.getResult().replaceAllUsesExcept(drain, drain);
  };
  for (Operation &op : *block) {
    // The assembler serialises every product if one is in flight across a branch. Draining before an acquire
    // frees the previous slot before the wait for the next.
    const bool drainsAll =
        op.getNumRegions() > 0 || op.hasTrait<OpTrait::IsTerminator>() || isa<AcquireOp>(op);
    auto isNeeded = [&](DotOp dot) {
      return drainsAll || (llvm::is_contained(op.getOperands(), dot.getResult()) && !isChained(dot));
    };
    while (llvm::any_of(inFlight, isNeeded))
      drainOldest(OpBuilder(&op));
    if (auto dot = dyn_cast<DotOp>(op); dot && !inTensorMemory(dot))
      inFlight.push_back(dot);
  }
}

/// A staged tile lives until its reader is collected, but not across control flow.
void protectFromReuse(StageOp stage) {
  anyReader(stage, [](Operation *reader) {
    Operation *end = reader;
    while (isa<DotOp>(end) && inTensorMemory(end->getResult(0)))
      end = *end->user_begin();
    if (end != reader && !isa<CollectOp>(end))
      reader->setAttr(kBlockingAttr, UnitAttr::get(reader->getContext()));
    return false;
  });
}

void releaseSlot(AcquireOp acquire) {
  Operation *last = acquire;
  for (const Value tile : acquire.getTiles())
    if (Operation *use = lastUse(tile); last->isBeforeInBlock(use))
      last = use;
  OpBuilder builder(acquire.getContext());
  builder.setInsertionPointAfter(last);
  ReleaseOp::create(builder, acquire.getLoc(), acquire.getSlot());
}

struct PlaceWaits final : impl::PlaceWaitsBase<PlaceWaits> {
  LogicalResult runOnKernel(KernelOp kernel) override;
};

LogicalResult PlaceWaits::runOnKernel(KernelOp kernel) {
  kernel.walk(drainProducts);
  kernel.walk(protectFromReuse);
  kernel.walk(releaseSlot);
  return success();
}

} // namespace
} // namespace moejit::compiler
