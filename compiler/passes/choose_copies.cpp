#include "compiler/analysis.h"
#include "compiler/lowering/copy/strategy.h"
#include "compiler/passes/passes.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_CHOOSECOPIES
#include "compiler/passes.h.inc"

namespace {

/// Every fill of a multicast ring needs a part from each block, which keeps the blocks in step.
LogicalResult checkFetch(FetchOp fetch) {
  auto isMulticast = [](Value window) { return fetchStrategyOf(window) == &multicastStrategy(); };
  if (!fetch.getRing().getDefiningOp<RingOp>().getMulticast() ||
      llvm::any_of(fetch.getWindows(), isMulticast))
    return success();
  return fetch.emitOpError("has nothing to multicast: that takes a window of aligned spans that does not "
                           "depend on cluster_rank, with a multiple of 8 rows for each block");
}

LogicalResult check(Operation *op) {
  if (auto fetch = dyn_cast<FetchOp>(op))
    return checkFetch(fetch);
  if (hasWayToRun(op))
    return success();
  if (auto store = dyn_cast<StoreOp>(op); store && store.getCombiner())
    return op->emitError() << StringRef(targetOf(op).name)
                           << " has no atomic_add of bf16; add in a tensor of f32";
  InFlightDiagnostic error = op->emitOpError(isa<StoreOp>(op) ? "in bulk needs " : "needs ");
  if (const Target &target = targetOf(op); !target.tma)
    return error << "TMA, which " << StringRef(target.name) << " lacks";
  error << "a span of aligned multiples of 16 bytes on the last axis, whose extent must be a constant. The "
           "spans may have up to 256 positions";
  return error << (isa<StoreOp>(op) ? ", or else the window must be a matrix"
                                    : ", and no index may be a vector");
}

struct ChooseCopies final : impl::ChooseCopiesBase<ChooseCopies> {
  LogicalResult runOnKernel(KernelOp kernel) override;
};

LogicalResult ChooseCopies::runOnKernel(KernelOp kernel) {
  const auto ways = fetchStrategies(targetOf(kernel));
  kernel.walk([&](WindowOp window) {
    if (llvm::none_of(window->getUsers(), llvm::IsaPred<FetchOp>))
      return;
    const FetchStrategy *best = *llvm::find_if(ways, [&](auto *way) { return way->accepts(window); });
    window->setAttr(kCopyAttr, StringAttr::get(kernel.getContext(), best->name()));
  });
  return failure(kernel.walk([](Operation *op) { return WalkResult(check(op)); }).wasInterrupted());
}

} // namespace
} // namespace moejit::compiler
