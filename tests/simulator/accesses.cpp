// Loads, stores and atomics. They take effect at once. Loads and stores all count as weak, so among these
// only atomics on global memory order other accesses.

#include "tests/simulator/statement.h"

namespace moejit::simulator {
namespace {

enum class Space { Global, Parameter, Cluster, Shared, Generic };

Space takeSpace(Statement &s) {
  const std::optional<int> index =
      s.takeOneOf({"global", "param", "shared::cluster", "shared", "shared::cta"});
  return index ? std::min(static_cast<Space>(*index), Space::Shared) : Space::Generic;
}

void ignoreHints(Statement &s) {
  s.ignore({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "cta", "cluster", "gpu", "sys",
            "nc", "ca", "cg", "cs", "L1::no_allocate", "L2::128B", "L2::256B"});
  if (s.take("L2::cache_hint"))
    s.list(s.operandCount() - 1);
}

std::byte *parameterAt(Launch &launch, Word address, Word bytes) {
  const Word index = address / kParameterPitch, offset = address % kParameterPitch;
  checkAligned(address, bytes);
  if (index >= launch.parameters.size() || offset + bytes > launch.code.parameterBytes[index])
    fail("out of bounds: no parameter holds these {} bytes", bytes);
  return std::visit([&](auto &value) { return reinterpret_cast<std::byte *>(&value) + offset; },
                    launch.parameters[index]);
}

bool isGlobal(Space space, Word address) {
  return space == Space::Global || (space == Space::Generic && address >> 32 != kSharedWindow >> 32);
}

std::byte *locate(Warp &warp, Space space, Word address, Word bytes, Use use) {
  const bool writes = use != Use::Read;
  if (space == Space::Parameter)
    return parameterAt(warp.cluster->launch, address, bytes);
  if (isGlobal(space, address)) {
    GlobalMemory &global = warp.cluster->launch.global;
    std::byte *place = global.at(address, bytes, bytes, writes);
    global.note(address, bytes, warp.access(use));
    return place;
  }
  const auto [memory, offset] = warp.shared(address, space != Space::Shared);
  std::byte *place = memory.at(offset, bytes, bytes);
  writes ? memory.noteWriteByThread(offset) : memory.noteReadByThread(offset);
  warp.note({memory, offset}, bytes, use);
  return place;
}

Word read(const std::byte *from, const Type &type) {
  Word word = 0;
  std::memcpy(&word, from, type.bytes());
  return type.kind == Type::Signed ? type.extend(word) : word;
}

Step loadOrStore(Statement &s) {
  const bool stores = s.opcode == "st", asynchronous = stores && s.take("async");
  const Space space = takeSpace(s);
  const Type type = s.takeType();
  s.ignore({"v2", "v4"});
  const std::vector<Register> &values = s.list(stores ? 1 : 0);
  const Address address = s.address(stores ? 0 : 1);
  const Word size = type.bytes(), bytes = size * values.size();
  ignoreHints(s);
  auto gather = [=](const Warp &warp, int lane, std::byte *to) {
    for (size_t i = 0; i < values.size(); ++i)
      std::memcpy(to + (i * size), &warp[values[i]][lane], size);
  };
  if (asynchronous) {
    s.require({"mbarrier::complete_tx::bytes"});
    return perLane([=, done = s.address(2)](Warp &warp, int lane) {
      const Warp::SharedAddress target = warp.shared(address.of(warp, lane), true),
                                signal = warp.shared(done.of(warp, lane), true);
      if (&target.memory != &signal.memory)
        fail("the barrier is in another block than the data");
      std::vector<std::byte> data(bytes);
      gather(warp, lane, data.data());
      Barrier &barrier = signal.barrier();
      barrier.defer([data, &barrier, to = target.memory.claim(target.offset, bytes, bytes)] {
        std::ranges::copy(data, to);
        barrier.expectBytes(-std::ssize(data));
      });
      warp.note(target, bytes, Use::Write, barrier.endOfPhase());
    });
  }
  return perLane([=](Warp &warp, int lane) {
    std::byte *place = locate(warp, space, address.of(warp, lane), bytes, stores ? Use::Write : Use::Read);
    if (stores)
      return gather(warp, lane, place);
    for (size_t i = 0; i < values.size(); ++i)
      warp[values[i]][lane] = read(place + (i * size), type);
  });
}

/// A `red` on floats. Each element of a vector or a pair is an atomic of its own.
Step addFloats(Statement &s, Space space, const Type &type) {
  if (s.opcode != "red")
    fail("atomics that return a float are not modelled");
  s.require({"add", "relaxed", "gpu"});
  s.ignore({"noftz", "v2", "v4"});
  return perLane([=, address = s.address(0), values = s.list(1)](Warp &warp, int lane) {
    std::byte *place = locate(warp, space, address.of(warp, lane), type.bytes() * values.size(), Use::Atomic);
    const Type element{type.kind, type.bits, type.mantissa};
    for (const Register value : values)
      for (int i = 0; i < type.count; ++i, place += element.bytes()) {
        const Word sum = element.encode(element.decode(read(place, element)) +
                                        element.decode(warp[value][lane] >> i * type.bits));
        std::memcpy(place, &sum, element.bytes());
      }
  });
}

Step atomic(Statement &s) {
  const Space space = takeSpace(s);
  const Type type = s.takeType();
  if (type.kind == Type::Float)
    return addFloats(s, space, type);
  const bool both = s.take("acq_rel"), acquires = both || s.take("acquire"),
             releases = both || s.take("release");
  const bool reachesAllBlocks = !s.takeOneOf({"cta", "cluster"});
  ignoreHints(s);
  const int operation = s.takeOneOf({"add", "min", "max", "and", "or", "xor", "exch", "inc"}).value_or(0);
  const size_t first = s.opcode == "atom" ? 1 : 0;
  const auto to = first > 0 ? std::optional(s[0]) : std::nullopt;
  return perLane([=, address = s.address(first), value = s[first + 1]](Warp &warp, int lane) {
    const Word target = address.of(warp, lane);
    Clock *released = isGlobal(space, target) ? &warp.cluster->launch.global.releasedAt(target) : nullptr;
    if (released && !reachesAllBlocks)
      fail("atomics on global memory with a scope narrower than the GPU are not modelled");
    if (released && acquires)
      warp.threads[lane].known.join(*released);
    std::byte *place = locate(warp, space, target, type.bytes(), Use::Atomic);
    if (released && releases)
      warp.threads[lane].release(*released);
    const Word a = read(place, type), b = warp[value][lane];
    const std::array results{a + b, type.less(a, b) ? a : b,    type.less(a, b) ? b : a, a & b, a | b, a ^ b,
                             b,     type.less(a, b) ? a + 1 : 0};
    std::memcpy(place, &results[operation], type.bytes());
    if (to)
      warp[*to][lane] = a;
  });
}

/// Lanes 8i to 8i + 7 point at the rows of matrix i. Each four lanes hold a row, or with `.trans` a column.
Step moveMatrices(Statement &s) {
  s.require({"sync", "aligned", "m8n8", "b16"});
  const bool stores = s.opcode == "stmatrix", transposed = s.take("trans");
  const Space space = takeSpace(s);
  const int count = 1 << s.takeOneOf({"x1", "x2", "x4"}).value_or(0);
  auto run = [=, words = s.list(stores ? 1 : 0, count), address = s.address(stores ? 0 : 1)](Warp &warp,
                                                                                             Mask) {
    std::array<std::byte *, kLanes> rows{};
    warp.forEach(lowBits(Word{8} * count), [&](int lane) {
      rows[lane] = locate(warp, space, address.of(warp, lane), 16, stores ? Use::Write : Use::Read);
    });
    for (size_t matrix = 0; matrix < words.size(); ++matrix)
      for (size_t element = 0; element < 64; ++element) {
        const size_t row = transposed ? element % 8 : element / 8,
                     column = transposed ? element / 8 : element % 8;
        std::byte *inMemory = rows[(8 * matrix) + row] + (2 * column);
        std::byte *inLane =
            reinterpret_cast<std::byte *>(&warp[words[matrix]][element / 2]) + (element % 2 * 2);
        std::memcpy(stores ? inMemory : inLane, stores ? inLane : inMemory, 2);
      }
  };
  return {.run = run, .members = s.allLanes};
}

Step convertAddress(Statement &s) {
  const bool toSpace = s.take("to");
  const Space space = takeSpace(s);
  const Word window = space == Space::Global      ? 0
                      : space == Space::Parameter ? kParameterWindow
                                                  : kSharedWindow;
  return elementwise<1>(s, s.takeType().bits, [=](Word a) { return toSpace ? a - window : a + window; });
}

} // namespace

Decoded decodeAccess(Statement &s) {
  if (s.opcode == "ld" || s.opcode == "st")
    return loadOrStore(s);
  if (s.opcode == "atom" || s.opcode == "red")
    return atomic(s);
  if (s.opcode == "ldmatrix" || s.opcode == "stmatrix")
    return moveMatrices(s);
  if (s.opcode == "cvta")
    return convertAddress(s);
  if (s.opcode == "mapa") {
    s.require({"shared::cluster"});
    return elementwise<2>(s, s.takeType().bits,
                          [](Word a, Word rank) { return (a & lowBits(kRankShift)) | rank << kRankShift; });
  }
  if (s.opcode == "createpolicy") {
    s.require({"fractional", "b64"});
    s.ignore({"L2::evict_first", "L2::evict_last", "L2::evict_normal"});
    return perLane([to = s[0]](Warp &warp, int lane) { warp[to][lane] = 0; });
  }
  return std::nullopt;
}

} // namespace moejit::simulator
