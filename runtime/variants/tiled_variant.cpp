#include "runtime/variants/tiled_variant.h"

namespace moejit::runtime {

Launch TiledVariant::tiledLaunch(const Layer &layer, const KernelConfig &kernel) {
  const std::int64_t routesPerTile = kernel("SORTED") ? kernel("CLUSTER") * kernel("BLOCK_M") : 1;
  const auto itemsPerTile = declarationsOf(layer, kernel).exported<std::int64_t>("items_per_tile");
  auto items = [=](std::int64_t tokens) {
    // Each expert may have one tile that is not full.
    const std::int64_t routes = tokens * layer.topk;
    return std::min(routes, routes / routesPerTile + layer.experts) * itemsPerTile;
  };
  Launch launch{programOf(layer, kernel), usualBindings(), items, /*persistent=*/true};
  if (kernel("QUANTIZES"))
    launch.bindings["x.values"] = &Operands::x;
  return launch;
}

std::vector<Launch> TiledVariant::launches(const Layer &layer, const Config &config) const {
  const KernelConfig &first = config.front();
  const compiler::Declarations declared = declarationsOf(layer, first);
  const auto soleRouteMark = declared.exported<std::int64_t>("sole_local_route");
  const bool preparesInput = declared.exported<bool>("prepares_input") && !first("QUANTIZES");
  const bool resultsInSlots = config.back()("BULK") > 0;
  std::vector<Launch> all;
  if (preparesInput)
    all.push_back(inputLaunch(layer));
  if (first("SORTED"))
    all.push_back(sortLaunch(layer, {first("CLUSTER") * first("BLOCK_M"), soleRouteMark, preparesInput,
                                     first("PREFETCH") > 0, resultsInSlots}));
  std::ranges::move(gemmLaunches(layer, config), std::back_inserter(all));
  if (layer.topk > 1)
    all.push_back(combineLaunch(layer, soleRouteMark != 0, resultsInSlots));
  return all;
}

double TiledVariant::passTime(const Problem &problem, double fixed, double bytes) {
  return fixed + problem.costs.passFactor * bytes / problem.bytesPerMicrosecond;
}

double TiledVariant::helperLaunchTime(const Problem &problem, const Config &config) const {
  const CostConstants &costs = problem.costs;
  double time = 0;
  if (problem.constants.preparesInput)
    time += passTime(problem, costs.quantizeLaunch, 3 * problem.tokens * problem.hidden);
  if (config.front()("SORTED"))
    time += costs.sortLaunch + costs.sortRoute * problem.routes;
  if (problem.layer.topk > 1)
    time += passTime(problem, costs.combineLaunch, 2 * (problem.routes + problem.tokens) * problem.hidden);
  return time;
}

TritonConfig TiledVariant::sixKeys(const Layer &layer, const Config &config) const {
  const KernelConfig &first = config.front();
  return {.blockM = first("BLOCK_M"),
          .blockN = layer.activation.halves * first("BLOCK_N"), // Triton counts gate and up rows.
          .blockK = first("BLOCK_K"),
          .groupM = first("GROUP_M", 1),
          .warps = 4 * first("WARPGROUPS"),
          .stages = first("STAGES") > 0 ? first("STAGES") : 4};
}

bool TiledVariant::suitsOnlyFewTokens(const Config &config) const {
  // Unsorted, an expert is read once for each scan of routes that names it.
  const auto sorted = config.front().tunables.find("SORTED");
  return sorted != config.front().tunables.end() && sorted->second == Constant(false);
}

} // namespace moejit::runtime
