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

/// A layer, compared only by what bears on a config and is not in the name of its table. Layers that are
/// equal in that run the same tiles, so they share entries.
struct ModelKey {
  Layer layer;

  static ModelKey of(const Layer &layer) { return {layer}; }
  std::weak_ordering operator<=>(const ModelKey &other) const;
};

struct Sidecar {
  /// The main file's entries as they were written. One that differs from these has been edited.
  Table written;
  std::map<ModelKey, std::map<std::int64_t, Tuned>> models;

  /// Sets one entry, and makes this the layer that stands for all that share its entries.
  void set(const Layer &layer, std::int64_t tokens, const Tuned &tuned);
};

/// Reads any format. Format 1 needs the path of its table, if that is not the one that goes with `name`.
/// Throws ArgumentError with the name and the cause.
Sidecar parseSidecar(std::string_view bytes, std::string_view name, std::optional<std::string> table = {});
/// In the latest format.
Json toJson(const Sidecar &sidecar);

/// This build's value for `Tuned::versions`.
std::string currentVersions();

} // namespace moejit::runtime
