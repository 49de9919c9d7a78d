#pragma once

namespace moejit::runtime {

/// The cost model's constants. `fit-cost-model` fits them to recorded timings, and prints them in this order.
struct CostConstants {
  // Cycles of an SM, for a product of tiles.
  double tensorFactor = 0.769;        ///< Per cycle of the tensor cores at their peak.
  double perStep = 57.1;              ///< A trip through the ring.
  double perSecondRing = 14.9;        ///< More for each step, with two rings.
  double perDrain = 6.44;             ///< A wait for the tensor cores with nothing else in flight.
  double perScaling = 0.315;          ///< Scaling 128 accumulators.
  double perSecondScale = 2.74;       ///< More, if the activations have groups too.
  double perResult = 190;             ///< An epilogue.
  double perIntermediateValue = 4.57; ///< 128 accumulators of the first product's epilogue.
  double perOutputValue = 14.2;       ///< And of the second's.
  double swapEpilogue = 1.14;         ///< A factor on those, with SWAP.
  double perItem = 759;               ///< Finding a tile and its routes.
  double perLoadedByte = 0.0139;      ///< From L2.
  double perGatheredByte = 0.00352;   ///< More, for a row that is gathered.
  double perNarrowByte = 0.0131;      ///< More, for rows that are fetched in less than 128 bytes.
  double perTicket = 150;             ///< More for an item that is taken by ticket.
  double perClusterStep = 40;         ///< More for each step, with multicast.
  double multicastGain = 0.5;         ///< The share of another block's reads that multicast saves.
  double perClusterSum = 2500;        ///< With SPLIT_K.
  double bulkEpilogue = 1.0;          ///< A factor on the second product's epilogue, with BULK.
  double perHeight = 0.005; ///< The share of an item's time that the code for a further height adds.
  double heightGain = 0.6;  ///< The share of an item's time that shrinks with its height.
  // Factors on a format's `dequantizeCycles`.
  double dequantizing = 1, dequantizingToFp8 = 1;
  // A step of dequantised weights ends with products that nothing overlaps, unless another block does.
  double dequantizedTail = 480, overlappedTail = 60;
  // The share of a warpgroup's time off the tensor cores that still counts.
  double twoWarpgroups = 0.903, twoTeams = 0.752, twoBlocks = 0.952, overlapped = 0.845;

  // Microseconds.
  double latency = 0.938;         ///< Of memory under load.
  double launch = 1.93;           ///< A product's set-up and first loads.
  double earlyWeights = 0.327;    ///< Saved where weights have a ring of their own.
  double tail = 0.0147;           ///< The share of an item's time for which the GPU is left half used.
  double drift = 0.012;           ///< The share by which the slowest SM is late, unless items go by ticket.
  double sharpness = 3.65;        ///< Of the norm that blends limits. Infinity would take the largest.
  double readFactor = 1.04;       ///< On the time that memory needs at its peak.
  double shortRun = 1.36;         ///< Bytes lost for each run of a row that a step reads.
  double writeFactor = 0.157;     ///< For the results.
  double streamGain = 0.00575;    ///< With STREAM.
  double streamLoss = 0.0768;     ///< And for each further tile of an expert.
  double cacheBytes = 3.21e+06;   ///< What L2 keeps between the blocks that share it.
  double prefetchedBytes = 8e+05; ///< Saved with PREFETCH, by its square root.
  double missFactor = 6.64;       ///< On operands that are read again beyond that.

  // The templates for single tokens.
  double vectorLaunch = 2.48, vectorItem = 0.0267, vectorStep = 0.237;
  double vectorWeight = 1.68e-07; ///< Per weight, on the whole GPU.
  double vectorNibble = 1.5;      ///< A factor on that, for weights of 4 bits.
  double vectorRun = 1;           ///< Weights that a run costs beside its own.
  double vectorReduction = 0.521; ///< And that a partial sum does.
  double vectorRead = 0.949, vectorReread = 0.278;

  // The other launches.
  double quantizeLaunch = 1.17, sortLaunch = 2.73, sortRoute = 0.000264, combineLaunch = 1.14,
         passFactor = 1.3;
};

} // namespace moejit::runtime
