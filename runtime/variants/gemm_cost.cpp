#include "runtime/variants/gemm_cost.h"

#include <numeric>

namespace moejit::runtime {
namespace {

/// Registers that a loop without scales has for accumulators, beyond the usual ones.
constexpr double kUnscaledRegisters = 24;
/// An H100's FLOPs per cycle and SM. An H20 has a quarter of that.
constexpr double kFullRate = 4096;
/// A `tcgen05` product of 64 rows takes as long as one of so many.
constexpr double kTcgen05Rows = 128;
constexpr double kMostCopies = 128 * 12, kMostWidenedValues = 65536;
// These are set by hand, from the instructions and a few timings: cycles of an SM per byte that it reads from
// shared memory, and widens if FP8 products are emulated.
constexpr double kPerSharedByte = 1.0 / 128, kPerEmulatedByte = 0.03;
// Nothing overlaps a step that quantises its own input: barriers and a reduction, and work for each value.
constexpr double kPerQuantizedStep = 350, kPerQuantizedValue = 0.08;

double mostAccumulators(const Tiling &tiling) { return tiling.blocksPerSm > 1 ? 160 : 192; }

std::int64_t activationGroupOf(const Problem &problem, const Tiling &tiling, bool isFirst) {
  if (isFirst)
    return std::gcd(problem.constants.inputGroup,
                    static_cast<std::int64_t>(tiling.quantizes * tiling.blockK));
  return tiling.hGroup > 0 ? static_cast<std::int64_t>(tiling.hGroup) : problem.constants.intermediateGroup;
}

} // namespace

GemmCost::GemmCost(const Problem &problem, const Tiling &tiling, Activations activations, double weightRows,
                   double blockK)
    : problem(problem), tiling(tiling), activations(activations), isFirst(activations == Activations::Input),
      quantizesInput(isFirst && tiling.quantizes > 0), dequantizes(problem.layer.dequantizes()),
      isScaled(problem.layer.hasScaledProducts() &&
               (!problem.layer.target->tcgen05 || (tiling.swap > 0 && divides(kTcgen05Rows, weightRows)))),
      isW4A8(problem.layer.format().isW4A8() && !isScaled), weightRows(weightRows),
      depth(isFirst ? problem.hidden / tiling.splitK : problem.intermediate), blockK(blockK),
      weightGroup(dequantizes ? 0 : problem.layer.blockColumns),
      activationGroup(activationGroupOf(problem, tiling, isFirst)),
      group(isScaled ? 0 : real(std::gcd(weightGroup, activationGroup))),
      tall(tiling.swap > 0 ? weightRows : tiling.blockM), wide(tiling.swap > 0 ? tiling.blockM : weightRows),
      splitsTall(divides(64 * tiling.warpgroups, tall)), accumulators(weightRows * tiling.blockM / 128),
      smallestPiece(tiling.swap == 0 ? 32 : 64 * (splitsTall ? tiling.warpgroups : 1)) {}

bool GemmCost::mayRun() const {
  const bool splitsWide = tiling.swap > 0 && !dequantizes && divides(64, tall) && divides(16, wide);
  if ((!splitsTall && !splitsWide) || (group == 0 && tiling.overlap > 2) ||
      !divides(real(problem.constants.chunk), blockK))
    return false;
  if (problem.layer.hasScaledProducts() && !isScaled && !problem.layer.format().isW8A8())
    return false;
  if (isW4A4Emulated() && std::max(tall, wide) * blockK > kMostWidenedValues)
    return false;
  for (const double size : {real(weightGroup), real(activationGroup)})
    if (size > 0 && blockK < depth && !divides(size, blockK) && !divides(blockK, size))
      return false;
  const double inFlight = isW4A8 ? 1 : group > 0 ? tiling.overlap * smallestPiece / weightRows : 0;
  return accumulators * (1 + inFlight) < (mostAccumulators(tiling) + 1) * tiling.warpgroups &&
         std::max(tiling.stages, 1.0) * operandBytesPerStage() * tiling.blocksPerSm <=
             real(problem.layer.target->sharedBytesPerBlock(1));
}

bool GemmCost::isLongSum() const {
  return problem.constants.longestSum > 0 && group == 0 && !isW4A8 && !isScaled &&
         depth > real(problem.constants.longestSum);
}

/// W4A8 scales each step's product, or each group's where a group's scale cannot go into its weights.
double GemmCost::scaledProducts(bool atEveryStep) const {
  const Layer &layer = problem.layer;
  if (isW4A8 && !layer.format().floats)
    return std::ceil(depth / real(std::gcd(layer.blockColumns, static_cast<std::int64_t>(blockK))));
  if (group > 0)
    return std::ceil(depth / std::min(group, blockK));
  if (atEveryStep || isW4A8)
    return std::ceil(depth / blockK);
  return isLongSum() ? std::ceil(depth / real(problem.constants.longestSum)) : 0;
}

/// The compiler or the assembler then widens both operands.
bool GemmCost::isFp8Emulated() const {
  return problem.layer.operands() == DType::E4M3 && !problem.layer.target->fp8Products;
}

/// Both operands are then widened in registers.
bool GemmCost::isW4A4Emulated() const {
  return problem.layer.format().isW4A4() && !problem.layer.target->blockScales;
}

bool GemmCost::usesTcgen05() const {
  const compiler::Target &target = *problem.layer.target;
  return problem.layer.operands() == DType::I8 ? target.tcgen05Integers : target.tcgen05;
}

double GemmCost::registerRoom() const {
  // `mma.sync` takes its operands from registers, and the producers keep their share where none can be moved.
  const compiler::Target &target = *problem.layer.target;
  const double room = isAsynchronous()                                             ? mostAccumulators(tiling)
                      : tiling.blocksPerSm > 1                                     ? 48
                      : tiling.warpgroups * tiling.teams > 1 && !target.setmaxnreg ? 80
                                                                                   : 128;
  return room - (!dequantizes ? 0 : isAsynchronous() ? 16 : 32);
}

// A long sum leaves the tensor cores whole if there is room for a second one, and else at every step. Then,
// like a product over a scale group, it goes in the largest pieces that fit.
GemmCost::Pieces GemmCost::pieces() const {
  const double room = (registerRoom() + (isLongSum() ? kUnscaledRegisters : 0)) * tiling.warpgroups;
  if (group == 0 && !(isLongSum() && 2 * accumulators > room))
    return {};
  const auto most = static_cast<int>(weightRows / smallestPiece);
  for (int count = 1; count <= most; ++count)
    if (most % count == 0 && accumulators * (1 + tiling.overlap / count) <= room)
      return {.count = real(count), .atEveryStep = true};
  return {.count = real(most), .atEveryStep = true, .fit = false};
}

/// Threads copy the rows that TMA cannot address, and each copy's address takes registers of a producer.
bool GemmCost::copiesTakeTooManyRegisters() const {
  const double copyBytes =
      real(std::gcd(weightRowBytes(), isFirst ? problem.layer.w1Alignment : problem.layer.w2Alignment));
  const double stepBytes =
      (weightRows * problem.weightBytes + tiling.blockM * problem.operandBytes) * std::min(blockK, depth);
  return copyBytes < 16 &&
         (tiling.blocksPerSm > 1 || accumulators * (group > 0 ? 2 : 1) > 128 * tiling.warpgroups ||
          stepBytes * tiling.rings > kMostCopies * copyBytes);
}

bool GemmCost::maySpill() const {
  double needed = accumulators * (isW4A8 ? 2 : 1);
  if (problem.layer.quantizes() && !isW4A8 && isFirst &&
      tiling.swap > 0) // The epilogue holds the tokens' scales.
    needed += tiling.warpgroups * 8;
  if (dequantizes) { // The weights wait in registers until their product ends: with `wgmma`, a whole step.
    const double waiting = problem.layer.target->wgmma ? depth : real(2 * problem.constants.chunk);
    needed += weightRows * std::min(blockK, waiting) * problem.operandBytes / 512;
  }
  if (usesTcgen05() && group > 0 &&
      std::min(blockK, depth) > 2 * group) // The assembler loads several products early.
    needed += 1.5 * accumulators;
  if (isW4A4Emulated())
    needed += (weightRows + tiling.blockM) * std::min(blockK, depth) / 128;
  if (!isAsynchronous()) // So do fragments, and the assembler runs several scale groups at once.
    needed += tall / 64 * (isFp8Emulated() ? 12 : 4) + (group > 0 ? accumulators : 0);
  // Such a product is cut in two for the 128 registers that a thread of two blocks starts with.
  const bool exceedsStart = tiling.blocksPerSm > 1 && group == 0 && wide > 192;
  return needed > registerRoom() * tiling.warpgroups || exceedsStart || !pieces().fit ||
         copiesTakeTooManyRegisters();
}

double GemmCost::tensorCycles(double piecesPerProduct) const {
  const double instructionColumns =
      (splitsTall ? wide : wide / tiling.warpgroups) / (tiling.swap > 0 ? 1 : piecesPerProduct);
  const double instructionsDeep = std::ceil(depth * problem.operandBytes / 32);
  if (usesTcgen05()) // Its operands come from shared memory, except for weights that were dequantised.
    return std::ceil(tall / kTcgen05Rows) * instructionsDeep *
           std::max(32 * kTcgen05Rows * wide / problem.flopsPerCycle,
                    32 * (wide + (dequantizes ? 0 : std::min(tall, kTcgen05Rows))) * kPerSharedByte);
  // A product of 64 rows by n columns takes n / 2 cycles, unless reading its operands takes longer.
  if (problem.layer.target->wgmma)
    return problem.costs.tensorFactor * tall / 64 * wide / instructionColumns * instructionsDeep *
           std::max(instructionColumns / 2 * kFullRate / problem.flopsPerCycle,
                    (dequantizes ? 4 : 16) + instructionColumns / 4);
  // Each warp reads its own rows, and all of its warpgroup's columns.
  const double readBytes =
      32 * (tall * wide / instructionColumns + 4 * wide * (splitsTall ? tiling.warpgroups : 1));
  // With one warp to a scheduler, nothing hides a fragment's way from shared memory.
  const double exposure = tiling.warpgroups * tiling.blocksPerSm > 1 ? 1 : 1.5;
  return exposure * instructionsDeep *
         std::max(32 * tall * wide / problem.flopsPerCycle * (isFp8Emulated() ? 2 : 1),
                  readBytes * (isFp8Emulated() ? kPerEmulatedByte : kPerSharedByte));
}

double GemmCost::bytesPerColumn() const {
  const double routes = activations == Activations::IntermediateInSharedMemory ? 0 : tiling.blockM;
  return weightRows * problem.weightBytes +
         routes * (quantizesInput ? sizeOf(problem.layer.activations) : problem.operandBytes);
}

double GemmCost::loadCycles() const {
  const CostConstants &costs = problem.costs;
  const double runBytes = std::min(blockK, depth) * problem.weightBytes;
  // Where packed rows start inside a cache line, each of their short runs touches a line more.
  const double straddling = dequantizes && blockK < depth && problem.rowsStraddleLines(depth)
                                ? 1 + Problem::kLineBytes / runBytes
                                : 1;
  const double sharedBytes = weightRows * depth * problem.weightBytes * (1 - 1 / tiling.cluster);
  return (loadedBytes() - sharedBytes * costs.multicastGain) *
             (costs.perLoadedByte * straddling +
              (divides(Problem::kLineBytes, runBytes) ? 0 : costs.perNarrowByte)) +
         (problem.hasScalesInEachRow() ? weightRows * std::ceil(depth / blockK) * costs.perScaleRow : 0) +
         (isFirst ? tiling.blockM * depth * problem.operandBytes * costs.perGatheredByte : 0);
}

double GemmCost::cycles() const {
  const CostConstants &costs = problem.costs;
  const Pieces cut = pieces();
  const double overlap = isAsynchronous() ? tiling.overlap : 1; // `mma.sync` is never in flight.
  const double tensor = tensorCycles(cut.count), steps = std::ceil(depth / blockK);
  const double groups = scaledProducts(cut.atEveryStep);
  const double drains = cut.atEveryStep ? std::max(steps, groups * cut.count / overlap)
                        : overlap > 1   ? std::max(1.0, groups)
                                        : steps;
  double scaling = groups * accumulators *
                   (costs.perScaling + (activationGroup > 0 && weightGroup > 0 ? costs.perSecondScale : 0));
  if (dequantizes)
    scaling += weightRows * depth * problem.layer.format().dequantizeCycles *
                   (problem.layer.format().isW4A8() ? costs.dequantizingToFp8 : costs.dequantizing) +
               steps * (tiling.blocksPerSm > 1 ? costs.overlappedTail : costs.dequantizedTail);
  if (isW4A4Emulated())
    scaling += (weightRows + tiling.blockM) * depth * problem.layer.format().dequantizeCycles;
  const double betweenProducts =
      scaling * (overlap > 1 ? costs.overlapped : 1) + drains * costs.perDrain +
      steps * (costs.perStep + (tiling.rings - 1) * costs.perSecondRing +
               (tiling.cluster - 1) * costs.perClusterStep) +
      (tiling.splitK > 1 ? costs.perClusterSum : 0) +
      (quantizesInput ? steps * kPerQuantizedStep + tiling.blockM * depth * kPerQuantizedValue : 0);
  const double epilogue =
      costs.perResult + accumulators * (isFirst ? costs.perIntermediateValue : costs.perOutputValue) *
                            (tiling.swap > 0 ? costs.swapEpilogue : 1) *
                            (tiling.bulk > 0 && !isFirst ? costs.bulkEpilogue : 1);

  double serial = tensor + (betweenProducts + epilogue) * (tiling.warpgroups > 1 ? costs.twoWarpgroups : 1);
  if (usesTcgen05() && !dequantizes && !isScaled &&
      !quantizesInput) // The issuer runs ahead of the consumers.
    serial = std::max(tensor + steps * costs.perStep, (serial - tensor) / tiling.teams);
  else if (tiling.teams > 1) // Teams take turns at the steps, so only an item's last epilogue is hidden.
    serial = std::max(tensor + betweenProducts + epilogue - epilogue / tiling.chunks * costs.twoTeams,
                      epilogue / 2);
  else if (tiling.blocksPerSm > 1)
    serial = (tensor + betweenProducts + epilogue) * costs.twoBlocks;
  return blend(blend(tensor, serial, 2 * costs.sharpness), loadCycles(), costs.sharpness);
}

} // namespace moejit::runtime
