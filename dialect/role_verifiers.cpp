// Verifiers for what specialisation makes. Most of what they refuse would hang on a GPU.

#include "dialect/role_verifiers.h"

#include "llvm/ADT/MapVector.h"

#include <bit>

using namespace mlir;

namespace moejit::tile {
namespace {

/// The two halves of a ring's fetches, each in the program's order.
struct RingUses {
  SmallVector<FillOp> fills;
  SmallVector<AcquireOp> byConsumer, byIssuer;
};

bool deliversTilesOf(FillOp fill, AcquireOp acquire) {
  return llvm::all_of_zip(fill.getWindows(), acquire.getTiles(), [](Value window, Value tile) {
    return shapeOf(window) == shapeOf(tile) && elementOf(window) == elementOf(tile);
  });
}

/// The roles share no position in a ring: each counts slots for itself.
LogicalResult verifyReader(Operation *ring, ArrayRef<FillOp> fills, ArrayRef<AcquireOp> acquires) {
  if (fills.size() != acquires.size())
    return ring->emitOpError() << "needs as many fills as acquires, but has " << fills.size() << " and "
                               << acquires.size();
  for (auto [fill, acquire] : llvm::zip(fills, acquires)) {
    if (fill->getParentOfType<RoleOp>() != fills.front()->getParentOfType<RoleOp>())
      return fill->emitOpError("fills a ring that another producer fills");
    if (!deliversTilesOf(fill, acquire)) {
      InFlightDiagnostic error = acquire->emitOpError("needs the tiles that its slot is filled with");
      error.attachNote(fill->getLoc()) << "this fills the slot";
      return error;
    }
  }
  return success();
}

LogicalResult verifyRing(Operation *ring, const RingUses &uses) {
  if (!uses.byIssuer.empty() && failed(verifyReader(ring, uses.fills, uses.byIssuer)))
    return failure();
  return uses.byConsumer.empty() && !uses.byIssuer.empty() ? success()
                                                           : verifyReader(ring, uses.fills, uses.byConsumer);
}

/// The rings, the consumer, then producers that share no thread.
LogicalResult verifyOutline(KernelOp kernel) {
  uint64_t nextThread = 0;
  for (Operation &op : *kernel.getBody()) {
    auto role = dyn_cast<RoleOp>(op);
    if (!role && !isa<RingOp>(op))
      return op.emitOpError("stands outside the kernel's roles, where no thread would run it");
    if (!role)
      continue;
    if (role.isConsumer() != (nextThread == 0))
      return role.emitOpError("must be the consumer if it is the kernel's first role, and else a producer");
    if (role.getFirst() < nextThread)
      return role.emitOpError() << "must start after the previous role, from thread " << nextThread << " on";
    nextThread = role.getFirst() + role.getThreads();
  }
  return success();
}

/// The nearest op that takes or passes a turn, among those that `step` leads to from `op`.
Operation *nearestTurn(Operation *op, function_ref<Operation *(Operation *)> step) {
  op = step(op);
  while (op && !isa<TakeTurnOp, PassTurnOp>(op))
    op = step(op);
  return op;
}

} // namespace

LogicalResult verifyRoles(KernelOp kernel) {
  if (failed(verifyOutline(kernel)))
    return failure();
  llvm::MapVector<Operation *, RingUses> rings;
  const WalkResult walked = kernel.walk([&](Operation *op) -> WalkResult {
    if (auto fill = dyn_cast<FillOp>(op))
      rings[fill.getRing().getDefiningOp()].fills.push_back(fill);
    else if (auto acquire = dyn_cast<AcquireOp>(op); acquire && isInIssuer(op))
      rings[acquire.getRing().getDefiningOp()].byIssuer.push_back(acquire);
    else if (acquire)
      rings[acquire.getRing().getDefiningOp()].byConsumer.push_back(acquire);
    else if (isa<FetchOp>(op))
      return op->emitOpError("must be split into a fill and an acquire in a kernel that has roles");
    else if (isa<StoreOp, AtomicOp, ClusterSumOp, DotOp, ReadOp>(op) && isInProducer(op))
      return op->emitOpError("cannot stand in a producer, which runs ahead of the kernel");
    else if (isa<StoreOp, AtomicOp, ClusterSumOp, ReadOp, StageOp, CollectOp>(op) && isInIssuer(op))
      return op->emitOpError("cannot stand in the issuer, which runs ahead of the kernel");
    else if (isa<CommitOp>(op) && !isInIssuer(op))
      return op->emitOpError("must stand in the issuer");
    return WalkResult::advance();
  });
  return success(!walked.wasInterrupted() && llvm::all_of(rings, [](const auto &ring) {
    return succeeded(verifyRing(ring.first, ring.second));
  }));
}

LogicalResult RoleOp::verify() {
  auto kernel = (*this)->getParentOfType<KernelOp>();
  const int64_t threads = getThreadsAttr().getInt(), first = getFirstAttr().getInt();
  const int64_t team = static_cast<int64_t>(kernel.getWarpgroups()) * kWarpgroup;
  if (isConsumer()) {
    if (threads != team)
      return emitOpError() << "is the consumer, so it needs the " << team << " threads of a team, but has "
                           << threads;
    return success();
  }
  if (threads < kWarp || !std::has_single_bit(getThreads()) || first % kWarp != 0)
    return emitOpError() << "needs whole warps, a power of two of them, but has " << threads
                         << " threads from " << first;
  const int64_t consumers = team * static_cast<int64_t>(kernel.getTeams());
  if (first < consumers || threads > consumers + kWarpgroup - first)
    return emitOpError() << "is a producer, so it must lie within threads " << consumers << " to "
                         << consumers + kWarpgroup - 1 << ", but has " << threads << " from " << first;
  return success();
}

LogicalResult FillOp::verify() {
  if (getWindows().empty() || llvm::any_of(getWindows(), [](Value part) { return shapeOf(part).empty(); }))
    return emitOpError("needs at least one window, and at least one axis in each");
  return success();
}

LogicalResult AcquireOp::verify() {
  // Until `place-waits` has run, nothing releases it.
  if (getSlot().hasNUsesOrMore(2))
    return emitOpError("gives a slot that may be released only once");
  return success();
}

LogicalResult TakeTurnOp::verify() {
  if ((*this)->getParentOfType<KernelOp>().getTeams() == 1)
    return emitOpError("needs a kernel with several teams");
  if (!isa_and_present<PassTurnOp>(nearestTurn(*this, [](Operation *op) { return op->getNextNode(); })))
    return emitOpError("needs a pass_turn after it in its block, before any other turn");
  return success();
}

LogicalResult PassTurnOp::verify() {
  if (!isa_and_present<TakeTurnOp>(nearestTurn(*this, [](Operation *op) { return op->getPrevNode(); })))
    return emitOpError("needs a take_turn before it in its block, after any other turn");
  return success();
}

} // namespace moejit::tile
