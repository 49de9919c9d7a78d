#include "runtime/variants/tiled_estimator.h"

namespace moejit::runtime {
namespace {

constexpr double kStagingBytes = 32768, kEpilogueBytes = 4096, kMostStages = 16;

} // namespace

TiledEstimator::TiledEstimator(const Problem &problem) : problem(problem) {
  bind("BLOCK_M", tiling.blockM, Role::Registers);
  bind("BLOCK_N", tiling.blockN, Role::Registers);
  bind("BLOCK_K", tiling.blockK, Role::Registers);
  bind("WARPGROUPS", tiling.warpgroups, Role::Registers);
  bind("OVERLAP", tiling.overlap, Role::Registers);
  bind("SORTED", tiling.sorted, Role::Major);
  bind("H_GROUP", tiling.hGroup, Role::Major);
  bind("SWAP", tiling.swap, Role::Major);
  bind("TEAMS", tiling.teams, Role::Major);
  bind("BLOCKS_PER_SM", tiling.blocksPerSm, Role::Major);
  bind("CHUNKS", tiling.chunks, Role::Major);
  bind("QUANTIZES", tiling.quantizes, Role::Major);
  bind("CLUSTER", tiling.cluster, Role::Major);
  bind("SPLIT_K", tiling.splitK, Role::Major);
  bind("HEIGHTS", tiling.heights, Role::Minor);
  bind("TICKETS", tiling.tickets, Role::Minor);
  bind("PREFETCH", tiling.prefetch, Role::Minor);
  bind("BULK", tiling.bulk, Role::Minor);
  bind("STAGES", tiling.stages, Role::Minor);
  bind("RINGS", tiling.rings, Role::Minor);
  bind("GROUP_M", tiling.groupM, Role::Minor);
  bind("STREAM", tiling.stream, Role::Minor);
}

bool TiledEstimator::tilingMayRun() const {
  const bool suitsUnsorted = tiling.blockM <= (problem.constants.fewExperts ? 16 : 8) &&
                             tiling.tickets == 0 && tiling.prefetch == 0 && tiling.bulk == 0;
  const bool suitsHeights = tiling.sorted > 0 && tiling.teams == 1 && tiling.blockM >= 16 * tiling.heights;
  return tiling.blocksPerSm * tiling.teams * tiling.warpgroups <= 2 && (tiling.sorted > 0 || suitsUnsorted) &&
         (tiling.cluster == 1 || tiling.blockM >= 64) && (tiling.heights == 1 || suitsHeights);
}

GemmCost TiledEstimator::gateUpGemm() const {
  return {problem, tiling, GemmCost::Activations::Input, problem.halves * tiling.blockN, tiling.blockK};
}

bool TiledEstimator::gateUpMayRun() const {
  const bool suitsSplitK =
      tiling.blockM <= 16 && tiling.teams == 1 && divides(tiling.splitK * tiling.blockK, problem.hidden) &&
      divides(tiling.splitK * real(std::max<std::int64_t>(problem.layer.blockColumns, 1)), problem.hidden);
  return (tiling.splitK == 1 || suitsSplitK) && tilingMayRun() &&
         (tiling.quantizes == 0 || tiling.sorted == 0) &&
         (tiling.hGroup == 0 || divides(tiling.hGroup, tiling.blockN)) && gateUpGemm().mayRun();
}

TiledEstimator::Work TiledEstimator::gateUpWork(double count) const {
  const GemmCost gemm = gateUpGemm();
  return {.itemsPerTile = std::ceil(problem.intermediate / tiling.blockN) / count * tiling.splitK,
          .cyclesPerItem = gemm.cycles() * count,
          .loadedBytesPerItem = gemm.loadedBytes() * count,
          .stageBytes = gemm.stageBytes(),
          .expertBytes = problem.hidden * problem.intermediate * problem.weightBytes * problem.halves,
          .weightRows = problem.halves * tiling.blockN,
          .depth = problem.hidden,
          .resultColumns = problem.intermediate,
          .fetchesBeforeWaiting =
              tiling.sorted == 0 && tiling.quantizes == 0 && problem.constants.preparesInput,
          .maySpill = gemm.maySpill()};
}

TiledEstimator::Tiles TiledEstimator::tiles() const {
  if (tiling.sorted > 0) {
    Tiles &known = knownTiles[{tiling.blockM, tiling.cluster, tiling.heights}];
    return known.count > 0 ? known : known = sortedTiles();
  }
  const Layer &layer = problem.layer;
  const double experts = real(layer.experts);
  auto expertsAmong = [&](double routes) {
    return experts * (1 - std::pow(1 - 1 / real(layer.routedExperts()), routes));
  };
  const double scanLength = problem.constants.fewExperts ? tiling.blockM : 1,
               all = problem.tokens * real(layer.topk);
  const double fullScans = std::ceil(all / scanLength) - 1,
               inLast = expertsAmong(all - fullScans * scanLength);
  return {std::max(problem.activeExperts, fullScans * expertsAmong(scanLength) + inLast),
          fullScans * scanLength + (scanLength > 1 ? inLast : 1)};
}

// An expert's load is close to normal. It has one tile more for each multiple of a tile's routes that it
// exceeds, and its last tile grows likewise with each height.
TiledEstimator::Tiles TiledEstimator::sortedTiles() const {
  const double experts = real(problem.layer.experts), mean = problem.routes / experts;
  auto expertsAbove = [&](double routes) {
    return routes == 0                ? problem.activeExperts
           : routes >= problem.tokens ? 0
                                      : experts * std::erfc((routes + 0.5 - mean) / std::sqrt(2 * mean)) / 2;
  };
  auto heightAt = [&](int level) {
    return std::min(tiling.blockM, 16 * std::ceil(tiling.blockM * level / (16 * tiling.heights)));
  };
  double count = 0, rows = 0;
  for (int full = 0; full == 0 || expertsAbove(full * tiling.blockM * tiling.cluster) > 1e-9; ++full) {
    count += expertsAbove(full * tiling.blockM * tiling.cluster);
    for (int level = 0; level < tiling.heights; ++level)
      rows += expertsAbove((full * tiling.blockM + heightAt(level)) * tiling.cluster) *
              (heightAt(level + 1) - heightAt(level));
  }
  return {count * tiling.cluster, count * tiling.cluster, rows / count / tiling.blockM};
}

double TiledEstimator::memoryTime(const Work &work, double tileCount) const {
  const CostConstants &costs = problem.costs;
  const double runBytes =
      problem.weightBytes * (tiling.blockK >= work.depth ? work.weightRows * work.depth : tiling.blockK);
  const double lostPerRun = costs.shortRun + (problem.hasScalesInEachRow() ? costs.scaleRun : 0) +
                            (problem.rowsStraddleLines(work.depth) ? costs.straddledRun : 0);
  double bytes = problem.activeExperts * work.expertBytes * (costs.readFactor + lostPerRun / runBytes) +
                 problem.routes * work.depth * problem.operandBytes +
                 problem.routes * work.resultColumns * 2 * costs.writeFactor;
  // Tiles of one expert share its weights only if they run together, or if L2 keeps them for long enough.
  const double together =
      std::max(tiling.groupM, problem.multiprocessors * tiling.blocksPerSm / work.itemsPerTile);
  const double furtherTiles = tileCount / tiling.cluster / problem.activeExperts - 1;
  const double missed = tiling.sorted == 0 ? 1
                                           : work.expertBytes / (work.expertBytes + costs.cacheBytes) *
                                                 std::min(1.0, costs.missFactor / together);
  bytes += furtherTiles * problem.activeExperts * work.expertBytes * missed +
           (tiling.groupM - 1) * 1e-3 * work.expertBytes;
  bytes -= std::min(bytes / 4, std::sqrt(tiling.prefetch) * costs.prefetchedBytes);
  return bytes / problem.bytesPerMicrosecond *
         (1 + tiling.stream * (furtherTiles * costs.streamLoss - costs.streamGain));
}

Estimate TiledEstimator::estimateOf(const Work &work) const {
  const CostConstants &costs = problem.costs;
  const double multiprocessors = problem.multiprocessors;
  const double stagingBytes = tiling.bulk > 0 ? 2 * 1024 * tiling.bulk * tiling.teams
                                              : std::min(tiling.blockM * tiling.blockN * 2 * tiling.teams,
                                                         kStagingBytes / tiling.blocksPerSm);
  const double reservedBytes = stagingBytes + kEpilogueBytes * tiling.teams + work.residentBytes;
  const double sharedBytes = real(problem.layer.target->sharedBytesPerBlock(1)) / tiling.blocksPerSm;
  const double fitting = std::min(kMostStages, std::floor((sharedBytes - reservedBytes) / work.stageBytes));
  const double stages = tiling.stages > 0 ? tiling.stages : std::max(fitting, 2.0);

  // Places without an expert leave holes among the items, and some block may meet none of them.
  const auto [tileCount, places, meanHeight] = tiles();
  const double items = places * work.itemsPerTile;
  const double stagesInUse = tiling.overlap > 1 && problem.layer.blockColumns == 0 ? 1 : 0.5;
  const double bytesInFlight =
      (stages - stagesInUse) * work.stageBytes * std::clamp(items / multiprocessors, 1.0, tiling.blocksPerSm);
  const double cycles = work.cyclesPerItem * (1 - costs.heightGain * (1 - meanHeight)) *
                            (1 + costs.perHeight * (tiling.heights - 1)) +
                        costs.perItem + tiling.tickets * costs.perTicket;
  const double itemTime = blend(cycles / problem.cyclesPerMicrosecond,
                                work.loadedBytesPerItem / bytesInFlight * costs.latency, costs.sharpness);
  // The number of tiles varies with the routing, which blurs the number of waves.
  const double spread =
      std::abs(places - std::round(places)) > 0.01 ? 0.5 * work.itemsPerTile * std::sqrt(tileCount) : 0;
  const double waves = (std::ceil((items + spread) / multiprocessors) + std::ceil(items / multiprocessors) +
                        std::ceil(std::max(items - spread, 1.0) / multiprocessors)) /
                       3;

  // The helper launches are estimated from the shared tunables alone, so the one that QUANTIZES saves counts
  // here.
  const double start = costs.launch -
                       (tiling.rings > 1 && work.fetchesBeforeWaiting ? costs.earlyWeights : 0) -
                       tiling.quantizes * costs.quantizeLaunch;
  // With `mma.sync`, overlapping gains nothing and only holds registers.
  const bool overlapsInVain = tiling.overlap > 1 && !problem.layer.target->multipliesAsynchronously();
  // Without tickets, nothing evens out a slow SM, nor one that gets more than its share of full tiles.
  const double lateness = tiling.tickets > 0 || waves <= 1
                              ? 1
                              : 1 + costs.drift + costs.heightGain * (1 - meanHeight) / std::sqrt(waves);
  return {.microseconds = start +
                          lateness * blend(waves * itemTime, memoryTime(work, tileCount), costs.sharpness) +
                          costs.tail * itemTime,
          .doubtful = work.maySpill || overlapsInVain || stages > fitting};
}

} // namespace moejit::runtime
