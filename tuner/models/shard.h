#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/tables/table_name.h"
#include "tuner/models/model.h"

namespace moejit::tuner {

/// One rank's share of a model, in a format that moejit may or may not run.
struct Shard : Model {
  std::int64_t globalExperts = 0; ///< 0 without expert parallelism.
  std::int64_t rank = 0;          ///< Under expert parallelism.
  std::int64_t sharedExperts = 0; ///< Of `experts` and of `topk`.
  bool weightedInput = false, quantizedInput = false, batchInvariant = false;
  bool wideIds = false; ///< Whether topk_ids are int64.

  /// Makes this one of `ranks` equal shares of every expert. Throws ArgumentError.
  void divideWidth(std::int64_t ranks);
  /// Makes this one rank's experts. As in vLLM, the first ranks take one more each if some are left over.
  /// Throws ArgumentError.
  void divideExperts(std::int64_t ranks, std::int64_t ownRank);

  /// Only the sizes and the weights' format, unchecked, so that a layer that cannot run has one too.
  runtime::Layer uncheckedLayer() const;
  runtime::TableName tableName(const std::string &device) const;
  /// Throws ArgumentError for what moejit cannot run.
  runtime::Layer layer(const runtime::Gpu &gpu) const;
};

} // namespace moejit::tuner
