// The split variant: a kernel for each of an expert's two GEMMs, with the intermediate in memory between
// them. It runs every layer.

#include "runtime/variants/registry.h"
#include "runtime/variants/tiled_estimator.h"
#include "runtime/variants/tiled_variant.h"

#include <numeric>

namespace moejit::runtime {
namespace {

class GateUpEstimator final : public TiledEstimator {
public:
  using TiledEstimator::TiledEstimator;

  bool mayRun() const override { return gateUpMayRun(); }
  Estimate estimate() const override { return estimateOf(gateUpWork(1)); }
};

class DownEstimator final : public TiledEstimator {
public:
  using TiledEstimator::TiledEstimator;

  bool mayRun() const override { return tilingMayRun() && downGemm().mayRun(); }

  Estimate estimate() const override {
    const GemmCost gemm = downGemm();
    const double gemmsPerTile = std::ceil(problem.hidden / tiling.blockN);
    const double itemsPerTile = std::ceil(gemmsPerTile / tiling.chunks);
    // A tile's last item can be short, but where blocks stride past it, the busiest never gets it.
    const bool stridesPast =
        std::gcd(static_cast<int>(itemsPerTile), static_cast<int>(problem.multiprocessors)) > 1;
    const double gemmsPerItem = stridesPast ? tiling.chunks : gemmsPerTile / itemsPerTile;
    return estimateOf({.itemsPerTile = itemsPerTile,
                       .cyclesPerItem = gemm.cycles() * gemmsPerItem,
                       .loadedBytesPerItem = gemm.loadedBytes() * gemmsPerItem,
                       .stageBytes = gemm.stageBytes(),
                       .expertBytes = problem.hidden * problem.intermediate * problem.weightBytes,
                       .weightRows = tiling.blockN,
                       .depth = problem.intermediate,
                       .resultColumns = problem.hidden,
                       .fetchesBeforeWaiting = true,
                       .maySpill = gemm.maySpill()});
  }

private:
  GemmCost downGemm() const {
    return {problem, tiling, GemmCost::Activations::Intermediate, tiling.blockN, tiling.blockK};
  }
};

class SplitVariant final : public TiledVariant {
public:
  std::vector<std::string> kernels() const override { return {"gate_up", "down"}; }

  std::unique_ptr<KernelEstimator> estimator(const Problem &problem, std::string_view kernel) const override {
    if (kernel == "gate_up")
      return std::make_unique<GateUpEstimator>(problem);
    return std::make_unique<DownEstimator>(problem);
  }

  double helperLaunchTime(const Problem &problem, const Config &config) const override {
    double time = TiledVariant::helperLaunchTime(problem, config);
    if (problem.constants.preparesIntermediate && config.front()("H_GROUP") == 0)
      time += passTime(problem, problem.costs.quantizeLaunch, 3 * problem.routes * problem.intermediate);
    return time;
  }

private:
  std::vector<Launch> gemmLaunches(const Layer &layer, const Config &config) const override {
    const KernelConfig &gateUp = config.front(), &down = config.back();
    std::vector<Launch> all{tiledLaunch(layer, gateUp)};
    if (!declarationsOf(layer, gateUp).exported<bool>("finishes_intermediate")) {
      all.back().bindings["h.values"] = &Operands::h;
      all.push_back(intermediateLaunch(layer, gateUp("SORTED") != 0));
    }
    all.push_back(tiledLaunch(layer, down));
    return all;
  }
};

} // namespace

const Variant &splitVariant() {
  static const SplitVariant kVariant;
  return kVariant;
}

} // namespace moejit::runtime
