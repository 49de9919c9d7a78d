// The `tcgen05` instructions of one block, other than its products.

#include "tests/simulator/tcgen05.h"

namespace moejit::simulator {
namespace {

using Kind = TensorQueue::Kind;

Step allocation(Statement &s) {
  s.require({"cta_group::1", "sync", "aligned", "shared::cta", "b32"});
  return {[result = s.address(0), columns = s[1]](Warp &warp, Mask mask) {
    const auto first = static_cast<std::uint32_t>(warp.block->tensor.allocate(warp.uniform(columns, 32)));
    const Warp::SharedAddress to = warp.shared(warp.uniform(result.base, 32) + result.offset);
    std::memcpy(to.memory.at(to.offset, 4, 4), &first, 4);
    warp.note(to, 4, Use::Write);
    warp.synchronize(mask);
  }};
}

Step deallocation(Statement &s) {
  s.require({"cta_group::1", "sync", "aligned", "b32"});
  return {[first = s[0], columns = s[1]](Warp &warp, Mask) {
    const Thread view = queueOf(warp, 0).view(warp.threads[0]);
    warp.block->tensor.release(Cell::at(warp.uniform(first, 32)), warp.uniform(columns, 32),
                               {Use::Write, view, view.now, warp.currentLine});
  }};
}

/// How a warp's registers lie in tensor memory, as `ld` and `st` move them.
class Fragment {
public:
  explicit Fragment(Statement &s) {
    const auto named = s.takeOneOf({"32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"});
    const auto doublings = s.takeOneOf({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"});
    if (!named || !doublings)
      fail("the shape or its count is missing");
    shape = static_cast<Shape>(*named);
    repeats = Word{1} << *doublings;
  }

  bool hasTwoHalves() const { return shape == Shape::Of16x32bx2; }
  size_t registerCount() const {
    return repeats * (shape == Shape::Of16x256b ? 4 : shape == Shape::Of16x128b ? 2 : 1);
  }
  Word lanes() const { return shape == Shape::Of32x32b ? kLanes : TensorMemory::kLaneGroup; }
  /// Of each half, if there are two.
  Word columns() const { return registerCount() * (shape == Shape::Of32x32b || hasTwoHalves() ? 1 : 2); }

  Cell cellOf(Cell first, Word thread, Word i) const {
    const Word group = thread / 4, place = thread % 4;
    switch (shape) {
    case Shape::Of32x32b:
      return first.plus(thread, i);
    case Shape::Of16x32bx2:
      return first.plus(thread % 16, i + (thread / 16 * secondHalf));
    case Shape::Of16x64b:
      return first.plus(group + (thread % 2 * 8), (2 * i) + (place / 2));
    case Shape::Of16x128b:
      return first.plus(group + (i % 2 * 8), (i / 2 * 4) + place);
    case Shape::Of16x256b:
      break;
    }
    return first.plus(group + (i / 2 % 2 * 8), (i / 4 * 8) + (2 * place) + (i % 2));
  }

  Word secondHalf = 0; ///< In columns from the first.

private:
  enum class Shape : std::uint8_t { Of32x32b, Of16x32bx2, Of16x64b, Of16x128b, Of16x256b };

  Shape shape;
  Word repeats;
};

/// The first lane stands for its warp.
void noteMove(Warp &warp, const Fragment &fragment, Cell first, Kind kind) {
  const Word quarter = warp.index % 4;
  if (first.lane / kLanes != quarter || (first.lane + fragment.lanes() - 1) / kLanes != quarter)
    fail("warp {} reaches only the lanes of quarter {}, but names {} from lane {}", warp.index, quarter,
         fragment.lanes(), first.lane);
  TensorQueue &queue = queueOf(warp, 0);
  const Thread view = queue.view(warp.threads[0]);
  const Access access{kind == Kind::Load ? Use::Read : Use::Write, view, queue.start(*warp.cluster, kind),
                      warp.currentLine};
  for (Word lane = 0; lane < fragment.lanes(); lane += TensorMemory::kLaneGroup) {
    warp.block->tensor.note(first.plus(lane, 0), fragment.columns(), access);
    if (fragment.secondHalf != 0)
      warp.block->tensor.note(first.plus(lane, fragment.secondHalf), fragment.columns(), access);
  }
}

/// The words move at once. But until a wait, no other access comes after this one.
Step loadOrStore(Statement &s, Kind kind) {
  s.require({"sync", "aligned", "b32"});
  Fragment fragment(s);
  const bool loads = kind == Kind::Load;
  if (fragment.hasTwoHalves())
    fragment.secondHalf = s.constant(loads ? 2 : 1);
  return {[=, address = s.address(loads ? 1 : 0),
           registers = s.list(loads ? 0 : s.operandCount() - 1, fragment.registerCount())](Warp &warp, Mask) {
    const Cell first = Cell::at(warp.uniform(address.base, 32) + address.offset);
    noteMove(warp, fragment, first, kind);
    for (size_t i = 0; i < registers.size(); ++i)
      for (size_t thread = 0; thread < kLanes; ++thread) {
        std::uint32_t &cell = warp.block->tensor[fragment.cellOf(first, thread, i)];
        if (loads)
          warp[registers[i]][thread] = cell;
        else
          cell = warp[registers[i]][thread];
      }
  }};
}

Step wait(Statement &s, Kind kind) {
  s.require({"sync", "aligned"});
  return perLane([=](Warp &warp, int lane) {
    warp.tensorQueues[lane].noteWait(warp.tensorQueues[0].lastOf(kind));
    if (!warp.cluster->launch.checksTensorFences)
      warp.tensorQueues[lane].fenceBeforeSync(warp.threads[lane]);
  });
}

/// Copies 32 lines of 16 bytes to each quarter.
Step copyToAllQuarters(Statement &s) {
  s.require({"cta_group::1", "32x128b", "warpx4"});
  constexpr Word kColumns = kChunkBytes / 4;
  return byOneThread([to = s.address(0), from = s[1]](Warp &warp, int lane) {
    TensorQueue &queue = queueOf(warp, lane);
    const Thread view = queue.view(warp.threads[lane]);
    const Event end = queue.start(*warp.cluster, Kind::Copy);
    const Cell first = Cell::at(to.of(warp, lane));
    const Lines lines = Descriptor::ofTcgen05(warp[from][lane])
                            .readByDepth(operandReader(warp, view, end), 0, kLanes, kChunkBytes);
    TensorMemory &memory = warp.block->tensor;
    for (Word group = 0; group < TensorMemory::kLaneCount; group += TensorMemory::kLaneGroup)
      memory.note(first.plus(group, 0), kColumns, {Use::Write, view, end, warp.currentLine});
    queue.defer([=, &memory] {
      for (Word row = 0; row < TensorMemory::kLaneCount; ++row)
        std::memcpy(&memory[first.plus(row, 0)], lines[row % kLanes].data(), kChunkBytes);
    });
  });
}

Step commit(Statement &s) {
  s.require({"cta_group::1", "mbarrier::arrive::one", "shared::cluster", "b64"});
  const auto receivers = s.take("multicast::cluster") ? std::optional(s[1]) : std::nullopt;
  return byOneThread([=, address = s.address(0)](Warp &warp, int lane) {
    TensorQueue &queue = warp.tensorQueues[lane];
    queue.fenceBeforeSync(warp.threads[lane]);
    Clock over;
    warp.threads[lane].release(over);
    over.advance(queue.lastOf(Kind::Product));
    over.advance(queue.lastOf(Kind::Copy));
    for (const Word target : warp.multicast(address.of(warp, lane), receivers)) {
      Barrier &barrier = warp.shared(target, /*acrossCluster=*/true).barrier();
      barrier.arriveLater([=, &barrier, &queue, count = queue.issued()] {
        queue.finishFirst(count);
        barrier.arrived.join(over);
      });
    }
  });
}

Step byWholeWarp(Statement &s) {
  if (s.take("alloc"))
    return allocation(s);
  if (s.take("dealloc"))
    return deallocation(s);
  if (const auto stores = s.takeOneOf({"ld", "st"}))
    return loadOrStore(s, *stores == 1 ? Kind::Store : Kind::Load);
  if (const auto stores = s.takeOneOf({"wait::ld", "wait::st"}))
    return wait(s, *stores == 1 ? Kind::Store : Kind::Load);
  s.require({"relinquish_alloc_permit", "cta_group::1", "sync", "aligned"});
  return {[](Warp &warp, Mask) { warp.block->tensor.relinquishPermit(); }};
}

} // namespace

TensorQueue &queueOf(Warp &warp, int lane) {
  if (!warp.cluster->launch.checksTensorFences)
    warp.tensorQueues[lane].fenceAfterSync(warp.threads[lane]);
  return warp.tensorQueues[lane];
}

Descriptor::ReadChunk operandReader(Warp &warp, const Thread &view, Event end) {
  return [&warp, &view, end](Word address) {
    SharedMemory &memory = warp.block->shared;
    const std::byte *chunk = memory.chunkForProduct(address);
    memory.note(address, kChunkBytes, {Use::Read, view, end, warp.currentLine});
    return chunk;
  };
}

Step byOneThread(const std::function<void(Warp &, int lane)> &issue) {
  return {[=](Warp &warp, Mask mask) {
    if (!std::has_single_bit(mask))
      fail("lanes {:#x} each issue an instruction that is meant for one thread", mask);
    issue(warp, warp.currentLane);
  }};
}

Decoded decodeTcgen05(Statement &s) {
  if (s.opcode != "tcgen05")
    return std::nullopt;
  if (s.take("mma"))
    return decodeTensorProduct(s);
  if (s.take("cp"))
    return copyToAllQuarters(s);
  if (s.take("commit"))
    return commit(s);
  if (s.take("fence::before_thread_sync"))
    return perLane([](Warp &warp, int lane) { warp.tensorQueues[lane].fenceBeforeSync(warp.threads[lane]); });
  if (s.take("fence::after_thread_sync"))
    return perLane([](Warp &warp, int lane) { warp.tensorQueues[lane].fenceAfterSync(warp.threads[lane]); });
  Step step = byWholeWarp(s);
  step.members = s.allLanes;
  return step;
}

} // namespace moejit::simulator
