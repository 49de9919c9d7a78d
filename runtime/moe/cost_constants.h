#pragma once

namespace moejit::runtime {

/// The cost model's constants. `fit-cost-model` fits them to recorded timings, and prints them in this order.
struct CostConstants {
  // Cycles of an SM, for a product of tiles.
  double tensorFactor = 0.787;      ///< Per cycle of the tensor cores at their peak.
  double perStep = 84.9;            ///< A trip through the ring.
  double perSecondRing = 11.6;      ///< More for each step, with two rings.
  double perDrain = 21.5;           ///< A wait for the tensor cores with nothing else in flight.
  double perScaling = 0.995;        ///< Scaling 128 accumulators.
  double perSecondScale = 1.23;     ///< More, if the activations have groups too.
  double perResult = 437;           ///< An epilogue.
  double perHiddenValue = 6.77;     ///< 128 accumulators of the first product's epilogue.
  double perOutputValue = 6.06;     ///< And of the second's.
  double swapEpilogue = 0.823;      ///< A factor on those, with SWAP.
  double perItem = 1.15e+03;        ///< Finding a tile and its routes.
  double perLoadedByte = 0.0125;    ///< From L2.
  double perGatheredByte = 0.00759; ///< More, for a row that is gathered.
  double perNarrowByte = 0.0125;    ///< More, for rows that are fetched in less than 128 bytes.
  // The share of a warpgroup's time off the tensor cores that still counts.
  double twoWarpgroups = 0.834, twoTeams = 0.674, twoBlocks = 0.898, overlapped = 0.995;

  // Microseconds.
  double latency = 0.902;       ///< Of memory under load.
  double launch = 1.4;          ///< A product's set-up and first loads.
  double earlyWeights = 0.623;  ///< Saved where weights have a ring of their own.
  double tail = 0.0162;         ///< The share of an item's time for which the GPU is left half used.
  double sharpness = 3.55;      ///< Of the norm that blends limits. Infinity would take the largest.
  double readFactor = 1.03;     ///< On the time that memory needs at its peak.
  double shortRun = 2.33;       ///< Bytes lost for each run of a row that a step reads.
  double writeFactor = 0.277;   ///< For the results.
  double streamGain = 0.0074;   ///< With STREAM.
  double streamLoss = 0.133;    ///< And for each further tile of an expert.
  double cacheBytes = 1.31e+07; ///< What L2 keeps between the blocks that share it.
  double missFactor = 0.952;    ///< On operands that are read again beyond that.

  // The templates for single tokens.
  double vectorLaunch = 2.45, vectorItem = 0.0427, vectorStep = 0.447;
  double vectorWeight = 1.19e-07; ///< Per weight, on the whole GPU.
  double vectorRun = 1.68;        ///< Weights that a run costs beside its own.
  double vectorReduction = 0.86;  ///< And that a partial sum does.
  double vectorRead = 0.946, vectorReread = 0.614;

  // The other launches.
  double quantizeLaunch = 1.42, sortLaunch = 2.57, sortRoute = 0.000104, combineLaunch = 1.78,
         passFactor = 1.69;
};

} // namespace moejit::runtime
