// The file beside a table that holds the exact configs. docs/tables.md gives the format.

#pragma once

#include "runtime/layer/layer.h"
#include "runtime/tables/table.h"

namespace moejit::runtime {

struct Tuned {
  std::string config;
  double microseconds = 0, defaultMicroseconds = 0;
  bool measured = false;
  std::string versions; ///< Of what it was tuned with.
};

/// What tells apart the layers that share a table's name.
struct ModelKey {
  std::int64_t hidden = 0, topk = 0, globalExperts = 0;
  bool staticScales = false;
  /// Words for all else that bears on a config, such as "mxfp4_w4a16 ungated". Empty for most layers.
  std::string traits;

  static ModelKey of(const Layer &layer);
  auto operator<=>(const ModelKey &) const = default;
};

struct Sidecar {
  /// The main file's entries as they were written. One that differs from these has been edited.
  Table written;
  std::map<ModelKey, std::map<std::int64_t, Tuned>> models;
};

/// Throws ArgumentError with the name and the cause.
Sidecar parseSidecar(std::string_view bytes, std::string_view name);
Json toJson(const Sidecar &sidecar);

/// This build's value for `Tuned::versions`.
std::string currentVersions();

} // namespace moejit::runtime
