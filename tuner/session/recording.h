#pragma once

#include "runtime/support/files.h"
#include "runtime/variants/cost_model.h"

namespace moejit::tuner {

/// The measurements of one token count in a journal.
struct Recording {
  runtime::Workload workload;
  std::vector<std::pair<runtime::Config, double>> times; ///< In the order that they were taken.
};

/// For tools that study a run. Throws ArgumentError.
std::vector<Recording> readRecordings(const runtime::fs::path &path);

/// Narrows a tunable to some choices, given like "BLOCK_M=8,16".
void restrict(runtime::Workload &workload, const std::string &choices);

} // namespace moejit::tuner
