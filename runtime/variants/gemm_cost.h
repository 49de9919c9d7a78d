// What one GEMM of templates/lib/gemm.tile costs an SM. The SM is limited by its tensor cores, by the work
// around them, or by its loads.

#pragma once

#include "runtime/variants/estimator.h"

namespace moejit::runtime {

/// The tunables of a kernel on the tensor cores. One that a kernel lacks keeps the value given here.
struct Tiling {
  double sorted = 0, blockM = 0, hGroup = 0;
  double blockN = 0, blockK = 0, chunks = 1, groupM = 1;
  double swap = 0, warpgroups = 1, teams = 1, blocksPerSm = 1, stages = 0, rings = 1, overlap = 1;
  double quantizes = 0, stream = 0;
  double cluster = 1, heights = 1, tickets = 0, bulk = 0, prefetch = 0, splitK = 1;
};

/// One tile of routes times some rows of weights.
class GemmCost {
public:
  enum class Activations : std::uint8_t { Input, Intermediate, IntermediateInSharedMemory };

  GemmCost(const Problem &problem, const Tiling &tiling, Activations activations, double weightRows,
           double blockK);

  /// As `KernelEstimator::mayRun`.
  bool mayRun() const;
  bool maySpill() const;
  double cycles() const;
  double loadedBytes() const { return bytesPerColumn() * depth; }
  /// Of one pipeline stage, with room for its scales.
  double stageBytes() const { return operandBytesPerStage() + (group > 0 ? 1024 : 0); }

private:
  /// How a product that leaves the tensor cores is cut up, to fit in registers beside the total.
  struct Pieces {
    double count = 1;
    bool atEveryStep = false, fit = true;
  };

  bool isLongSum() const;
  double scaledProducts(bool atEveryStep) const;
  bool isFp8Emulated() const;
  bool isW4A4Emulated() const;
  bool usesTcgen05() const;
  bool isAsynchronous() const { return problem.layer.target->wgmma || usesTcgen05(); }
  /// Registers that a thread can spare for accumulators.
  double registerRoom() const;
  Pieces pieces() const;
  bool copiesTakeTooManyRegisters() const;
  double tensorCycles(double piecesPerProduct) const;
  double loadCycles() const;
  double bytesPerColumn() const;
  double operandBytesPerStage() const { return bytesPerColumn() * std::min(blockK, depth); }
  std::int64_t weightRowBytes() const { return static_cast<std::int64_t>(depth * problem.weightBytes); }

  const Problem &problem;
  const Tiling &tiling;
  Activations activations;
  bool isFirst, quantizesInput, dequantizes;
  bool isScaled; ///< Whether its products apply the scales.
  bool isW4A8;   ///< Without such products.
  double weightRows, depth, blockK;
  /// Columns per scale, or 0 for all: of each operand, and of their product.
  std::int64_t weightGroup, activationGroup;
  double group;
  /// The product as the tensor cores see it. Each warpgroup takes multiples of 64 of `tall` if it can.
  double tall, wide;
  bool splitsTall;
  double accumulators; ///< Of the whole product, for each thread of one warpgroup.
  double smallestPiece;
};

} // namespace moejit::runtime
