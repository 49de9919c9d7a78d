#pragma once

#include "runtime/search/space.h"
#include "runtime/variants/cost_model.h"

namespace moejit::tuner {

using runtime::Batch;
using runtime::kFailed;

/// Times a layer's configs for one workload, in microseconds. Two agree if they do for every token.
using Timer = runtime::SearchTimer<runtime::Config>;

struct Outcome {
  runtime::Config config;
  double microseconds = kFailed, incumbentMicroseconds = kFailed;
};

/// Looks for a config that clearly beats `incumbent`, starting from the cost model's favourites and from
/// `hints`. Throws Error if it finds none that it can trust.
Outcome search(const runtime::Workload &workload, Timer &timer, const runtime::Config &incumbent,
               std::span<const runtime::Config> hints = {});

} // namespace moejit::tuner
