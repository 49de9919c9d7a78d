#include "runtime/selection/selector.h"

#include "runtime/cuda/assembler.h"
#include "runtime/selection/crossover.h"
#include "runtime/selection/projection.h"
#include "runtime/selection/ranking.h"
#include "runtime/support/messages.h"
#include "runtime/variants/variant.h"

#include <atomic>
#include <set>

namespace moejit::runtime {
namespace {

/// The token counts that the cost model is asked about. A call gets the next one up.
constexpr std::array<std::int64_t, 20> kLadder{1,   2,   4,   8,    16,   32,   64,   128,  192,  256,
                                               384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192};

/// A table serves token counts up to this factor outside its keys.
constexpr std::int64_t kReach = 2;

bool suitsOnlyFewTokens(const Tuned &tuned) try {
  const Config config = parsePartialConfig(tuned.config);
  return variantOf(config.front().name).suitsOnlyFewTokens(config);
} catch (const ArgumentError &) {
  return false; // `choose` warns of it, if a call gets this entry.
}

/// Tiles for a few tokens would read each expert many times. So across a wide gap in a table, the next in the
/// look-up does better.
std::int64_t mostTokensFor(std::int64_t tokens, const Tuned &tuned) {
  if (suitsOnlyFewTokens(tuned))
    return kReach * tokens;
  return tokens < kLadder.back() ? 2 * kReach * tokens : kMostRoutes;
}

/// With very many experts, tiles are not full at the top of the ladder, so it goes on by doubling.
std::int64_t rungFor(const Layer &layer, std::int64_t tokens) {
  constexpr std::int64_t kFullTile = 128;
  std::int64_t rung = *std::ranges::lower_bound(kLadder, std::min(tokens, kLadder.back()));
  while (rung < tokens && rung * layer.topk < kFullTile * layer.routedExperts())
    rung *= 2;
  return rung;
}

/// Keeps the routes per tile if it can.
Config withoutSlowdown(const Workload &workload, Config config) {
  for (KernelConfig &kernel : config)
    std::erase_if(kernel.tunables, [](const auto &entry) { return !isShared(entry.first); });
  config = defaultConfig(workload, config);
  return slowedKernels(workload.layer, config).empty() ? config : defaultConfig(workload);
}

} // namespace

std::int64_t invariantTokens(const Layer &layer) {
  // Tiles for this load still keep up with memory in a small batch, and lose little in a large one.
  constexpr std::int64_t kRoutesPerExpert = 96;
  return *std::ranges::lower_bound(
      kLadder, std::min(kRoutesPerExpert * layer.routedExperts() / layer.topk, kLadder.back()));
}

Selector::Selector(const Layer &layer, Gpu gpu, const fs::path &preferred)
    : layer(layer), gpu(std::move(gpu)) {
  std::vector<StoredTable> tables =
      findTables(TableName::of(layer, this->gpu.name), this->gpu.nearestShipped);
  if (std::error_code ignored; fs::exists(preferred, ignored))
    tables.insert(tables.begin(), readTable(preferred));
  for (const StoredTable &stored : tables)
    try {
      if (std::vector<Entry> entries = entriesOf(stored); !entries.empty())
        sources.push_back({stored.origin, stored.path, std::move(entries)});
    } catch (const Error &error) {
      warn(fmt::format("{}; the table is not used", error.what()));
    }
}

std::vector<Selector::Entry> Selector::entriesOf(const StoredTable &stored) const {
  const Table table = parseTable(stored.main, stored.path);
  Sidecar sidecar;
  try {
    if (stored.sidecar)
      sidecar = parseSidecar(*stored.sidecar, sidecarOf(stored.path));
  } catch (const Error &error) {
    warn(fmt::format("{}; its table is used alone", error.what()));
  }
  const auto &own = sidecar.models[ModelKey::of(layer)];
  std::vector<Entry> entries;
  for (const auto &[tokens, keys] : table) {
    const TritonConfig *written = entryOf(sidecar.written, tokens);
    if (written && *written != keys)
      warn(fmt::format("{}: the entry for {} tokens no longer matches its sidecar, and overrides it",
                       stored.path, tokens));
    // An untouched entry that is not this layer's was tuned for another with the same file name.
    if (!written || *written != keys) {
      entries.push_back({tokens, keys, std::nullopt});
    } else if (const auto found = own.find(tokens); found != own.end()) {
      const Tuned &tuned = found->second;
      entries.push_back({tokens, keys, tuned, mostTokensFor(tokens, tuned)});
      if (tuned.measured && tuned.versions != currentVersions() && stored.origin != "shipped")
        warn(fmt::format("{} was tuned with {}, but this is {}; tuning again may gain speed", stored.path,
                         tuned.versions, currentVersions()));
    }
  }
  return entries;
}

std::int64_t Selector::lastTokensOf(const Entry &lower, const Entry &upper) const try {
  auto tunedAt = [&](const Entry &entry) {
    TunedAt tuned{entry.tokens, parseConfig(layer, entry.exact->config)};
    for (const KernelConfig &kernel : tuned.config)
      if (const std::string violation = declarationsOf(layer, kernel).violation; !violation.empty())
        throw Error(violation);
    return tuned;
  };
  return crossover(layer, gpu, tunedAt(lower), tunedAt(upper));
} catch (const Error &) {
  return (lower.tokens + upper.tokens) / 2; // `choose` warns of the entry, if a call gets it.
}

const Selector::Entry &Selector::entryFor(const std::vector<Entry> &entries, std::int64_t tokens) const {
  const Entry *lower = nullptr, *upper = nullptr;
  for (const Entry &entry : entries) {
    if (entry.tokens < tokens && (!lower || entry.tokens > lower->tokens))
      lower = &entry;
    if (entry.tokens >= tokens && (!upper || entry.tokens < upper->tokens))
      upper = &entry;
  }
  if (lower && upper && lower->exact && upper->exact && upper->tokens > tokens &&
      upper->tokens <= 2 * kReach * lower->tokens) {
    const std::atomic_ref last(lower->lastTokens);
    if (last == 0)
      last = lastTokensOf(*lower, *upper);
    return tokens <= last ? *lower : *upper;
  }
  // A tie goes to the first in the file, as in vLLM.
  return *std::ranges::min_element(entries, {},
                                   [&](const Entry &entry) { return std::abs(entry.tokens - tokens); });
}

Selector::Point Selector::pointFor(std::int64_t tokens) const {
  if (layer.batchInvariant)
    tokens = invariantTokens(layer);
  for (int table = 0; table < std::ssize(sources); ++table) {
    const std::vector<Entry> &entries = sources[table].entries;
    const auto [least, most] = std::ranges::minmax_element(entries, {}, &Entry::tokens);
    // Configs stop changing at the top of the ladder.
    if (tokens * kReach < least->tokens || (tokens > most->tokens * kReach && most->tokens < kLadder.back()))
      continue;
    if (const Entry &entry = entryFor(entries, tokens); tokens <= entry.mostTokens)
      return {table, entry.tokens};
  }
  return {-1, rungFor(layer, tokens)};
}

std::string Selector::sourceOf(Point point) const {
  return point.table < 0 ? "the cost model" : sources[point.table].path;
}

std::vector<Selector::Point> Selector::points(std::int64_t maxTokens) const {
  // Past this, the choice no longer changes.
  std::int64_t last = rungFor(layer, kMostRoutes);
  for (const Source &source : sources)
    last = std::max(last, std::ranges::max(source.entries, {}, &Entry::tokens).tokens);
  std::set<Point> all;
  for (std::int64_t tokens = 1; tokens <= std::min({maxTokens, kReach * last + 1, kMostRoutes}); ++tokens)
    all.insert(pointFor(tokens));
  return {all.begin(), all.end()};
}

Selector::Choice Selector::choose(Point point) const {
  const Workload workload{layer, gpu, point.tokens};
  if (point.table < 0)
    return {
        defaultConfig(workload), "cost model", "",
        fmt::format("{}, so the cost model chose for {} tokens",
                    sources.empty()
                        ? "no table of this name has entries for this hidden size, top-k, routing and format"
                        : "no table has a token count this near",
                    point.tokens)};

  const Source &source = sources[point.table];
  const Entry &entry = *std::ranges::find(source.entries, point.tokens, &Entry::tokens);
  const std::string nearest = fmt::format("the entry for {} tokens serves this count", point.tokens);
  if (const auto &tuned = entry.exact) {
    try {
      Config config = parseConfig(layer, tuned->config);
      if (const std::string reason = whyInvalid(layer, config); !reason.empty())
        throw Error(reason);
      // What fitted the registers in the layer and the build that were tuned may not fit in these.
      if (const auto slowed = slowedKernels(layer, config, kMinorSpillBytes); !slowed.empty())
        throw Error(
            fmt::format("{} needs more registers than {} has", slowed.front().name, layer.target->name));
      return {std::move(config), source.origin, source.path,
              fmt::format("{}, and its sidecar has the config, {} with {}{}", nearest,
                          tuned->measured ? "measured" : "estimated and not measured", tuned->versions,
                          tuned->versions == currentVersions() || source.origin == "shipped"
                              ? ""
                              : "; this is " + currentVersions() + ", so tune again"),
              tuned};
    } catch (const Error &error) {
      warn(fmt::format("{}: the config for {} tokens cannot run, so the nearest does: {}",
                       sidecarOf(source.path), point.tokens, error.what()));
    }
  }
  if (!entry.exact && sharedBytesOf(layer, entry.keys) > layer.target->sharedBytesPerBlock(1))
    warn(
        fmt::format("{}: tiles that need more shared memory than {} has are replaced by the nearest that fit",
                    source.path, layer.target->name));
  Config config = realize(workload, entry.keys);
  if (!slowedKernels(layer, config).empty()) {
    warn(fmt::format("{}: tiles that need more registers than {} has are replaced by ones that fit",
                     source.path, layer.target->name));
    config = withoutSlowdown(workload, config);
  }
  return {std::move(config), source.origin, source.path,
          fmt::format("{}, and this is the nearest to its keys that can run: {}", nearest,
                      toJson(entry.keys).dump())};
}

} // namespace moejit::runtime
