// A kernel in the form that runs.

#pragma once

#include "moejit/error.h"
#include "tests/simulator/numbers.h"

#include <array>
#include <fmt/format.h>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace moejit::simulator {

inline constexpr int kLanes = 32;
using Mask = std::uint32_t;
using Lanes = std::array<Word, kLanes>;
/// An index into a warp's registers. Constants, symbols and special registers have one too.
using Register = std::uint32_t;

/// A NaN in every floating-point format, and a large integer.
inline constexpr Word kPoison = 0x7FFF'7FFF'7FFF'7FFF;

/// As on a GPU, a shared address has its block's rank in the top byte, and the first KiB is reserved.
inline constexpr Word kRankShift = 24, kSharedStart = 1024;
/// Each parameter has this much of the parameter space to itself.
inline constexpr Word kParameterPitch = 128;

/// The widest access, and the unit that swizzles move.
inline constexpr int kChunkBytes = 16;

struct Warp;

/// An instruction. Its lanes gather, `run` it, stay `until` it is over, and go on to `target` or the next.
struct Step {
  static constexpr int kExit = -1;

  std::function<void(Warp &, Mask)> run{};
  std::function<bool(Warp &, Mask)> until{};
  bool waitsByLane = false;          ///< Whether `until` can hold for some lanes before the others.
  std::optional<Register> members{}; ///< Holds the mask of the lanes that must execute it together.
  std::optional<int> target{};
  std::optional<Register> guard{};
  bool negated = false;
  int line = 0;
};

struct Code {
  std::vector<Step> steps;
  std::vector<Word> initial; ///< By register.
  std::set<Register> predicates;
  std::map<std::string, Register> specials;
  std::vector<Register> sharedSymbols;
  std::vector<Word> parameterBytes;
  Word dynamicSharedStart = kSharedStart;
  std::vector<std::string> lines;

  /// Such as "PTX line 12: ret;".
  std::string describeLine(int line) const {
    return fmt::format("PTX line {}: {}", line, lines.at(line - 1));
  }
};

/// Reads a module with one entry. Throws Error for anything that is not modelled.
Code parse(std::string_view ptx);

/// Callers further up add the kernel, the thread and the line.
template <typename... Values>
[[noreturn]] void fail(fmt::format_string<Values...> format, Values &&...values) {
  throw Error(fmt::format(format, std::forward<Values>(values)...));
}

} // namespace moejit::simulator
