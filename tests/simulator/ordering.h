// Which accesses come before which, by the PTX memory model. So a race shows in any interleaving, not only in
// one that spoils a result.
//
// An agent is a thread, one thread's `cp.async` copies, or the bulk copies that signal one barrier.

#pragma once

#include "tests/simulator/code.h"

namespace moejit::simulator {

struct Event {
  std::uint32_t agent, time;
};

/// For each agent, the time up to which its events are over.
class Clock {
public:
  bool covers(Event event) const { return event.agent < times.size() && event.time <= times[event.agent]; }
  void advance(Event event);
  void join(const Clock &other);

private:
  std::vector<std::uint32_t> times;
};

/// A thread is an even agent, and its copies are the next.
struct Thread {
  /// Its first `count` copies.
  Event copies(size_t count) const { return {now.agent + 1, static_cast<std::uint32_t>(count)}; }
  bool comesAfter(Event event) const { return event.agent == now.agent || known.covers(event); }
  void release(Clock &into);

  Event now{0, 1};
  Clock known;
};

enum class Use : std::uint8_t { Read, Write, Atomic };

/// The accesses to one block's shared memory that a later one could race with.
class History {
public:
  explicit History(Word bytes) : chunks((bytes / kChunkBytes) + 1) {}

  /// Fails unless `issuer` comes after all earlier accesses that conflict. This one is over at `end`.
  void add(Word address, Word bytes, Use use, const Thread &issuer, Event end, int line);

private:
  struct Access {
    Event end;
    int line;
    std::uint16_t bytes; ///< A bit for each of a chunk.
  };

  std::vector<std::array<std::vector<Access>, 3>> chunks; ///< By use.
};

} // namespace moejit::simulator
