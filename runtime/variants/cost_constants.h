#pragma once

namespace moejit::runtime {

/// The cost model's constants. `fit-cost-model` fits them to recorded timings, and prints them in this order.
struct CostConstants {
  // Cycles of an SM, for a product of tiles.
  double tensorFactor = 0.741;        ///< Per cycle of the tensor cores at their peak.
  double perStep = 45;                ///< A trip through the ring.
  double perSecondRing = 13.4;        ///< More for each step, with two rings.
  double perDrain = 5.96;             ///< A wait for the tensor cores with nothing else in flight.
  double perScaling = 0.309;          ///< Scaling 128 accumulators.
  double perSecondScale = 1.92;       ///< More, if the activations have groups too.
  double perResult = 199;             ///< An epilogue.
  double perIntermediateValue = 4.53; ///< 128 accumulators of the first product's epilogue.
  double perOutputValue = 5.89;       ///< And of the second's.
  double swapEpilogue = 1.2;          ///< A factor on those, with SWAP.
  double perItem = 297;               ///< Finding a tile and its routes.
  double perLoadedByte = 0.00767;     ///< From L2.
  double perGatheredByte = 0.00346;   ///< More, for a row that is gathered.
  double perNarrowByte = 0.00984;     ///< More, for rows that are fetched in less than 128 bytes.
  double perScaleRow = 0.475;         ///< For each step and weight row that has scales of its own.
  double perTicket = 137;             ///< More for an item that is taken by ticket.
  double perClusterStep = 41.4;       ///< More for each step, with multicast.
  double multicastGain = 0.499;       ///< The share of another block's reads that multicast saves.
  double perClusterSum = 2830;        ///< With SPLIT_K.
  double bulkEpilogue = 1.22;         ///< A factor on the second product's epilogue, with BULK.
  double perHeight = 0.00581; ///< The share of an item's time that the code for a further height adds.
  double heightGain = 0.506;  ///< The share of an item's time that shrinks with its height.
  // Factors on a format's `dequantizeCycles`.
  double dequantizing = 0.986, dequantizingToFp8 = 1;
  // A step of dequantised weights ends with products that nothing overlaps, unless another block does.
  double dequantizedTail = 256, overlappedTail = 50.8;
  // The share of a warpgroup's time off the tensor cores that still counts.
  double twoWarpgroups = 0.996, twoTeams = 0.49, twoBlocks = 0.883, overlapped = 0.789;

  // Microseconds.
  double latency = 1.37;        ///< Of memory under load.
  double launch = 2.54;         ///< A product's set-up and first loads.
  double earlyWeights = 0.279;  ///< Saved where weights have a ring of their own.
  double tail = 0.0247;         ///< The share of an item's time for which the GPU is left half used.
  double drift = 0.00791;       ///< The share by which the slowest SM is late, unless items go by ticket.
  double sharpness = 3.72;      ///< Of the norm that blends limits. Infinity would take the largest.
  double readFactor = 1.02;     ///< On the time that memory needs at its peak.
  double shortRun = 1.54;       ///< Bytes lost for each run of a row that a step reads.
  double straddledRun = 5.77;   ///< More, if rows start inside a cache line.
  double scaleRun = 35.9;       ///< More, if each row has scales of its own.
  double writeFactor = 0.179;   ///< For the results.
  double streamGain = 0.00512;  ///< With STREAM.
  double streamLoss = 0.0803;   ///< And for each further tile of an expert.
  double cacheBytes = 3.08e+06; ///< What L2 keeps between the blocks that share it.
  double prefetchedBytes = 5.68e+05; ///< Saved with PREFETCH, by its square root.
  double missFactor = 3.12;          ///< On operands that are read again beyond that.

  // The templates for single tokens.
  double vectorLaunch = 3.02, vectorItem = 0.0279, vectorStep = 0.303;
  double vectorWeight = 1.68e-07; ///< Per weight, on the whole GPU.
  double vectorNibble = 1.2;      ///< A factor on that, for weights of 4 bits.
  double vectorRun = 1.15;        ///< Weights that a run costs beside its own.
  double vectorReduction = 0.575; ///< And that a partial sum does.
  double vectorRead = 0.974, vectorReread = 0.244;

  // The other launches.
  double quantizeLaunch = 1.94, sortLaunch = 2.12, sortRoute = 0.000305, combineLaunch = 1.2,
         passFactor = 1.33;
};

} // namespace moejit::runtime
