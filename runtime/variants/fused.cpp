// The fused variant: one kernel for both of an expert's GEMMs, with the intermediate in shared memory. It
// suits narrow shards.

#include "runtime/variants/registry.h"
#include "runtime/variants/tiled_estimator.h"
#include "runtime/variants/tiled_variant.h"

namespace moejit::runtime {
namespace {

class FusedEstimator final : public TiledEstimator {
public:
  explicit FusedEstimator(const Problem &problem) : TiledEstimator(problem) {
    bind("DOWN_N", downN, Role::Registers);
  }

  bool mayRun() const override {
    return !problem.layer.dequantizes() && !problem.layer.format().isW4A4() && problem.intermediate <= 512 &&
           tiling.teams == 1 && gateUpMayRun() && downGemm().mayRun();
  }

  Estimate estimate() const override {
    const double gateUpCount = std::ceil(problem.intermediate / tiling.blockN);
    const double downCount = std::ceil(problem.hidden / downN);
    const GemmCost down = downGemm();
    Work work = gateUpWork(gateUpCount);
    work.cyclesPerItem += downCount * down.cycles();
    work.loadedBytesPerItem += downCount * down.loadedBytes();
    work.stageBytes = std::max(work.stageBytes, down.stageBytes());
    // The intermediate in 16 bits, and in 8 too if it is quantised.
    work.residentBytes = tiling.blockM * gateUpCount * tiling.blockN * (problem.layer.quantizes() ? 3 : 2);
    work.expertBytes += problem.hidden * problem.intermediate * problem.weightBytes;
    work.resultColumns = problem.hidden;
    work.maySpill = work.maySpill || down.maySpill();
    return estimateOf(work);
  }

private:
  GemmCost downGemm() const {
    return {problem, tiling, GemmCost::Activations::IntermediateInSharedMemory, downN, problem.intermediate};
  }

  double downN = 0;
};

class FusedVariant final : public TiledVariant {
public:
  std::vector<std::string> kernels() const override { return {"fused"}; }

  std::unique_ptr<KernelEstimator> estimator(const Problem &problem,
                                             std::string_view /*kernel*/) const override {
    return std::make_unique<FusedEstimator>(problem);
  }

private:
  std::vector<Launch> gemmLaunches(const Layer &layer, const Config &config) const override {
    return {tiledLaunch(layer, config.front())};
  }
};

} // namespace

const Variant &fusedVariant() {
  static const FusedVariant kVariant;
  return kVariant;
}

} // namespace moejit::runtime
