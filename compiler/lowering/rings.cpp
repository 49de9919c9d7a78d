// Each slot has two barriers. "Full" completes when the copies have landed, "empty" when every consuming warp
// has let go. Each role counts slots and phases for itself and never resets them.

#include "compiler/analysis.h"
#include "compiler/lowering/copy/strategy.h"
#include "compiler/lowering/lowering.h"
#include "compiler/lowering/mma/strategy.h"
#include "compiler/lowering/tensor_instructions.h"
#include "compiler/tensor_memory.h"
#include "dialect/dependence.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

/// Whether "full" barriers count bytes. Then all do, even those of a ring that only threads fill.
bool countsBytes(const Target &target) {
  return llvm::any_of(fetchStrategies(target),
                      [](const FetchStrategy *way) { return way->completion() == Completion::ByteCount; });
}

/// One elected thread announces the bytes to count. Where threads copy, each of them arrives too, at every
/// fill, since a barrier's count is fixed.
int64_t fillArrivals(RingOp ring) {
  Operation *fill = *llvm::find_if(ring->getUsers(), llvm::IsaPred<FillOp>);
  return (countsBytes(targetOf(ring)) ? 1 : 0) +
         (isGathered(ring) ? fill->getParentOfType<RoleOp>().getThreadsAttr().getInt() : 0);
}

/// A multicast writes to the same slot of every block, so that slot is free only once all have let go.
int64_t blocksSharing(RingOp ring) {
  return ring.getMulticast() ? static_cast<int64_t>(ring->getParentOfType<KernelOp>().getCluster()) : 1;
}

auto acquiresOf(RingOp ring) {
  return llvm::map_range(llvm::make_filter_range(ring->getUsers(), llvm::IsaPred<AcquireOp>),
                         llvm::CastTo<AcquireOp>);
}

/// Products into tensor memory outlast the role's use of a slot. So a role that starts any from a ring's
/// slots also releases each slot by a commit, which arrives once they have ended.
bool releasesByCommit(RingOp ring, bool inIssuer) {
  auto isProduct = [](Operation *reader) {
    return isa<DotOp>(reader) && inTensorMemory(reader->getResult(0));
  };
  return llvm::any_of(acquiresOf(ring), [&](AcquireOp acquire) {
    return isInIssuer(acquire) == inIssuer &&
           llvm::any_of(acquire.getTiles(), [&](Value tile) { return anyReader(tile, isProduct); });
  });
}

int64_t commitsPerSlot(RingOp ring) {
  return llvm::count_if(std::array{false, true},
                        [&](bool inIssuer) { return releasesByCommit(ring, inIssuer); });
}

/// Each consuming warp arrives, if the consumers take the ring's slots at all.
int64_t releaseArrivals(RingOp ring) {
  const auto warps =
      static_cast<int64_t>(ring->getParentOfType<KernelOp>().getWarpgroups()) * kWarpgroup / kWarp;
  return ((llvm::any_of(acquiresOf(ring), isInConsumer) ? warps : 0) + commitsPerSlot(ring)) *
         blocksSharing(ring);
}

/// Null for the slot before a loop's first, if no fetch follows it.
AcquireOp acquireOf(Value slot) {
  for (const Value alias : aliasesOf(slot))
    if (auto acquire = alias.getDefiningOp<AcquireOp>())
      return acquire;
  return slot.getDefiningOp<AcquireOp>();
}

bool isReadByThreads(Value tile) {
  return anyReader(tile, [](Operation *reader) {
    return !isa<DotOp>(reader) || !mmaStrategyOf(reader).readsThroughAsyncProxy();
  });
}

/// Whether some fetch puts a tile that threads read between these bytes of a slot.
bool threadsRead(RingOp ring, int64_t begin, int64_t end) {
  for (AcquireOp acquire : acquiresOf(ring)) {
    const ValueRange tiles = acquire.getTiles();
    for (auto [tile, offset] : llvm::zip(tiles, slotOffsets(tiles.getTypes())))
      if (offset < end && begin < offset + SharedFormat(tile.getType()).bytes() && isReadByThreads(tile))
        return true;
  }
  return false;
}

/// One window of a fill.
struct Copy {
  WindowOp window;
  const FetchStrategy *way;
  int64_t offset; ///< In the slot.
};

SmallVector<Copy> copiesOf(FillOp fill, Completion completion) {
  SmallVector<Copy> copies;
  for (auto [window, offset] : llvm::zip(fill.getWindows(), slotOffsets(fill.getWindows().getTypes())))
    if (const FetchStrategy *way = fetchStrategyOf(window); way->completion() == completion)
      copies.push_back({window.getDefiningOp<WindowOp>(), way, offset});
  return copies;
}

} // namespace

void initBarriers(Instructions &emit, KernelState &state) {
  KernelOp kernel = state.kernel;
  const int64_t warps = static_cast<int64_t>(kernel.getWarpgroups()) * kWarpgroup / kWarp;
  for (RingOp ring : kernel.getOps<RingOp>()) {
    const int64_t slots = ring.getSlotsAttr().getInt();
    for (int64_t i = 0; i < 2 * slots; ++i)
      emit.initBarrier(state.address(ring, kBarriersAttr) + (i * kBarrierBytes),
                       i < slots ? fillArrivals(ring) : releaseArrivals(ring));
  }
  const Offset control = state.address(kernel, kBarriersAttr);
  if (kernel.getCluster() > 1) {
    emit.initBarrier(control + Control::kClusterReady, state.signature.cluster);
    emit.initBarrier(control + Control::kClusterDone, 1);
  }
  if (const auto teams = static_cast<int64_t>(kernel.getTeams()); teams > 1) {
    for (int64_t team = 0; team < teams; ++team)
      emit.initBarrier(control + Control::kTurns + (team * kBarrierBytes), warps);
    for (int64_t byte = Control::kRingPositions; byte < Control::kBytes; byte += 4)
      emit.storeShared(control + byte, emit.i32(0));
  }
  initTicketQueue(emit, state);
  initProductBarriers(emit, state);
  emit.publishBarriers();
}

RoleLowering::Cursor RoleLowering::advance(const Cursor &cursor, int64_t slots) {
  const Value index = emit.get(cursor.slot), phase = emit.get(cursor.phase),
              wraps = emit.equals(index, slots - 1);
  emit.set(cursor.slot, emit.select(wraps, emit.i32(0), emit.add(index, 1)));
  emit.set(cursor.phase, emit.select(wraps, emit.bitXor(phase, emit.i32(1)), phase));
  return {index, phase};
}

RoleLowering::Slot RoleLowering::nextSlot(Value ringValue) {
  auto ring = ringValue.getDefiningOp<RingOp>();
  const int64_t slots = ring.getSlotsAttr().getInt();
  const auto [index, phase] = advance(cursors[ringValue], slots);
  auto at = [&](StringRef attribute, int64_t stride) {
    const Offset first = state.address(ring, attribute);
    return Offset{emit.add(first.base, emit.mul(index, stride)), first.constant};
  };
  const Offset full = at(kBarriersAttr, kBarrierBytes);
  return {at(kOffsetAttr, static_cast<int64_t>(ring.getSlotBytes())), full, full + (slots * kBarrierBytes),
          phase};
}

// On a fresh barrier the phase before the first counts as complete, so the first round does not wait. Only a
// warp that arrives may wait: nothing keeps another from falling two phases behind, and then it would wait
// forever.
void RoleLowering::awaitFreeSlot(RingOp ring, const Slot &slot) {
  emit.when(isGathered(ring) || threads == kWarp ? Value() : emit.equals(warp, 0),
            [&] { emit.wait(slot.empty, emit.bitXor(slot.phase, emit.i32(1)), state.watchdog); });
}

// A commit that arrived after the block's exit would write to the shared memory of the next block.
void RoleLowering::awaitLastCommits() {
  if (role.isConsumer() && ownProducts) {
    awaitOwnProducts(1);
    awaitOwnProducts(0);
  }
  auto isOwnFill = [&](Operation *user) { return isa<FillOp>(user) && role->isAncestor(user); };
  for (RingOp ring : state.kernel.getOps<RingOp>())
    if (commitsPerSlot(ring) > 0 && llvm::any_of(ring->getUsers(), isOwnFill))
      for (int64_t i = 0; i < ring.getSlotsAttr().getInt(); ++i)
        awaitFreeSlot(ring, nextSlot(ring));
}

void RoleLowering::lower(FillOp op) {
  const Slot slot = nextSlot(op.getRing());
  auto ring = op.getRing().getDefiningOp<RingOp>();
  auto start = [&](ArrayRef<Copy> copies) {
    for (const Copy &copy : copies)
      copy.way->fetch(*this, copy.window, slot.start + copy.offset, slot.full);
  };
  const SmallVector<Copy> counted = copiesOf(op, Completion::ByteCount);
  int64_t countedBytes = 0;
  bool overwritesReads = false;
  for (Copy copy : counted) {
    const int64_t bytes = SharedFormat(copy.window.getType()).bytes();
    countedBytes += bytes;
    overwritesReads |= threadsRead(ring, copy.offset, copy.offset + bytes);
  }

  awaitFreeSlot(ring, slot);
  if (countsBytes(emit.target))
    emit.inOneThread(warp, [&] {
      // A release does not wait for the warp's loads from the slot, and TMA can overtake them.
      if (overwritesReads)
        emit.fenceAsyncProxy();
      emit.arriveExpecting(slot.full, countedBytes);
      start(counted);
    });
  start(copiesOf(op, Completion::ThreadCopies));
  const SmallVector<Copy> stored = copiesOf(op, Completion::ThreadStores);
  start(stored); // Last, since they hold the producer up.
  if (isGathered(ring))
    emit.arriveAfterCopies(slot.full, /*andStores=*/!stored.empty());
}

void RoleLowering::lower(AcquireOp op) {
  const Slot slot = nextSlot(op.getRing());
  emit.wait(slot.full, slot.phase, state.watchdog);
  if (op.getFence())
    emit.fenceAsyncProxy();
  registers[op.getSlot()] = {emit.flatten(slot.empty)};
  for (auto [tile, offset] : llvm::zip(op.getTiles(), slotOffsets(op.getTiles().getTypes())))
    views.insert({tile, wholeView(slot.start + offset, tile.getType())});
}

void RoleLowering::lower(ReleaseOp op) {
  AcquireOp acquire = acquireOf(op.getSlot());
  const int64_t blocks = acquire ? blocksSharing(acquire.getRing().getDefiningOp<RingOp>()) : 1;
  if (acquire && releasesByCommit(acquire.getRing().getDefiningOp<RingOp>(), role.getIssuer()))
    emit.inOneThread(warp, [&] { commitProducts(emit, {scalar(op.getSlot())}, blocks); });
  if (role.getIssuer())
    return;
  // The fence of a fill does not reach the loads of another block.
  if (blocks > 1 && llvm::any_of(acquire.getTiles(), isReadByThreads))
    emit.fenceAsyncProxy();
  emit.syncWarp(); // One lane speaks for the reads of all.
  const Value empty = scalar(op.getSlot()), lane = emit.rem(thread, kWarp);
  const Value held = op.getSlot().getDefiningOp<AcquireOp>() ? Value() : emit.below(emit.i32(0), empty);
  if (blocks > 1)
    emit.signalPeer({empty}, emit.rem(lane, blocks), emit.both(held, emit.below(lane, emit.i32(blocks))));
  else
    emit.arrive({empty}, emit.both(held, emit.equals(lane, 0)));
}

// A wait tells only two phases apart, so a team may look at its slots only once the team before it has seen
// all of its own filled.
void RoleLowering::lower(TakeTurnOp /*op*/) {
  const Offset control = state.address(state.kernel, kBarriersAttr);
  const Value phase = emit.get(turnPhase), flipped = emit.bitXor(phase, emit.i32(1));
  emit.set(turnPhase, flipped);
  const Offset turn{emit.add(control.base, emit.mul(team, kBarrierBytes)),
                    control.constant + Control::kTurns};
  emit.wait(turn, emit.select(emit.equals(team, 0), flipped, phase), state.watchdog);
  Offset saved = control + Control::kRingPositions;
  for (const Cursor &cursor : llvm::make_second_range(cursors))
    for (const Value variable : {cursor.slot, cursor.phase})
      emit.set(variable,
               emit.uniform(emit.loadShared(std::exchange(saved, saved + 4), emit.getI32Type(), 1)[0]));
}

void RoleLowering::lower(PassTurnOp /*op*/) {
  const Offset control = state.address(state.kernel, kBarriersAttr);
  syncRole(); // Every warp has read the positions that are about to change.
  emit.when(emit.equals(thread, 0), [&] {
    Offset saved = control + Control::kRingPositions;
    for (const Cursor &cursor : llvm::make_second_range(cursors))
      for (const Value variable : {cursor.slot, cursor.phase})
        emit.storeShared(std::exchange(saved, saved + 4), emit.get(variable));
  });
  const Value next = emit.rem(emit.add(team, 1), static_cast<int64_t>(state.kernel.getTeams()));
  emit.arrive({emit.add(control.base, emit.mul(next, kBarrierBytes)), control.constant + Control::kTurns},
              emit.equals(emit.rem(thread, kWarp), 0));
}

} // namespace moejit::compiler
