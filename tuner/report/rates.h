#pragma once

#include "runtime/cuda/gpu.h"
#include "tuner/session/journal.h"

namespace moejit::tuner {

/// How near a time is to what the GPU can do.
struct Rates {
  Rates(const runtime::Layer &layer, const runtime::Gpu &gpu, const Result &result);

  double terabytesPerSecond, teraflopsPerSecond;
  /// The least bytes at the memory's peak or the products at the tensor cores', whichever takes longer.
  double floorMicroseconds;
  double shareOfFloor;
};

/// A result with its rates.
runtime::Json toJson(const runtime::Layer &layer, const runtime::Gpu &gpu, const Result &result);

/// A table for a terminal.
std::string toText(const runtime::Layer &layer, const runtime::Gpu &gpu, std::span<const Result> results);

} // namespace moejit::tuner
