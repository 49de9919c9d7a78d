// Instructions that move values between registers and lanes, or lanes between instructions.

#include "tests/simulator/statement.h"

namespace moejit::simulator {
namespace {

Step move(Statement &s) {
  const int bits = s.takeType().bits;
  const std::vector<Register> &to = s.list(0), &from = s.list(1);
  if (to.size() == from.size())
    return {[bits, to = s[0], from = s[1]](Warp &warp, Mask mask) {
      warp.write(to, warp[from], mask);
      if (bits == 32)
        warp.products.noteMove(warp, to);
    }};
  return perLane([to, from, toBits = bits / to.size(), fromBits = bits / from.size()](Warp &warp, int lane) {
    Word whole = 0;
    for (size_t i = 0; i < from.size(); ++i)
      whole |= (warp[from[i]][lane] & lowBits(fromBits)) << (i * fromBits);
    for (size_t i = 0; i < to.size(); ++i)
      warp[to[i]][lane] = whole >> (i * toBits) & lowBits(toBits);
  });
}

Step shuffle(Statement &s) {
  enum Mode { Up, Down, Butterfly, Index };
  s.require({"sync", "b32"});
  const int mode = s.takeOneOf({"up", "down", "bfly", "idx"}).value_or(Index);
  auto run = [mode, to = s.list(0), from = s[1], offsets = s[2], limits = s[3]](Warp &warp, Mask mask) {
    const Lanes values = warp[from];
    warp.forEach(mask, [&](int lane) {
      auto field = [](Word word) { return static_cast<int>(word % kLanes); };
      const int b = field(warp[offsets][lane]), segment = field(warp[limits][lane] >> 8);
      const int first = lane & segment, limit = first | (field(warp[limits][lane]) & ~segment);
      const int wanted = std::array{lane - b, lane + b, lane ^ b, first | (b & ~segment)}[mode];
      const bool inRange = mode == Up ? wanted >= limit : wanted <= limit;
      const int source = inRange ? wanted : lane;
      warp[to[0]][lane] = ((mask >> source & 1) != 0 ? values[source] : kPoison) & lowBits(32);
      if (to.size() > 1)
        warp[to[1]][lane] = inRange;
    });
  };
  return {.run = run, .members = s[4]};
}

Step vote(Statement &s) {
  s.require({"sync"});
  s.takeType();
  const int mode = s.takeOneOf({"ballot", "any", "all", "uni"}).value_or(0);
  auto run = [mode, to = s[0], from = s[1]](Warp &warp, Mask mask) {
    const Mask yes = warp.where(from) & mask;
    const Word result = std::array<Word, 4>{yes, yes != 0, yes == mask, yes == 0 || yes == mask}[mode];
    warp.forEach(mask, [&](int lane) { warp[to][lane] = result; });
  };
  return {.run = run, .members = s[2]};
}

Step reduceInWarp(Statement &s) {
  s.require({"sync", "s32"});
  const int operation = s.takeOneOf({"add", "min", "max"}).value_or(0);
  auto run = [operation, to = s[0], from = s[1]](Warp &warp, Mask mask) {
    std::optional<std::int64_t> total;
    warp.forEach(mask, [&](int lane) {
      const std::int64_t own = static_cast<std::int32_t>(warp[from][lane]);
      total = total ? std::array{*total + own, std::min(*total, own), std::max(*total, own)}[operation] : own;
    });
    warp.forEach(mask, [&](int lane) { warp[to][lane] = total.value_or(0) & lowBits(32); });
  };
  return {.run = run, .members = s[2]};
}

Step elect(Statement &s) {
  s.require({"sync"});
  auto run = [to = s.list(0, 2)](Warp &warp, Mask mask) {
    const int leader = std::countr_zero(mask);
    warp.forEach(mask, [&](int lane) {
      warp[to[0]][lane] = leader;
      warp[to[1]][lane] = lane == leader;
    });
  };
  return {.run = run, .members = s[1]};
}

} // namespace

Decoded decodeMove(Statement &s) {
  if (s.opcode == "mov")
    return move(s);
  if (s.opcode == "selp")
    return elementwise<3>(s, s.takeType().bits, [](Word a, Word b, Word c) { return (c & 1) != 0 ? a : b; });
  if (s.opcode == "shfl")
    return shuffle(s);
  if (s.opcode == "vote")
    return vote(s);
  if (s.opcode == "redux")
    return reduceInWarp(s);
  if (s.opcode == "elect")
    return elect(s);
  if (s.opcode == "bra") {
    s.ignore({"uni"});
    return Step{.target = static_cast<int>(s.constant(0))};
  }
  if (s.opcode == "ret" || s.opcode == "exit")
    return Step{.target = Step::kExit};
  if (s.opcode == "trap")
    return Step{[](Warp &, Mask) { fail("trap"); }};
  return std::nullopt;
}

} // namespace moejit::simulator
