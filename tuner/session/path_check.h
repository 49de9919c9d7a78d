// Runs every format on one code path of a card, against a reference. A worker process does it, since untried
// code may fault or hang.

#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/support/json.h"
#include "tuner/testbed/formats.h"

namespace moejit::tuner {

struct CheckOptions {
  int device = 0;
  std::vector<std::string> formats = formatNames();
  unsigned hangSeconds = 30; ///< For one format at one token count.
  bool stopsAtFailure = false;
  /// Called by the worker with each row as soon as it has it.
  std::function<void(const runtime::Json &row)> progress = [](const runtime::Json &) {};
};

struct PathReport {
  /// For each format and token count that ran: its config, error, time, and whether it is correct.
  runtime::Json rows = runtime::Json::array();
  std::string failure; ///< The first, or empty.
  double seconds = 0;
};

/// The GPU on each code path of its chip, the plain one first.
std::vector<runtime::Gpu> pathsOf(const runtime::Gpu &gpu);

/// `gpu` is the card on that path. If the path needs a check, the verdict is recorded. Only all formats
/// together can pass it. The caller must not have used CUDA.
PathReport checkPath(const runtime::Card &card, const runtime::Gpu &gpu, const CheckOptions &options);

} // namespace moejit::tuner
