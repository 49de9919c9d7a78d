#pragma once

#include "runtime/layer/layer.h"
#include "runtime/support/files.h"
#include "tuner/testbed/random_matrices.h"

namespace moejit::tuner {

/// Where the tokens of a measurement go.
struct Routing {
  /// The spread of a bias per expert on unit normal logits. 0 is uniform, and 1 strongly uneven.
  double skew = 0;
  /// Ids that a router gave, a token after another. They are used instead, if there are any.
  std::vector<std::int64_t> recorded;
  /// How many of the last experts every token gets, as its last choices.
  std::int64_t shared = 0;

  /// The layer less its shared experts, as the router sees it.
  runtime::Layer routedPart(runtime::Layer layer) const;
  /// The ids of a fresh batch.
  std::vector<std::int64_t> draw(const runtime::Layer &layer, std::int64_t tokens, Random &random) const;
};

/// The ids in a .npy file whose last axis is the layer's top-k, without its padding. Throws ArgumentError.
std::vector<std::int64_t> readRecordedIds(const runtime::fs::path &path, const runtime::Layer &layer);

} // namespace moejit::tuner
