#pragma once

#include "runtime/cuda/gpu.h"
#include "tuner/session/journal.h"

#include <functional>

namespace moejit::tuner {

/// In the cache. Beside each journal is a folder for the kernels of its candidates.
inline constexpr std::string_view kJournalFolder = "journals";

/// One run of the tuner.
struct Tuning {
  runtime::Layer layer;
  runtime::Gpu gpu;
  std::vector<std::int64_t> tokens; ///< Ascending.
  runtime::fs::path table, journal;
  runtime::Json identity; ///< All that the measurements depend on.
  int devices = 1, workersPerDevice = 1;
  /// Called in a worker, with its device's index.
  std::function<std::unique_ptr<Device>(int)> makeDevice;
  std::optional<double> budgetSeconds;
  unsigned hangSeconds = 30;
};

/// Tunes each token count that the journal has no result for, and saves it to the table at once. Prints
/// progress to stderr. The caller must not have used CUDA.
void tune(const Tuning &tuning);

} // namespace moejit::tuner
