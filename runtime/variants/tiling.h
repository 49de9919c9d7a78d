#pragma once

#include "runtime/variants/config.h"

namespace moejit::runtime {

/// A kernel's tunables as plain numbers, so that the cost model can weigh millions a second.
struct Tiling {
  enum Kind : std::uint8_t { GateUp, Down, Fused, GateUpVector, DownVector };

  explicit Tiling(const KernelConfig &kernel);
  /// The member that holds a tunable.
  double &operator[](std::string_view tunable);

  Kind kind;
  double sorted = 0, blockM = 0, intermediateGroup = 0;
  double blockN = 0, blockK = 0, downN = 0, chunks = 1, groupM = 1;
  double swap = 0, warpgroups = 1, teams = 1, blocksPerSm = 1, stages = 0, rings = 1, overlap = 1;
  double quantizes = 0, stream = 0, run = 0, choices = 1;
};

/// A tunable's value, with True as 1.
double numberOf(const Constant &value);

} // namespace moejit::runtime
