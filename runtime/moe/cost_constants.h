#pragma once

namespace moejit::runtime {

/// The cost model's constants. `fit-cost-model` fits them to recorded timings, and prints them in this order.
struct CostConstants {
  // Cycles of an SM, for a product of tiles.
  double tensorFactor = 0.627;      ///< Per cycle of the tensor cores at their peak.
  double perStep = 72;              ///< A trip through the ring.
  double perSecondRing = 13.1;      ///< More for each step, with two rings.
  double perDrain = 8.37;           ///< A wait for the tensor cores with nothing else in flight.
  double perScaling = 0.243;        ///< Scaling 128 accumulators.
  double perSecondScale = 2.45;     ///< More, if the activations have groups too.
  double perResult = 245;           ///< An epilogue.
  double perHiddenValue = 4.79;     ///< 128 accumulators of the first product's epilogue.
  double perOutputValue = 16.5;     ///< And of the second's.
  double swapEpilogue = 1.03;       ///< A factor on those, with SWAP.
  double perItem = 1.12e+03;        ///< Finding a tile and its routes.
  double perLoadedByte = 0.0119;    ///< From L2.
  double perGatheredByte = 0.00489; ///< More, for a row that is gathered.
  double perNarrowByte = 0.0142;    ///< More, for rows that are fetched in less than 128 bytes.
  // The share of a warpgroup's time off the tensor cores that still counts.
  double twoWarpgroups = 0.895, twoTeams = 0.657, twoBlocks = 0.928, overlapped = 0.83;

  // Microseconds.
  double latency = 0.889;       ///< Of memory under load.
  double launch = 1.43;         ///< A product's set-up and first loads.
  double earlyWeights = 0.525;  ///< Saved where weights have a ring of their own.
  double tail = 0.0117;         ///< The share of an item's time for which the GPU is left half used.
  double sharpness = 3.32;      ///< Of the norm that blends limits. Infinity would take the largest.
  double readFactor = 1.03;     ///< On the time that memory needs at its peak.
  double shortRun = 2.05;       ///< Bytes lost for each run of a row that a step reads.
  double writeFactor = 0.171;   ///< For the results.
  double streamGain = 0.00457;  ///< With STREAM.
  double streamLoss = 0.186;    ///< And for each further tile of an expert.
  double cacheBytes = 5.11e+06; ///< What L2 keeps between the blocks that share it.
  double missFactor = 5.36;     ///< On operands that are read again beyond that.

  // The templates for single tokens.
  double vectorLaunch = 2.26, vectorItem = 0.0287, vectorStep = 0.385;
  double vectorWeight = 1.46e-07; ///< Per weight, on the whole GPU.
  double vectorRun = 1.49;        ///< Weights that a run costs beside its own.
  double vectorReduction = 0.585; ///< And that a partial sum does.
  double vectorRead = 0.981, vectorReread = 0.571;

  // The other launches.
  double quantizeLaunch = 1.37, sortLaunch = 2.75, sortRoute = 0.000151, combineLaunch = 1.91,
         passFactor = 1.66;
};

} // namespace moejit::runtime
