#pragma once

namespace moejit::runtime {

/// The cost model's constants. `fit-cost-model` fits them to recorded timings, and prints them in this order.
struct CostConstants {
  // Cycles of an SM, for a product of tiles.
  double tensorFactor = 0.833;     ///< Per cycle of the tensor cores at their peak.
  double perStep = 77.3;           ///< A trip through the ring.
  double perSecondRing = 10.6;     ///< More for each step, with two rings.
  double perDrain = 35.4;          ///< A wait for the tensor cores with nothing else in flight.
  double perScaling = 1.26;        ///< Scaling 128 accumulators.
  double perSecondScale = 0.991;   ///< More, if the activations have groups too.
  double perResult = 479;          ///< An epilogue.
  double perHiddenValue = 8.01;    ///< 128 accumulators of the first product's epilogue.
  double perOutputValue = 5.23;    ///< And of the second's.
  double swapEpilogue = 0.668;     ///< A factor on those, with SWAP.
  double perItem = 933;            ///< Finding a tile and its routes.
  double perLoadedByte = 0.00871;  ///< From L2.
  double perGatheredByte = 0.0101; ///< More, for a row that is gathered.
  double perNarrowByte = 0.0127;   ///< More, for rows that are fetched in less than 128 bytes.
  // The share of a warpgroup's time off the tensor cores that still counts.
  double twoWarpgroups = 0.761, twoTeams = 0.442, twoBlocks = 0.839, overlapped = 0.886;

  // Microseconds.
  double latency = 0.962;       ///< Of memory under load.
  double launch = 1.47;         ///< A product's set-up and first loads.
  double earlyWeights = 0.536;  ///< Saved where weights have a ring of their own.
  double tail = 0.0398;         ///< The share of an item's time for which the GPU is left half used.
  double sharpness = 3.56;      ///< Of the norm that blends limits. Infinity would take the largest.
  double readFactor = 1.02;     ///< On the time that memory needs at its peak.
  double shortRun = 3.7;        ///< Bytes lost for each run of a row that a step reads.
  double writeFactor = 0.416;   ///< For the results.
  double streamGain = 0.02;     ///< With STREAM.
  double streamLoss = 0.02;     ///< And for each further tile of an expert.
  double cacheBytes = 1.65e+07; ///< What L2 keeps between the blocks that share it.
  double missFactor = 0.676;    ///< On operands that are read again beyond that.

  // The templates for single tokens.
  double vectorLaunch = 2.35, vectorItem = 0.0892, vectorStep = 0.465;
  double vectorWeight = 1.15e-07; ///< Per weight, on the whole GPU.
  double vectorRun = 2.29;        ///< Weights that a run costs beside its own.
  double vectorReduction = 1.59;  ///< And that a partial sum does.
  double vectorRead = 0.936, vectorReread = 0.72;

  // The other launches.
  double quantizeLaunch = 1.18, sortLaunch = 2.63, sortRoute = 9.16e-05, combineLaunch = 1.87,
         passFactor = 1.6;
};

} // namespace moejit::runtime
