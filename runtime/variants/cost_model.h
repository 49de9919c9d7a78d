// Estimates how long a config takes, in microseconds, from its tunables alone.

#pragma once

#include "runtime/variants/cost_constants.h"
#include "runtime/variants/tiling.h"
#include "runtime/variants/workload.h"

namespace moejit::runtime {

class CostModel {
public:
  explicit CostModel(const Workload &workload, const CostConstants &constants = {});

  /// Infinite for nearly all that cannot fit the GPU, and for what is likely to spill registers.
  double kernelTime(const Tiling &tiling);
  /// The launches around the products, given the first product.
  double helperLaunchTime(const Tiling &first) const;
  double layerTime(const Config &config);

private:
  struct Gemm;
  /// On average: the tiles, and the places in the schedule, which may be empty if routes are unsorted.
  struct Tiles {
    double count, places;
  };

  Gemm gemm(const Tiling &tiling, double rows, double depth, double blockK, bool first) const;
  double tensorCycles(const Tiling &tiling, double tall, double wide, double columns, double depth) const;
  double registerRoom(const Tiling &tiling) const;
  double ofTiles(const Tiling &tiling);
  double ofVectors(const Tiling &tiling) const;
  Tiles tilesOf(const Tiling &tiling);

  Layer layer;
  CostConstants c;
  double tokens, routes, activeExperts, hidden, width, halves, weightBytes, operandBytes, multiprocessors,
      bandwidth, clock, flopsPerCycle;
  std::map<double, double> tilesByBlockM;
};

} // namespace moejit::runtime
