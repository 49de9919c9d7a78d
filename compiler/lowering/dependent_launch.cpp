// Programmatic dependent launch.
//
// `griddepcontrol.wait` makes earlier writes visible only to the grid that waits. Yet a kernel may read,
// before its own wait, what launches before the previous one wrote: the routing, or weights. So the previous
// launch hands its view over. Its first program runs `fence.sc` between its wait and letting this launch
// start, and a role that reads early runs another first. The second cannot precede the first, and by the PTX
// memory model two such fences synchronise.

#include "compiler/analysis.h"
#include "compiler/lowering/lowering.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

/// Whether a role may read memory before its first wait. Every window of a tensor that was not awaited is
/// read.
bool readsEarly(RoleOp role) {
  auto isEarly = [](WindowOp window) { return !window.getSource().getDefiningOp<AwaitOp>(); };
  for (Operation &op : *role.getBody()) {
    if (isa<AwaitOp>(op))
      return false;
    if (anyWithin<WindowOp>(&op, isEarly))
      return true;
  }
  return false;
}

} // namespace

void RoleLowering::beginLaunch() {
  if (state.signature.startsEarly && readsEarly(role))
    emit.orderWithOtherLaunches();
}

void RoleLowering::lower(AwaitOp /*op*/) {
  emit.awaitPreviousLaunch();
  if (role.isConsumer())
    handOver();
}

/// The consumers do this, since they have nothing else to do until their first operands arrive.
void RoleLowering::handOver() {
  const Value firstProgram = emit.equals(emit.programId(state.signature.cluster > 1), 0);
  emit.orderWithOtherLaunches(emit.both(firstProgram, emit.equals(emit.get(handedOver), 0)));
  emit.set(handedOver, emit.i32(1));
  emit.allowNextLaunch();
}

/// The next launch waits only for this one, so this one must outlast the one before it.
void RoleLowering::endLaunch() {
  if (role.isConsumer() && state.signature.startsEarly && role.getOps<AwaitOp>().empty()) {
    emit.awaitPreviousLaunch();
    handOver();
  }
}

} // namespace moejit::compiler
