#include "tests/simulator/ordering.h"

#include <algorithm>

namespace moejit::simulator {
namespace {

constexpr std::array kUses{Use::Read, Use::Write, Use::Atomic};

const char *nameOf(Use use) { return use == Use::Read ? "read" : use == Use::Write ? "write" : "atomic"; }

} // namespace

void Clock::advance(Event event) {
  times.resize(std::max<size_t>(times.size(), event.agent + 1));
  times[event.agent] = std::max(times[event.agent], event.time);
}

void Clock::join(const Clock &other) {
  times.resize(std::max(times.size(), other.times.size()));
  std::ranges::transform(other.times, times, times.begin(), std::ranges::max);
}

void Thread::release(Clock &into) {
  into.join(known);
  into.advance(now);
  ++now.time;
}

void History::add(Word address, Word bytes, Use use, const Thread &issuer, Event end, int line) {
  for (const Word last = address + bytes; address < last; address += kChunkBytes - address % kChunkBytes) {
    const auto own = static_cast<std::uint16_t>(lowBits(std::min<Word>(last - address, kChunkBytes))
                                                << address % kChunkBytes);
    auto &chunk = chunks[address / kChunkBytes];
    for (const Use other : kUses) {
      if (other == use && use != Use::Write)
        continue;
      std::vector<Access> &earlier = chunk.at(static_cast<size_t>(other));
      for (Access &access : earlier) {
        if ((access.bytes & own) != 0 && !issuer.comesAfter(access.end))
          fail("race: nothing orders the {} of the bytes at {} after the {} in PTX line {}", nameOf(use),
               address - kSharedStart, nameOf(other), access.line);
        // What comes after a write comes after all before it.
        access.bytes &= use == Use::Write ? ~own : ~0;
      }
      if (use == Use::Write)
        std::erase_if(earlier, [](const Access &access) { return access.bytes == 0; });
    }
    chunk.at(static_cast<size_t>(use)).push_back({end, line, own});
  }
}

} // namespace moejit::simulator
