// `cp.async.bulk`. Like other asynchronous copies, each takes effect only when something waits for it.

#include "tests/simulator/statement.h"

namespace moejit::simulator {
namespace {

const TensorMap &tensorMapAt(const Warp &warp, Word address) {
  const std::vector<Launch::Parameter> &parameters = warp.cluster->launch.parameters;
  const Word index = (address - kParameterWindow) / kParameterPitch;
  checkAligned(address, kParameterPitch);
  if (index >= parameters.size() || !std::holds_alternative<TensorMap>(parameters[index]))
    fail("{:#x} is not the generic address of a tensor map", address);
  return std::get<TensorMap>(parameters[index]);
}

struct Box {
  const TensorMap &map;
  TensorMap::Coordinates corner;
};

/// `operand` is a tensor map, and then the coordinates.
Box boxAt(const Warp &warp, int lane, const std::vector<Register> &operand) {
  Box box{tensorMapAt(warp, warp[operand[0]][lane]), {}};
  if (box.map.rank != operand.size() - 1)
    fail("the tensor map has {} axes", box.map.rank);
  for (size_t axis = 0; axis < box.map.rank; ++axis)
    box.corner[axis] = static_cast<std::int32_t>(warp[operand[1 + axis]][lane]);
  if (box.corner[0] * box.map.elementBytes % 16 != 0)
    fail("misaligned box: its rows start at byte {}", box.corner[0] * box.map.elementBytes);
  return box;
}

size_t takeRank(Statement &s) { return 1 + s.takeOneOf({"1d", "2d", "3d", "4d", "5d"}).value_or(0); }

/// It changes nothing, but its box must be one that could be loaded.
Step prefetchBox(Statement &s) {
  s.require({"tensor", "L2"});
  return perLane([box = s.list(0, 1 + takeRank(s))](Warp &warp, int lane) { boxAt(warp, lane, box); });
}

void startLoad(Warp &warp, const Box &box, Warp::SharedAddress target, Barrier &barrier) {
  const TensorMap &map = box.map;
  target.memory.claim(target.offset, map.boxBytes(), 128);
  target.memory.expectReadsFenced(target.offset, map.boxBytes());
  warp.note(target, map.boxBytes(), Use::Write, barrier.endOfPhase());
  for (Word row = 0; row < map.boxRows(); ++row)
    if (const auto source = map.sourceOf(box.corner, row); !source.empty())
      warp.cluster->launch.global.note(reinterpret_cast<Word>(source.data()), source.size(),
                                       warp.access(Use::Read, barrier.endOfPhase()));
  barrier.defer([box, &barrier, target] {
    box.map.copyBox(box.corner, target.memory, target.offset);
    barrier.expectBytes(-static_cast<std::int64_t>(box.map.boxBytes()));
  });
}

Step loadBox(Statement &s, size_t rank) {
  s.ignore({"shared::cta"});
  const bool acrossCluster = s.take("shared::cluster");
  const auto receivers = s.take("multicast::cluster") ? std::optional(s[3]) : std::nullopt;
  if (s.take("L2::cache_hint"))
    s.list(receivers ? 4 : 3);
  return perLane(
      [=, to = s.address(0), from = s.list(1, 1 + rank), done = s.address(2)](Warp &warp, int lane) {
        const std::vector<Word> targets = warp.multicast(to.of(warp, lane), receivers),
                                barriers = warp.multicast(done.of(warp, lane), receivers);
        for (size_t i = 0; i < targets.size(); ++i)
          startLoad(warp, boxAt(warp, lane, from), warp.shared(targets[i], acrossCluster),
                    warp.shared(barriers[i], acrossCluster).barrier());
      });
}

/// Starts to copy up to one chunk from shared memory.
void startStore(Warp &warp, int lane, Word to, Warp::SharedAddress from, Word bytes) {
  GlobalMemory &global = warp.cluster->launch.global;
  BulkStoreQueue &queue = warp.bulkStores[lane];
  const auto [read, written] = queue.push(*warp.cluster, global.at(to, bytes, kChunkBytes, true),
                                          from.memory.chunkForCopy(from.offset), bytes);
  warp.note(from, bytes, Use::Read, read);
  global.note(to, bytes, warp.access(Use::Write, written));
}

Step storeBox(Statement &s, size_t rank) {
  return perLane([to = s.list(0, 1 + rank), from = s.address(1)](Warp &warp, int lane) {
    const auto [map, corner] = boxAt(warp, lane, to);
    if (std::ranges::min(corner) < 0)
      fail("a box that is stored cannot start below 0");
    const auto [memory, start] = warp.shared(from.of(warp, lane));
    checkAligned(start, 128);
    const Word rowBytes = Word{map.box[0]} * map.elementBytes;
    for (Word row = 0; row < map.boxRows(); ++row) {
      const std::span<const std::byte> target = map.sourceOf(corner, row);
      for (Word byte = 0; byte < target.size(); byte += kChunkBytes)
        startStore(
            warp, lane, reinterpret_cast<Word>(&target[byte]),
            {memory, swizzle(start + (row * rowBytes) + byte, std::max<Word>(map.swizzleBytes, kChunkBytes))},
            std::min<Word>(kChunkBytes, target.size() - byte));
    }
  });
}

Step storeRun(Statement &s) {
  return perLane([to = s.address(0), from = s.address(1), size = s[2]](Warp &warp, int lane) {
    const Word bytes = warp[size][lane] & lowBits(32);
    if (bytes % kChunkBytes != 0)
      fail("a bulk copy takes a multiple of 16 bytes, not {}", bytes);
    for (Word byte = 0; byte < bytes; byte += kChunkBytes)
      startStore(warp, lane, to.of(warp, lane) + byte, warp.shared(from.of(warp, lane) + byte), kChunkBytes);
  });
}

} // namespace

std::pair<Event, Event> BulkStoreQueue::push(Cluster &cluster, std::byte *to, const std::byte *from,
                                             Word bytes) {
  if (chunks.empty())
    reader = cluster.addAgents(2);
  chunks.push_back({to, from, bytes});
  return {eventOf(chunks.size(), false), eventOf(chunks.size(), true)};
}

Event BulkStoreQueue::eventOf(size_t count, bool isWrite) const {
  return {{reader.cluster, reader.index + (isWrite ? 1 : 0)}, static_cast<std::uint32_t>(count)};
}

void BulkStoreQueue::awaitAllGroupsBut(size_t newest, bool andWrites, Thread &thread) {
  const size_t count = groups.size() > newest ? groups[groups.size() - newest - 1] : 0;
  if (count == 0)
    return;
  for (; read < count; ++read)
    std::copy_n(chunks[read].from, chunks[read].bytes, chunks[read].data.begin());
  thread.known.advance(eventOf(count, false));
  if (!andWrites)
    return;
  for (; written < count; ++written)
    std::copy_n(chunks[written].data.begin(), chunks[written].bytes, chunks[written].to);
  thread.known.advance(eventOf(count, true));
}

Step decodeBulkCopy(Statement &s) {
  if (s.take("commit_group"))
    return perLane([](Warp &warp, int lane) { warp.bulkStores[lane].commit(); });
  if (s.take("wait_group"))
    return perLane([andWrites = !s.take("read"), newest = s.constant(0)](Warp &warp, int lane) {
      warp.bulkStores[lane].awaitAllGroupsBut(newest, andWrites, warp.threads[lane]);
    });
  s.require({"global"});
  if (s.take("prefetch"))
    return prefetchBox(s);
  const bool stores = s.take("bulk_group");
  s.require({stores ? "shared::cta" : "mbarrier::complete_tx::bytes"});
  if (stores && !s.take("tensor"))
    return storeRun(s);
  if (!stores)
    s.require({"tensor"});
  s.ignore({"tile"});
  const size_t rank = takeRank(s);
  return stores ? storeBox(s, rank) : loadBox(s, rank);
}

Step decodeTensorMapPrefetch(Statement &s) {
  return perLane([map = s.address(0)](Warp &warp, int lane) { tensorMapAt(warp, map.of(warp, lane)); });
}

} // namespace moejit::simulator
