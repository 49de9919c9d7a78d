#pragma once

namespace moejit::runtime {

/// The cost model's constants. `fit-cost-model` fits them to recorded timings, and prints them in this order.
struct CostConstants {
  // Cycles of an SM, for a product of tiles.
  double tensorFactor = 0.845;        ///< Per cycle of the tensor cores at their peak.
  double perStep = 38.9;              ///< A trip through the ring.
  double perSecondRing = 13.3;        ///< More for each step, with two rings.
  double perDrain = 5.82;             ///< A wait for the tensor cores with nothing else in flight.
  double perScaling = 0.324;          ///< Scaling 128 accumulators.
  double perSecondScale = 1.55;       ///< More, if the activations have groups too.
  double perResult = 350;             ///< An epilogue.
  double perIntermediateValue = 5.94; ///< 128 accumulators of the first product's epilogue.
  double perOutputValue = 4.43;       ///< And of the second's.
  double swapEpilogue = 1.53;         ///< A factor on those, with SWAP.
  double perItem = 314;               ///< Finding a tile and its routes.
  double perLoadedByte = 0.00615;     ///< From L2.
  double perGatheredByte = 0.00308;   ///< More, for a row that is gathered.
  double perNarrowByte = 0.00743;     ///< More, for rows that are fetched in less than 128 bytes.
  double perScaleRow = 0.472;         ///< For each step and weight row that has scales of its own.
  double perTicket = 141;             ///< More for an item that is taken by ticket.
  double perClusterStep = 85.5;       ///< More for each step, with multicast.
  double multicastGain = 0.506;       ///< The share of another block's reads that multicast saves.
  double perClusterSum = 4900;        ///< With SPLIT_K.
  double bulkEpilogue = 0.956;        ///< A factor on the second product's epilogue, with BULK.
  double perHeight = 0.00663; ///< The share of an item's time that the code for a further height adds.
  double heightGain = 0.58;   ///< The share of an item's time that shrinks with its height.
  // Factors on a format's `dequantizeCycles`.
  double dequantizing = 1.01, dequantizingToFp8 = 1.42;
  // A step of dequantised weights ends with products that nothing overlaps, unless another block does.
  double dequantizedTail = 132, overlappedTail = 69.3;
  // The share of a warpgroup's time off the tensor cores that still counts.
  double twoWarpgroups = 0.876, twoTeams = 0.374, twoBlocks = 0.724, overlapped = 0.908;

  // Microseconds.
  double latency = 1.21;        ///< Of memory under load.
  double launch = 2.8;          ///< A product's set-up and first loads.
  double earlyWeights = 0.248;  ///< Saved where weights have a ring of their own.
  double tail = 0.176;          ///< The share of an item's time for which the GPU is left half used.
  double drift = 0.00623;       ///< The share by which the slowest SM is late, unless items go by ticket.
  double sharpness = 5.07;      ///< Of the norm that blends limits. Infinity would take the largest.
  double readFactor = 1.01;     ///< On the time that memory needs at its peak.
  double shortRun = 1.69;       ///< Bytes lost for each run of a row that a step reads.
  double straddledRun = 8.1;    ///< More, if rows start inside a cache line.
  double scaleRun = 33.2;       ///< More, if each row has scales of its own.
  double writeFactor = 0.25;    ///< For the results.
  double streamGain = 0.00451;  ///< With STREAM.
  double streamLoss = 0.0777;   ///< And for each further tile of an expert.
  double cacheBytes = 2.96e+06; ///< What L2 keeps between the blocks that share it.
  double prefetchedBytes = 3.48e+05; ///< Saved with PREFETCH, by its square root.
  double missFactor = 2.07;          ///< On operands that are read again beyond that.

  // The templates for single tokens.
  double vectorLaunch = 3.65, vectorItem = 0.0296, vectorStep = 0.361;
  double vectorWeight = 1.38e-07; ///< Per weight, on the whole GPU.
  double vectorNibble = 1.34;     ///< A factor on that, for weights of 4 bits.
  double vectorRun = 1.09;        ///< Weights that a run costs beside its own.
  double vectorReduction = 0.581; ///< And that a partial sum does.
  double vectorRead = 1.05, vectorReread = 0.164;

  // The other launches.
  double quantizeLaunch = 1.39, sortLaunch = 1.87, sortRoute = 0.000358, combineLaunch = 2.03,
         passFactor = 1.51;
};

} // namespace moejit::runtime
