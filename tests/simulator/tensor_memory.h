// Tensor memory, and the order of the `tcgen05` instructions that use it.

#pragma once

#include "tests/simulator/ordering.h"

namespace moejit::simulator {

/// An address in tensor memory.
struct Cell {
  static Cell at(Word address) { return {address >> 16 & lowBits(16), address & lowBits(16)}; }
  Cell plus(Word lanes, Word columns) const { return {lane + lanes, column + columns}; }

  Word lane, column;
};

/// One block's: 128 lanes by 512 columns of words.
class TensorMemory {
public:
  static constexpr Word kLaneCount = 128, kColumns = 512;
  /// Every instruction reaches whole groups of this many lanes.
  static constexpr Word kLaneGroup = 16;

  /// Gives the first of the columns, which are poison. They are the last that are free, so that code cannot
  /// count on column 0.
  Word allocate(Word columns);
  void release(Cell first, Word columns, const Access &access);
  void relinquishPermit() { mayAllocate = false; }
  bool holdsColumns() const { return !held.empty(); }

  /// Fails unless a group of lanes is allocated in these columns, and the access races with no earlier one.
  void note(Cell first, Word columns, const Access &access);
  /// A cell that `note` has allowed.
  std::uint32_t &operator[](Cell cell) { return cells[(cell.lane * kColumns) + cell.column]; }

private:
  std::vector<std::uint32_t> cells;
  std::map<Word, Word> held; ///< The number of columns, by the first.
  Word mostColumns = kColumns;
  bool mayAllocate = true;
  History history;
};

struct Cluster;

/// One thread's `tcgen05` instructions.
///
/// They are not in the thread's own order. They come after another thread's access only if the thread knew of
/// that at its last `fence::after_thread_sync`. And other threads can learn of their end only through a
/// commit, or through a wait that a `fence::before_thread_sync` follows.
class TensorQueue {
public:
  enum class Kind : std::uint8_t { Product, Copy, Load, Store };

  /// Gives when a new instruction of this kind is over.
  Event start(Cluster &cluster, Kind kind);
  Event lastOf(Kind kind) const;
  /// Products and copies take effect only when something waits for a commit that follows them.
  void defer(std::function<void()> work) { deferred.push_back(std::move(work)); }
  size_t issued() const { return deferred.size(); }
  void finishFirst(size_t count);

  void noteWait(Event over);
  void fenceBeforeSync(Thread &thread) const { thread.known.join(waited); }
  void fenceAfterSync(const Thread &thread) { fenced.join(thread.known); }

  /// The thread as its next load, store or copy sees it.
  Thread view(const Thread &thread) const { return {thread.now, fenced}; }
  /// A product also follows the thread's copies.
  Thread viewOfProduct(const Thread &thread) const;
  /// In its accumulator, it follows the last product with the same address and shape too.
  Thread viewOfAccumulator(const Thread &thread, Word address, Word shape);

private:
  std::optional<Agent> firstAgent; ///< One for each kind.
  std::array<std::uint32_t, 4> counts{};
  std::vector<std::function<void()>> deferred;
  size_t finished = 0;
  Clock fenced, waited;
  std::map<std::pair<Word, Word>, Event> lastProducts;
};

} // namespace moejit::simulator
