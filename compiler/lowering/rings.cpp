// Each slot has two barriers. "Full" completes when the copies have landed, "empty" when every consuming warp
// has let go. Each role counts slots and phases for itself and never resets them.

#include "compiler/analysis.h"
#include "compiler/lowering/lowering.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kBarrierBytes = 8;

/// One elected thread announces the copy engine's bytes. Where threads copy, each of them arrives too, at
/// every fill, since a barrier's count is fixed.
int64_t fillArrivals(RingOp ring) {
  Operation *fill = *llvm::find_if(ring->getUsers(), llvm::IsaPred<FillOp>);
  return (targetOf(ring).copyEngine ? 1 : 0) +
         (isGathered(ring) ? fill->getParentOfType<RoleOp>().getThreadsAttr().getInt() : 0);
}

bool isReadByThreads(Value tile) {
  return anyReader(tile, [](Operation *reader) { return !isa<DotOp>(reader) || !targetOf(reader).wgmma; });
}

/// Whether some fetch puts a tile that threads read between these bytes of a slot.
bool threadsRead(RingOp ring, int64_t begin, int64_t end) {
  for (auto acquire : llvm::make_filter_range(ring->getUsers(), llvm::IsaPred<AcquireOp>)) {
    const ValueRange tiles = cast<AcquireOp>(acquire).getTiles();
    for (auto [tile, offset] : llvm::zip(tiles, slotOffsets(tiles.getTypes())))
      if (offset < end && begin < offset + SharedFormat(tile.getType()).bytes() && isReadByThreads(tile))
        return true;
  }
  return false;
}

} // namespace

void initBarriers(Instructions &emit, KernelState &state) {
  KernelOp kernel = state.kernel;
  const int64_t warps = static_cast<int64_t>(kernel.getWarpgroups()) * kWarpgroup / kWarp;
  for (RingOp ring : kernel.getOps<RingOp>()) {
    const int64_t slots = ring.getSlotsAttr().getInt();
    for (int64_t i = 0; i < 2 * slots; ++i)
      emit.initBarrier(state.address(ring, kBarriersAttr) + (i * kBarrierBytes),
                       i < slots ? fillArrivals(ring) : warps);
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
  emit.publishBarriers();
}

Signature::TensorMap tensorMapOf(WindowOp window) {
  const SharedFormat format(window.getType());
  Signature::TensorMap map{
      static_cast<int>(argumentOf(window).getArgNumber()), {}, format.swizzled ? format.slabWidth : 0};
  for (const int64_t span : window.getSpans())
    map.box.push_back(std::max<int64_t>(span, 1));
  map.box.back() = format.slabWidth / elementBytes(window.getType());
  return map;
}

RoleLowering::Slot RoleLowering::nextSlot(Value ringValue) {
  auto ring = ringValue.getDefiningOp<RingOp>();
  const int64_t slots = ring.getSlotsAttr().getInt();
  const Cursor cursor = cursors[ringValue];
  const Value index = emit.get(cursor.slot), phase = emit.get(cursor.phase),
              wraps = emit.equals(index, slots - 1);
  emit.set(cursor.slot, emit.select(wraps, emit.i32(0), emit.add(index, 1)));
  emit.set(cursor.phase, emit.select(wraps, emit.bitXor(phase, emit.i32(1)), phase));

  auto at = [&](StringRef attribute, int64_t stride) {
    const Offset first = state.address(ring, attribute);
    return Offset{emit.add(first.base, emit.mul(index, stride)), first.constant};
  };
  const Offset full = at(kBarriersAttr, kBarrierBytes);
  return {at(kOffsetAttr, static_cast<int64_t>(ring.getSlotBytes())), full, full + (slots * kBarrierBytes),
          phase};
}

void RoleLowering::copyBoxes(WindowOp window, Offset to, Offset barrier) {
  const Signature::TensorMap map = tensorMapOf(window);
  const auto &maps = state.signature.tensorMaps;
  state.signature.arguments[map.argument].alignment = kVectorBytes;
  const SharedFormat format(window.getType());
  Registers coordinates = gather(window.getIndices());
  std::ranges::reverse(coordinates);
  for (int64_t offset = 0; offset < format.bytes(); offset += format.slabBytes()) {
    emit.copyBox(to + offset, state.tensorMaps[llvm::find(maps, map) - maps.begin()], coordinates, barrier,
                 isEvictedFirst(window));
    coordinates[0] = emit.add(coordinates[0], map.box.back());
  }
}

void RoleLowering::copyByThreads(WindowOp window, Offset to) {
  const Layout layout = copyLayout(window, threads);
  const int64_t bytes = elementBytes(window.getType());
  const SmallVector<Shape> positions = layout.registerPositions();
  emit.when(isFirstCopy(layout), [&] {
    const View own = threadView(wholeView(to, window.getType()), layout, bytes);
    SmallVector<std::pair<Offset, Registers>> loaded;
    visitGlobal(window, layout, nullptr, [&](int64_t i, int64_t count, Value pointer, Value valid) {
      const Offset address = addressOf(own, positions[i], bytes);
      if (isTooNarrow(window))
        loaded.emplace_back(
            address, emit.loadGlobal(pointer, emit.registerType(window.getType()), count, valid, false));
      else
        emit.copyAsync(address, pointer, count * bytes, valid);
    });
    // All loads are in flight before the first store waits for one.
    for (const auto &[address, elements] : loaded)
      emit.storeShared(address, elements);
  });
}

void RoleLowering::lower(FillOp op) {
  const Slot slot = nextSlot(op.getRing());
  const SmallVector<int64_t> offsets = slotOffsets(op.getWindows().getTypes());
  const auto windows =
      llvm::map_to_vector(op.getWindows(), [](Value value) { return value.getDefiningOp<WindowOp>(); });
  auto ring = op.getRing().getDefiningOp<RingOp>();
  int64_t boxBytes = 0;
  bool overwritesReads = false;
  for (auto [value, offset] : llvm::zip(windows, offsets))
    if (WindowOp window = value; window.getTma()) {
      const int64_t bytes = SharedFormat(window.getType()).bytes();
      boxBytes += bytes;
      overwritesReads |= threadsRead(ring, offset, offset + bytes);
    }

  // On a fresh barrier the phase before the first counts as complete, so the first round does not wait. Only
  // a warp that arrives may wait: nothing keeps another from falling two phases behind, and then it would
  // wait forever.
  const bool gathered = isGathered(ring);
  emit.when(gathered || threads == kWarp ? Value() : emit.equals(warp, 0),
            [&] { emit.wait(slot.empty, emit.bitXor(slot.phase, emit.i32(1)), state.watchdog); });
  if (emit.target.copyEngine)
    emit.when(emit.equals(warp, 0), [&] {
      emit.when(emit.elect(), [&] {
        // A release does not wait for the warp's loads from the slot, and the copy engine can overtake them.
        if (overwritesReads)
          emit.fenceAsyncProxy();
        emit.arriveExpecting(slot.full, boxBytes);
        for (auto [value, offset] : llvm::zip(windows, offsets))
          if (WindowOp window = value; window.getTma())
            copyBoxes(window, slot.start + offset, slot.full);
      });
    });
  for (const bool narrow : {false, true}) // The narrow ones hold the producer up.
    for (auto [value, offset] : llvm::zip(windows, offsets))
      if (WindowOp window = value; !window.getTma() && isTooNarrow(window) == narrow)
        copyByThreads(window, slot.start + offset);
  if (gathered)
    emit.arriveAfterCopies(slot.full, /*andStores=*/llvm::any_of(windows, isTooNarrow));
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
  emit.syncWarp(); // One lane speaks for the reads of all.
  const Value empty = scalar(op.getSlot());
  const Value held = op.getSlot().getDefiningOp<AcquireOp>() ? Value() : emit.below(emit.i32(0), empty);
  emit.arrive({empty}, emit.both(held, emit.equals(emit.rem(thread, kWarp), 0)));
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
