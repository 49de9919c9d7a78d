#pragma once

#include "runtime/variants/gemm_cost.h"

namespace moejit::runtime {

/// What the estimators of all kernels on the tensor cores share. Such a kernel is limited by memory, and by
/// its busiest SM. That SM is limited by its GEMMs, or by the latency that its pipeline cannot cover.
class TiledEstimator : public KernelEstimator {
public:
  explicit TiledEstimator(const Problem &problem);

protected:
  /// The work of one kernel.
  struct Work {
    double itemsPerTile = 1;
    double cyclesPerItem = 0, loadedBytesPerItem = 0;
    double stageBytes = 0;    ///< Of shared memory, for each stage of the pipeline.
    double residentBytes = 0; ///< And beside the pipeline and the results' staging.
    double expertBytes = 0;   ///< The weights that the kernel reads of one expert.
    /// The GEMM whose steps read those, and the activations.
    double weightRows = 0, depth = 0;
    double resultColumns = 0;
    bool fetchesBeforeWaiting = false; ///< For the previous launch, if the weights have a ring of their own.
    bool maySpill = false;
  };

  /// The rules of templates/lib/tiling.tile.
  bool tilingMayRun() const;
  Estimate estimateOf(const Work &work) const;

  /// For a kernel that has the first GEMM: that GEMM, its rules, and its work for `count` GEMMs an item.
  GemmCost gateUpGemm() const;
  bool gateUpMayRun() const;
  Work gateUpWork(double count) const;

  const Problem &problem;
  Tiling tiling;

private:
  /// On average: the tiles, and the places in the schedule, which may be empty if routes are unsorted.
  struct Tiles {
    double count, places;
    double meanHeight = 1; ///< As a share of BLOCK_M.
  };

  Tiles tiles() const;
  Tiles sortedTiles() const;
  double memoryTime(const Work &work, double tileCount) const;

  mutable std::map<std::array<double, 3>, Tiles> knownTiles; ///< By BLOCK_M, CLUSTER and HEIGHTS.
};

} // namespace moejit::runtime
