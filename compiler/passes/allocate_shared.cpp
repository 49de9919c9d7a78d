// Shared memory holds, in order: each role's buffers, the slots of the rings, and the barriers.

#include "compiler/analysis.h"
#include "compiler/lowering/copy/strategy.h"
#include "compiler/lowering/team_barriers.h"
#include "compiler/passes/passes.h"
#include "compiler/shared_format.h"
#include "compiler/tensor_memory.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_ALLOCATESHARED
#include "compiler/passes.h.inc"

namespace {

/// What "as many as fit" stops at. More only lengthens the set-up.
constexpr int64_t kAmpleSlots = 16;

void setBytes(Operation *op, StringRef name, int64_t bytes) {
  op->setAttr(name, Builder(op).getI64IntegerAttr(bytes));
}

int64_t bufferBytes(Operation *op) {
  if (auto stage = dyn_cast<StageOp>(op))
    return SharedFormat(stage.getType()).bytes();
  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    const uint64_t warpBits = layoutOf(reduce.getSource()).threadBits(reduce.getAxis()) / kWarp;
    return warpBits == 0 ? 0 : 4 * product(shapeOf(reduce)) << std::popcount(warpBits);
  }
  if (auto sum = dyn_cast<CumSumOp>(op); sum && hasTeamBarrier(op))
    return 4 * layoutOf(sum).registerCount() / layoutOf(sum).run(sum.getAxis()) *
           static_cast<int64_t>(op->getParentOfType<RoleOp>().getThreads());
  if (auto sum = dyn_cast<ClusterSumOp>(op))
    return 4 * layoutOf(sum).registerCount() *
           static_cast<int64_t>(op->getParentOfType<RoleOp>().getThreads() *
                                op->getParentOfType<KernelOp>().getCluster());
  return isa<AtomicOp>(op) ? 4 : 0;
}

/// A store may read its buffer in the background, so only other stores share that. Gives the bytes taken.
int64_t placeStoreBuffers(RoleOp role, int64_t base) {
  int64_t largest = 0;
  role.walk([&](StoreOp store) {
    if (const int64_t bytes = storeStrategyOf(store).bufferBytes(store); bytes > 0) {
      setBytes(store, kOffsetAttr, base);
      largest = std::max(largest, alignUp(bytes, kSlotAlignment));
    }
  });
  if (largest > 0)
    setBytes(role, kStoreStrideAttr, largest);
  return kStoreBuffers * largest;
}

/// First fit among the buffers that are live. Reuse is safe, as every writer starts with a barrier.
int64_t placeBuffers(RoleOp role, int64_t base) {
  struct Buffer {
    int64_t start, end;
    Operation *last;
  };
  SmallVector<Buffer> live;
  int64_t top = base;
  role.getBody()->walk([&](Operation *op) {
    if (const int64_t bytes = bufferBytes(op); bytes > 0) {
      const int64_t alignment =
          isa<StageOp>(op) ? SharedFormat(op->getResult(0).getType()).alignment() : kVectorBytes;
      int64_t start = base;
      auto *next = live.begin();
      for (; next != live.end() && start + bytes > next->start; ++next)
        start = alignUp(next->end, alignment);
      live.insert(next, {start, start + bytes, isa<StageOp>(op) ? lastUse(op->getResult(0)) : op});
      setBytes(op, kOffsetAttr, start);
      top = std::max(top, start + bytes);
    }
    llvm::erase_if(live, [&](const Buffer &buffer) { return buffer.last == op; });
  });
  return alignUp(top - base, kSlotAlignment);
}

/// How many slots a ring needs so that the consumers never wait for one that they hold.
FailureOr<int64_t> slotsHeld(RingOp ring) {
  int64_t most = 1;
  for (Operation *user : ring->getUsers()) {
    auto held = dyn_cast<AcquireOp>(user);
    int64_t count = 0;
    for (Operation *op = held; op && !llvm::is_contained(op->getOperands(), held.getSlot());
         op = op->getNextNode()) {
      const WalkResult result = op->walk([&](AcquireOp other) {
        auto loop = other->getParentOfType<scf::ForOp>();
        if (other.getRing() != ring)
          return WalkResult::advance();
        ++count;
        return loop && op->isAncestor(loop) ? WalkResult::interrupt() : WalkResult::advance();
      });
      if (result.wasInterrupted())
        return held.emitError(
            "this fetch is still in use while a loop fetches from the same ring, which would "
            "wait for it forever; give it a ring of its own");
    }
    // A slot that passes on to the next step is held while that step acquires its own.
    const bool passesOn = held && llvm::any_of(held.getSlot().getUsers(), llvm::IsaPred<scf::YieldOp>);
    most = std::max(most, count + (passesOn ? 1 : 0));
  }
  return most;
}

struct RingSize {
  RingOp ring;
  int64_t slots, slotBytes = 0;
  bool grows;

  int64_t bytesPerSlot() const { return slotBytes + kBarrierBytesPerSlot; }
};

FailureOr<RingSize> smallestSize(RingOp ring) {
  const FailureOr<int64_t> held = slotsHeld(ring);
  if (failed(held))
    return failure();
  const auto asked = static_cast<int64_t>(ring.getSlots());
  if (asked > 0 && asked < *held)
    return ring.emitOpError() << "has " << asked << " slots, but " << *held
                              << " of its fetches are in use at once";
  RingSize size{.ring = ring, .slots = std::max(asked, *held), .grows = asked == 0};
  for (Operation *user : ring->getUsers())
    if (auto acquire = dyn_cast<AcquireOp>(user))
      size.slotBytes = std::max(size.slotBytes,
                                alignUp(slotOffsets(acquire.getTiles().getTypes()).back(), kSlotAlignment));
  return size;
}

struct AllocateShared final : impl::AllocateSharedBase<AllocateShared> {
  LogicalResult runOnKernel(KernelOp kernel) override;
};

LogicalResult AllocateShared::runOnKernel(KernelOp kernel) {
  int64_t next = 0;
  for (RoleOp role : kernel.getOps<RoleOp>()) {
    int64_t bytes = placeBuffers(role, next);
    bytes += placeStoreBuffers(role, next + bytes);
    setBytes(role, kTeamStrideAttr, bytes);
    next += bytes * static_cast<int64_t>(role.isConsumer() ? kernel.getTeams() : 1);
  }

  SmallVector<RingSize> rings;
  int64_t total = next + controlBytes(kernel) + (holds<TicketsOp>(kernel) ? TicketQueue::kBytes : 0);
  for (const RingOp ring : kernel.getOps<RingOp>()) {
    const FailureOr<RingSize> size = smallestSize(ring);
    if (failed(size))
      return failure();
    rings.push_back(*size);
    total += size->slots * size->bytesPerSlot();
  }
  const int64_t limit = targetOf(kernel).sharedBytesPerBlock(static_cast<int64_t>(kernel.getBlocksPerSm()));
  if (total > limit)
    return kernel.emitError() << "with " << kernel.getBlocksPerSm() << " per SM a block has " << limit
                              << " bytes of shared memory, but this needs " << total
                              << "; use smaller tiles, fewer slots or fewer blocks per SM";
  for (int64_t round = 1; round < kAmpleSlots; ++round)
    for (RingSize &size : rings)
      if (size.grows && size.slots == round && total + size.bytesPerSlot() <= limit) {
        ++size.slots;
        total += size.bytesPerSlot();
      }

  for (RingSize &size : rings) {
    size.ring.setSlots(size.slots);
    size.ring.setSlotBytes(size.slotBytes);
    setBytes(size.ring, kOffsetAttr, std::exchange(next, next + (size.slots * size.slotBytes)));
  }
  for (const RingSize &size : rings)
    setBytes(size.ring, kBarriersAttr, std::exchange(next, next + (size.slots * kBarrierBytesPerSlot)));
  setBytes(kernel, kBarriersAttr, next);
  // A block that takes as large a share of shared memory as of tensor memory never waits for its columns.
  // Otherwise two clusters could each hold those that the other waits for.
  if (const std::optional<TensorMemoryMap> map = TensorMemoryMap::of(kernel))
    total = std::max(total, targetOf(kernel).sharedBytesPerBlock(kTensorColumns / map->columns));
  kernel.setSharedBytes(total);
  return success();
}

} // namespace
} // namespace moejit::compiler
