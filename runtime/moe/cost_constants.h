#pragma once

namespace moejit::runtime {

/// The cost model's constants. `fit-cost-model` fits them to recorded timings, and prints them in this order.
struct CostConstants {
  // Cycles of an SM, for a product of tiles.
  double tensorFactor = 1.1;     ///< Per cycle of the tensor cores at their peak.
  double perStep = 60;           ///< A trip through the ring.
  double perSecondRing = 10;     ///< More for each step, with two rings.
  double perDrain = 80;          ///< A wait for the tensor cores with nothing else in flight.
  double perScaling = 1;         ///< Scaling 128 accumulators.
  double perSecondScale = 0.5;   ///< More, if the activations have groups too.
  double perResult = 500;        ///< An epilogue.
  double perHiddenValue = 10;    ///< 128 accumulators of the first product's epilogue.
  double perOutputValue = 6;     ///< And of the second's.
  double swapEpilogue = 1;       ///< A factor on those, with SWAP.
  double perItem = 200;          ///< Finding a tile and its routes.
  double perLoadedByte = 0.02;   ///< From L2.
  double perGatheredByte = 0.02; ///< More, for a row that is gathered.
  double perNarrowByte = 0.01;   ///< More, for rows that are fetched in less than 128 bytes.
  // The share of a warpgroup's time off the tensor cores that still counts.
  double twoWarpgroups = 0.7, twoTeams = 0.55, twoBlocks = 0.55, overlapped = 0.8;

  // Microseconds.
  double latency = 1;        ///< Of memory under load.
  double launch = 2;         ///< A product's set-up and first loads.
  double earlyWeights = 0.5; ///< Saved where weights have a ring of their own.
  double tail = 0.3;         ///< The share of an item's time for which the GPU is left half used.
  double sharpness = 4;      ///< Of the norm that blends limits. Infinity would take the largest.
  double readFactor = 1.03;  ///< On the time that memory needs at its peak.
  double shortRun = 10;      ///< Bytes lost for each run of a row that a step reads.
  double writeFactor = 1;    ///< For the results.
  double cacheBytes = 20e6;  ///< What L2 keeps between the blocks that share it.
  double missFactor = 0.5;   ///< On operands that are read again beyond that.

  // The templates for single tokens.
  double vectorLaunch = 1.5, vectorItem = 1, vectorStep = 0.6;
  double vectorWeight = 1.5e-7; ///< Per weight, on the whole GPU.
  double vectorRun = 4;         ///< Weights that a run costs beside its own.
  double vectorReduction = 10;  ///< And that a partial sum does.
  double vectorRead = 1.05, vectorReread = 0.5;

  // The other launches.
  double quantizeLaunch = 1.5, sortLaunch = 2.5, sortRoute = 1e-4, combineLaunch = 1.5, passFactor = 1;
};

} // namespace moejit::runtime
