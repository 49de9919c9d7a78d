// Asynchronous copies. One poisons its target when it is issued, and lands only when something waits for it.

#include "tests/simulator/statement.h"

namespace moejit::simulator {
namespace {

Step copyByThread(Statement &s) {
  s.require({"global"});
  s.ignore({"ca", "cg", "shared", "shared::cta", "L2::128B", "L2::256B"});
  const size_t count = s.operandCount() - (s.take("L2::cache_hint") ? 1 : 0);
  s.list(s.operandCount() - 1);
  // The optional operand says whether to ignore the source, or how much of it to read.
  const Register limit = s[count > 3 ? 3 : 2];
  const bool ignores = s.isPredicate(limit);
  return perLane([=, to = s.address(0), from = s.address(1), bytes = s.constant(2)](Warp &warp, int lane) {
    const Word given = warp[limit][lane] & lowBits(ignores ? 1 : 32),
               read = ignores ? (1 - given) * bytes : given;
    if (read > bytes)
      fail("a copy of {} bytes cannot read {}", bytes, read);
    GlobalMemory &global = warp.cluster->launch.global;
    const std::byte *source = read > 0 ? global.at(from.of(warp, lane), read, bytes, false) : nullptr;
    const auto [memory, offset] = warp.shared(to.of(warp, lane));
    warp.copies[lane].push({memory.claim(offset, bytes, bytes), source, bytes, read});
    memory.noteWriteByThread(offset);
    const Event landed = warp.threads[lane].copies(warp.copies[lane].issued());
    warp.note({memory, offset}, bytes, Use::Write, landed);
    if (source)
      global.note(from.of(warp, lane), read, warp.access(Use::Read, landed));
  });
}

Step arriveAfterCopies(Statement &s) {
  s.require({"arrive", "b64"});
  s.ignore({"shared", "shared::cta"});
  return perLane([counted = s.take("noinc"), address = s.address(0)](Warp &warp, int lane) {
    Barrier &barrier = warp.shared(address.of(warp, lane)).barrier();
    if (!counted)
      barrier.addPending();
    barrier.defer([&barrier, &queue = warp.copies[lane], &thread = warp.threads[lane],
                   count = warp.copies[lane].issued()] {
      queue.landFirst(count);
      barrier.arrived.advance(thread.copies(count));
      barrier.arrive();
    });
  });
}

void awaitCopies(Warp &warp, int lane, size_t newest) {
  Thread &thread = warp.threads[lane];
  thread.known.advance(thread.copies(warp.copies[lane].landAllGroupsBut(newest)));
}

} // namespace

void CopyQueue::landFirst(size_t count) {
  for (; landed < count; ++landed) {
    const auto [to, from, bytes, read] = copies[landed];
    std::fill(std::copy_n(from, read, to), to + bytes, std::byte{0});
  }
}

size_t CopyQueue::landAllGroupsBut(size_t newest) {
  const size_t count = groups.size() > newest ? groups[groups.size() - newest - 1] : 0;
  landFirst(count);
  return count;
}

Decoded decodeCopy(Statement &s) {
  if (s.opcode == "prefetch" && s.take("tensormap"))
    return decodeTensorMapPrefetch(s);
  if (s.opcode != "cp" || !s.take("async"))
    return std::nullopt;
  if (s.take("bulk"))
    return decodeBulkCopy(s);
  if (s.take("mbarrier"))
    return arriveAfterCopies(s);
  if (s.take("commit_group"))
    return perLane([](Warp &warp, int lane) { warp.copies[lane].commit(); });
  if (s.take("wait_group"))
    return perLane([newest = s.constant(0)](Warp &warp, int lane) { awaitCopies(warp, lane, newest); });
  if (s.take("wait_all"))
    return perLane([](Warp &warp, int lane) {
      warp.copies[lane].commit();
      awaitCopies(warp, lane, 0);
    });
  return copyByThread(s);
}

} // namespace moejit::simulator
