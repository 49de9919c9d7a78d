// The state of a running cluster.

#pragma once

#include "tests/simulator/tensor_map.h"
#include "tests/simulator/tensor_memory.h"

#include <bit>
#include <deque>
#include <utility>
#include <variant>

namespace moejit::simulator {

struct Launch {
  using Parameter = std::variant<std::uint32_t, Word, TensorMap>;

  const Code &code;
  const compiler::Signature &signature;
  int programs;
  bool checksTensorFences = true;
  std::vector<Parameter> parameters{};
  GlobalMemory global{};
};

/// Runs the clusters one after another. The seed decides their order, and how their warps interleave.
void execute(Launch &launch, Word seed);

bool isSpecialRegister(const std::string &name);

/// A barrier that counts warps.
struct Rendezvous {
  /// Whether the round that a warp arrived in is over, if it takes `expected` warps.
  bool isOver(Word arrivedIn, int expected) {
    if (round == arrivedIn && arrived >= expected) {
      arrived -= expected;
      ++round;
      published = released;
    }
    return round > arrivedIn;
  }

  int arrived = 0;
  Word round = 0;
  Clock released, published; ///< By all arrivals so far, and by those of rounds that are over.
};

/// One thread's `cp.async` copies.
class CopyQueue {
public:
  struct Copy {
    std::byte *to;
    const std::byte *from;
    Word bytes, read;
  };

  void push(const Copy &copy) { copies.push_back(copy); }
  size_t issued() const { return copies.size(); }
  void landFirst(size_t count);
  void commit() { groups.push_back(issued()); }
  /// Gives how many copies those are.
  size_t landAllGroupsBut(size_t newest);

private:
  std::vector<Copy> copies;
  std::vector<size_t> groups;
  size_t landed = 0;
};

struct Cluster;

/// One thread's bulk copies to global memory, as chunks. Each is read at one time and written at a later one.
class BulkStoreQueue {
public:
  /// Gives when the chunk has been read, and when written.
  std::pair<Event, Event> push(Cluster &cluster, std::byte *to, const std::byte *from, Word bytes);
  void commit() { groups.push_back(chunks.size()); }
  void awaitAllGroupsBut(size_t newest, bool andWrites, Thread &thread);
  bool isInFlight() const { return written < chunks.size(); }

private:
  struct Chunk {
    std::byte *to;
    const std::byte *from;
    Word bytes;
    std::array<std::byte, kChunkBytes> data{};
  };

  Event eventOf(size_t count, bool isWrite) const;

  Agent reader{}; ///< The next agent writes.
  std::vector<Chunk> chunks;
  std::vector<size_t> groups;
  size_t read = 0, written = 0;
};

/// One warp's `wgmma` products in flight.
///
/// LLVM moves accumulators about before their wait, and the assembler removes those moves. So until then an
/// accumulator holds poison and, above it, a ticket for its value, which `mov` carries along.
class ProductQueue {
public:
  using Work = std::function<void(std::vector<Lanes> &accumulators)>;

  void push(Warp &warp, const std::vector<Register> &accumulators, Work work);
  void noteMove(const Warp &warp, Register to);
  void commit() { groups.push_back(finished + products.size()); }
  void finishAllGroupsBut(Warp &warp, size_t newest);

private:
  struct Product {
    std::vector<Lanes> accumulators;
    Work work;
  };

  std::vector<Product> products;
  std::deque<size_t> groups;
  size_t finished = 0;
  std::vector<Register> holders;
};

struct Block {
  Word index, rank;
  SharedMemory shared;
  TensorMemory tensor{};
  int liveWarps = 0;
  std::array<Rendezvous, 16> barriers{};
};

struct Cluster {
  /// The first of `count` new agents.
  Agent addAgents(std::uint32_t count) { return {number, std::exchange(agents, agents + count)}; }

  Launch &launch;
  std::uint32_t number;
  std::vector<Block> blocks{};
  int liveWarps = 0;
  std::uint32_t agents = 0;
  Rendezvous barrier{};
};

struct Warp {
  /// Lanes that are at the same step.
  struct Path {
    int step;
    Mask lanes;
    Mask waiting = 0; ///< Those that have run the step and await its end.
  };
  struct SharedAddress {
    SharedMemory &memory;
    Word offset;

    Barrier &barrier() const { return memory.barrier(offset); }
  };

  Lanes &operator[](Register name) { return registers[name]; }
  const Lanes &operator[](Register name) const { return registers[name]; }

  template <typename Function>
  void forEach(Mask mask, Function function) {
    for (; mask != 0; mask &= mask - 1)
      function(currentLane = std::countr_zero(mask));
  }

  void write(Register to, const Lanes &values, Mask mask) {
    if (mask == ~Mask{0})
      registers[to] = values;
    else
      forEach(mask, [&](int lane) { registers[to][lane] = values[lane]; });
  }

  void release(Mask mask, Clock &into) {
    forEach(mask, [&](int lane) { threads[lane].release(into); });
  }
  void acquire(Mask mask, const Clock &from) {
    forEach(mask, [&](int lane) { threads[lane].known.join(from); });
  }
  /// Orders these lanes' accesses so far before their later ones.
  void synchronize(Mask mask);
  /// An access of the current lane, which is over at once unless it has an `end`.
  Access access(Use use, std::optional<Event> end = {}) const {
    return {use, threads[currentLane], end.value_or(threads[currentLane].now), currentLine};
  }
  void note(SharedAddress address, Word bytes, Use use, std::optional<Event> end = {}) const {
    address.memory.note(address.offset, bytes, access(use, end));
  }

  /// The lanes in which a predicate holds.
  Mask where(Register predicate) const;
  /// The low `bits` of an operand, which all lanes must agree on.
  Word uniform(Register name, int bits) const;
  /// A shared address in each block that the current lane's mask of `receivers` names. Without one, itself.
  std::vector<Word> multicast(Word address, std::optional<Register> receivers) const;
  /// Only an instruction on `.shared::cluster` reaches the other blocks.
  SharedAddress shared(Word address, bool acrossCluster = false) const;

  Cluster *cluster = nullptr;
  Block *block = nullptr;
  int index = 0;
  int currentLane = 0, currentLine = 0; ///< Those that an error names.
  Mask alive = 0;
  std::vector<Path> paths;
  std::vector<Lanes> registers;
  Word blockRound = 0, clusterRound = 0; ///< Of the barriers that it last arrived at.
  std::array<Thread, kLanes> threads;
  std::array<CopyQueue, kLanes> copies;
  std::array<BulkStoreQueue, kLanes> bulkStores;
  std::array<TensorQueue, kLanes> tensorQueues;
  ProductQueue products;
};

} // namespace moejit::simulator
