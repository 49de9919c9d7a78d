#pragma once

#include "runtime/layer/layer.h"

namespace moejit::runtime {

/// What templates/lib/layer.tile works out for a layer, and exports. That file explains each.
struct LayerConstants {
  explicit LayerConstants(const Layer &layer);

  std::int64_t chunk, inputGroup, intermediateGroup, longestSum;
  bool fewExperts, marksNan, preparesInput, preparesIntermediate;
};

} // namespace moejit::runtime
