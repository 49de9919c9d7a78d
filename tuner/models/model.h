// What a checkpoint's config.json says of its MoE layers.

#pragma once

#include "runtime/support/files.h"

#include <array>
#include <map>

namespace moejit::tuner {

/// Before any sharding. A size is 0 where the config has no field for it, or several that disagree.
struct Model {
  std::int64_t experts = 0, topk = 0, hidden = 0, intermediate = 0;
  /// vLLM's name for the format, such as "bf16", "fp8_w8a8" or "int4_w4a16".
  std::string dtype = "bf16";
  /// As `fused_experts` takes it, or the config's own word if there is no such activation.
  std::string activation = "silu";
  std::optional<double> alpha, beta, limit;
  bool biases = false, weightOnInput = false;
  bool halfActivations = false; ///< f16 rather than bf16.
  std::optional<std::array<std::int64_t, 2>> blockShape;
  std::int64_t groupSize = 0; ///< Columns of a row per scale, or 0 for all.
  bool perChannel = false, staticScales = false, zeroPoints = false, powerOfTwoScales = false;
  /// For each size that is 0, why.
  std::map<std::string, std::string> gaps;
};

/// `prefix` names the object to look in, such as "thinker_config.text_config". Throws ArgumentError.
Model readModel(const runtime::fs::path &config, const std::string &prefix = "");

/// The config.json of a folder, a file, or a hub id in the local Hugging Face cache. Throws ArgumentError.
runtime::fs::path locateConfig(const std::string &model);

} // namespace moejit::tuner
