// The state spaces. Each hands out bytes only to an access that a GPU and the launch's arguments allow.

#pragma once

#include "runtime/jit/arguments.h"
#include "tests/simulator/ordering.h"

#include <cstring>
#include <unordered_map>

namespace moejit::simulator {

/// Where generic addresses find the other spaces. No host address is as high.
inline constexpr Word kSharedWindow = Word{1} << 62, kParameterWindow = Word{1} << 61;

void checkAligned(Word address, Word alignment);

/// The elements of a launch's tensors.
class GlobalMemory {
public:
  void add(const compiler::Signature::Argument &declared, const Tensor &tensor);
  std::byte *at(Word address, Word bytes, Word alignment, bool writes) const;
  /// Fails if an access that `at` allows races with an earlier one of the launch.
  void note(Word address, Word bytes, const Access &access);
  /// What atomics have released at an address since the last store there.
  Clock &releasedAt(Word address) { return released[address]; }

private:
  struct Region {
    Word offsetOf(Word address) const { return address - reinterpret_cast<Word>(start); }
    bool holds(Word address, Word bytes) const;

    std::string name;
    bool written;
    std::byte *start;
    Word span, run;                          ///< Bytes in all, and between gaps.
    std::vector<std::pair<Word, Word>> axes; ///< Strides and extents beyond a run, the widest first.
  };
  std::vector<Region> regions;
  History history;
  std::map<Word, Clock> released;
};

/// An mbarrier object.
class Barrier {
public:
  Barrier(std::int64_t arrivals, Agent agent);

  void arrive(std::int64_t count = 1);
  void addPending();
  void expectBytes(std::int64_t count);
  /// Puts off some asynchronous work until a wait cannot end without it.
  void defer(std::function<void()> work) { deferred.push_back(std::move(work)); }
  /// Likewise puts off some work, and an arrival that follows it.
  void arriveLater(const std::function<void()> &work);
  bool hasCompleted(Word parity);

  Word phase() const { return completed; }
  bool awaitsBytes() const { return bytes != 0; }
  bool awaitsLateArrival() const { return lateArrivals > 0; }
  /// When the bulk copies of this phase are over.
  Event endOfPhase() const { return {agent, static_cast<std::uint32_t>(completed + 1)}; }

  Clock arrived, published; ///< What all arrivals so far released, and those of complete phases.

private:
  void expectWaitedFor() const;
  void completeIfDue();

  std::int64_t arrivals, pending, bytes = 0, lateArrivals = 0;
  Agent agent;
  Word completed = 0, waitedFor = 0;
  std::vector<std::function<void()>> deferred;
};

/// One block's. Addresses are without the rank.
class SharedMemory {
public:
  explicit SharedMemory(Word end);

  std::byte *at(Word address, Word bytes, Word alignment);
  /// Poisons the target of an asynchronous write, which may change it at any time until it is waited for.
  std::byte *claim(Word address, Word bytes, Word alignment);

  /// The tensor cores see what threads write only after a proxy fence. Any thread's fence counts.
  void noteWriteByThread(Word address) { visibleAfter[address / kChunkBytes] = proxyFences + 1; }
  void noteWriteByCopyEngine(Word address) { visibleAfter[address / kChunkBytes] = 0; }
  /// Likewise, the copy engine can overtake a thread's read until a proxy fence.
  void noteReadByThread(Word address) { writableAfter[address / kChunkBytes] = proxyFences + 1; }
  void expectReadsFenced(Word address, Word bytes) const;
  void fenceProxies() { ++proxyFences; }
  const std::byte *chunkForProduct(Word address) { return fencedChunk(address, "a product"); }
  const std::byte *chunkForCopy(Word address) { return fencedChunk(address, "a bulk copy"); }

  void initBarrier(Word address, std::int64_t arrivals, Agent agent);
  void invalidateBarrier(Word address);
  Barrier &barrier(Word address);
  bool awaitsBytes() const;
  bool awaitsCommit() const;

  /// Fails if the access races with an earlier one.
  void note(Word address, Word bytes, const Access &access);

private:
  const std::byte *fencedChunk(Word address, std::string_view reader);

  History history;
  std::vector<std::byte> content;
  std::vector<Word> visibleAfter, writableAfter; ///< So many fences, by chunk.
  Word proxyFences = 0;
  std::unordered_map<Word, Barrier> barriers;
};

/// Where the copy engine and the tensor cores find an address, in rows of 32, 64 or 128 bytes; or 16 for
/// none.
constexpr Word swizzle(Word address, Word width) { return address ^ (address >> 3 & (width - kChunkBytes)); }

} // namespace moejit::simulator
