// What a checkpoint's config.json says of its MoE layers.

#pragma once

#include "runtime/layer/formats.h"
#include "runtime/support/files.h"

#include <array>
#include <cstdint>
#include <map>
#include <vector>

namespace moejit::tuner {

/// How the routed experts' weights are stored, and which activations they meet.
struct WeightFormat {
  /// vLLM's name, such as "bf16", "fp8_w8a8" or "int4_w4a16". It may be one that moejit cannot run.
  std::string dtype = "bf16";
  std::optional<std::array<std::int64_t, 2>> blockShape = {};
  std::int64_t groupSize = 0; ///< Columns of a row per scale, or 0 for all.
  bool perChannel = false, staticScales = false, zeroPoints = false, powerOfTwoScales = false;
  bool e8m0Scales = false; ///< Whether FP8 weights' scales are stored as exponents.
  /// Whether the checkpoint is calibrated for them. They are used only where the tensor cores take them.
  bool statesNvfp4Activations = false;

  static WeightFormat nvfp4(bool withActivations = false) {
    return {.dtype = "nvfp4_w4a16", .statesNvfp4Activations = withActivations};
  }
  static WeightFormat mxfp8() {
    return {.dtype = "fp8_w8a8", .blockShape = {{1, 32}}, .powerOfTwoScales = true, .e8m0Scales = true};
  }

  bool operator==(const WeightFormat &) const = default;
  bool isPlain() const { return dtype == "bf16" || dtype == "fp16"; }
  /// Its row of the table of formats. One that moejit cannot run gets the unquantised row.
  const runtime::Format &row() const {
    const runtime::Format *known = runtime::formatNamed(dtype);
    return known ? *known : runtime::formatFor(Quantization::None);
  }
};

/// What lies between an expert's two products.
struct Gate {
  /// As `fused_experts` takes it, or the config's own word if there is no such activation.
  std::string activation = "silu";
  std::optional<double> alpha = {}, beta = {}, limit = {};

  bool operator==(const Gate &) const = default;
};

/// What a config leaves open, by the flag that settles it, such as "--topk".
struct Doubts {
  std::map<std::string, std::string> gaps;         ///< The model has no value for these.
  std::multimap<std::string, std::string> caveats; ///< It has one, which may not be the one that is meant.
};

/// Before any sharding.
struct Model {
  std::int64_t experts = 0, topk = 0, hidden = 0, intermediate = 0;
  std::int64_t narrowestShard = 0; ///< vLLM pads a rank's share of the intermediate size to this.
  WeightFormat weights;
  Gate gate;
  bool biases = false, weightOnInput = false;
  bool halfActivations = false; ///< f16 rather than bf16.
  Doubts doubts;
};

/// `prefix` names the object to look in, such as "thinker_config.text_config". Throws ArgumentError.
Model readModel(const runtime::fs::path &config, const std::string &prefix = "");

/// The config.json of a folder, a file, or a hub id in the local Hugging Face cache. Throws ArgumentError.
runtime::fs::path locateConfig(const std::string &model);

} // namespace moejit::tuner
