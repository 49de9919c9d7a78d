#include "compiler/analysis.h"
#include "compiler/passes/passes.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_SINKINTOBRANCHES
#include "compiler/passes.h.inc"

namespace {

void sinkInto(scf::IfOp branch) {
  const auto before = llvm::to_vector(
      llvm::make_pointer_range(llvm::make_range(branch->getBlock()->begin(), branch->getIterator())));
  // Without a loop in between, an early load hides its latency and holds no register for long.
  if (llvm::none_of(before, llvm::IsaPred<scf::ForOp>))
    return;
  auto isInside = [&](Operation *user) { return branch.getThenRegion().isAncestor(user->getParentRegion()); };
  bool passesWrite = false;
  for (Operation *op : llvm::reverse(before)) {
    // A read of shared memory is pure only as long as its buffer is, so it stays.
    const bool movable = isa<LoadOp>(op) ? !passesWrite
                                         : op->getNumRegions() == 0 && isPure(op) &&
                                               llvm::none_of(op->getOperands(), inShared);
    if (movable && !op->use_empty() && llvm::all_of(op->getUsers(), isInside))
      op->moveBefore(&branch.thenBlock()->front());
    passesWrite |= holds<StoreOp, AtomicOp, ClusterSumOp>(op);
  }
}

struct SinkIntoBranches final : impl::SinkIntoBranchesBase<SinkIntoBranches> {
  LogicalResult runOnKernel(KernelOp kernel) override;
};

LogicalResult SinkIntoBranches::runOnKernel(KernelOp kernel) {
  SmallVector<scf::IfOp> branches;
  kernel.walk<WalkOrder::PreOrder>([&](scf::IfOp branch) { branches.push_back(branch); });
  llvm::for_each(branches, sinkInto);
  return success();
}

} // namespace
} // namespace moejit::compiler
