#include "compiler/lowering/team_barriers.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

bool hasTeamBarrier(Operation *op) {
  // Within a warp, shuffles are enough.
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return layoutOf(reduce.getSource()).threadBits(reduce.getAxis()) >= kWarp;
  if (auto sum = dyn_cast<CumSumOp>(op))
    return layoutOf(sum).threadBits(sum.getAxis()) >= kWarp;
  // A single block has nothing to add.
  if (isa<ClusterSumOp>(op))
    return op->getParentOfType<KernelOp>().getCluster() > 1;
  return isa<StageOp, AtomicOp, PassTurnOp>(op);
}

} // namespace moejit::compiler
