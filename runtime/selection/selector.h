#pragma once

#include "runtime/tables/store.h"
#include "runtime/variants/workload.h"

namespace moejit::runtime {

/// The token count whose config serves all others of a batch-invariant layer, so that no sum changes its
/// order.
std::int64_t invariantTokens(const Layer &layer);

/// Decides which config a layer gets at each token count. It reads the tables once, and a broken one costs
/// only a warning.
class Selector {
public:
  /// Token counts that share a point share a config.
  struct Point {
    int table = -1; ///< Or -1 for the cost model.
    std::int64_t tokens = 0;

    auto operator<=>(const Point &) const = default;
  };

  struct Choice {
    Config config;
    std::string source; ///< A table's origin, or "cost model".
    std::string file;
    std::string reason;
    std::optional<Tuned> tuned = {}; ///< If the config is a sidecar's.
  };

  /// The table at `preferred`, if there is one, comes before all others.
  Selector(const Layer &layer, Gpu gpu, const fs::path &preferred = {});

  /// Fast enough for every call.
  Point pointFor(std::int64_t tokens) const;
  Choice choose(Point point) const;
  /// The table's path, or "the cost model".
  std::string sourceOf(Point point) const;
  /// Every point that a token count up to `maxTokens` gets.
  std::vector<Point> points(std::int64_t maxTokens = kMostRoutes) const;

private:
  struct Entry {
    std::int64_t tokens;
    TritonConfig keys;
    std::optional<Tuned> exact;
    std::int64_t mostTokens = kMostRoutes;
    /// The `crossover` to the next entry, or 0 until a call has needed it. Threads may set it at once.
    mutable std::int64_t lastTokens = 0;
  };
  struct Source {
    std::string origin, path;
    std::vector<Entry> entries;
  };

  std::vector<Entry> entriesOf(const StoredTable &stored) const;
  const Entry &entryFor(const std::vector<Entry> &entries, std::int64_t tokens) const;
  std::int64_t lastTokensOf(const Entry &lower, const Entry &upper) const;

  Layer layer;
  Gpu gpu;
  std::vector<Source> sources;
};

} // namespace moejit::runtime
