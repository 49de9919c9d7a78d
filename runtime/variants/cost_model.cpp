// A product is limited by memory, and by the busiest SM. That SM is limited by its tensor cores, by the work
// around them, by its loads, or by the latency that its ring cannot cover.

#include "runtime/variants/cost_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace moejit::runtime {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
/// As in gemm.tile: the registers that a loop without scales has for accumulators, beyond the usual ones.
constexpr double kUnscaledRegisters = 24;
constexpr double kStagingBytes = 32768, kMostCopies = 128 * 12;
// These are set by hand, from the instructions and a few timings: cycles of an SM per weight that is widened,
// and per byte that it reads from shared memory, and widens if FP8 products are emulated.
constexpr double kPerWidenedFloat = 0.016, kPerWidenedInteger = 0.010, kPerSharedByte = 1.0 / 128,
                 kPerEmulatedByte = 0.03;
// A step of widened weights ends with products that nothing overlaps, unless another block does.
constexpr double kWidenedTail = 480, kOverlappedTail = 60;
// Nothing overlaps a step that quantises its own input: barriers and a reduction, and work for each value.
constexpr double kPerQuantizedStep = 350, kPerQuantizedValue = 0.08;

double real(std::int64_t value) { return static_cast<double>(value); }
bool divides(double part, double whole) { return static_cast<int>(whole) % static_cast<int>(part) == 0; }
double blend(double a, double b, double sharpness) {
  return std::max(a, b) * std::pow(1 + std::pow(std::min(a, b) / std::max(a, b), sharpness), 1 / sharpness);
}

/// As in schedule.tile: how many unsorted routes are taken at a time.
double windowOf(const Layer &layer, const Tiling &t) { return layer.experts <= 64 ? t.blockM : 1; }

/// The rules of gemm.tile and schedule.tile that need no arithmetic.
bool isAllowed(const Layer &layer, const Tiling &t) {
  if (t.blocksPerSm * t.teams * t.warpgroups > 2 ||
      (t.sorted == 0 && t.blockM > (windowOf(layer, t) > 1 ? 16 : 8)))
    return false;
  if ((t.overlap > 1 && !layer.target->wgmma) || (t.quantizes > 0 && t.sorted > 0))
    return false;
  if (t.kind == Tiling::Fused && (layer.widens() || layer.intermediate > 512 || t.teams > 1))
    return false;
  return t.kind == Tiling::Down || t.intermediateGroup == 0 || divides(t.intermediateGroup, t.blockN);
}

/// Whether the compiler or the assembler widens both operands for want of an FP8 instruction.
bool isEmulated(const Layer &layer) { return layer.operands() == DType::E4M3 && !layer.target->fp8Products; }

double perWidened(const Layer &layer) {
  const bool floats = layer.weights() == DType::E4M3 || layer.quantization == Quantization::Mxfp4W4A16;
  return floats ? kPerWidenedFloat : kPerWidenedInteger;
}

/// Whether a product adds more FP8 terms under one scale than the tensor cores can without drifting.
bool isLongSum(const Layer &layer, const Tiling &t, bool first) {
  return layer.longestSum() > 0 && layer.blockColumns == 0 &&
         (first ? t.quantizes : t.intermediateGroup) == 0 &&
         (first ? layer.hidden : layer.intermediate) > layer.longestSum();
}

/// The rules of vector.tile.
bool allowsVectors(const Layer &layer, const Tiling &t) {
  return !layer.staticInputScale && !layer.staticIntermediateScale && layer.input == Input::Plain &&
         !layer.powerOfTwoScales && layer.weights() != DType::U8 && divides(t.run, real(layer.blockColumns));
}

} // namespace

CostModel::CostModel(const Workload &workload, const CostConstants &constants)
    : layer(workload.layer), c(constants), tokens(real(workload.tokens)), routes(workload.routes()),
      activeExperts(workload.activeExperts()), hidden(real(layer.hidden)), width(real(layer.intermediate)),
      halves(real(layer.activation.halves)), weightBytes(real(layer.weightBits()) / 8),
      operandBytes(sizeOf(layer.operands())), multiprocessors(workload.gpu.multiprocessors),
      bandwidth(workload.gpu.bytesPerMicrosecond), clock(workload.gpu.cyclesPerMicrosecond),
      flopsPerCycle(workload.gpu.flopsPerMicrosecond / multiprocessors / clock) {}

CostModel::Tiles CostModel::tilesOf(const Tiling &t) {
  if (t.sorted == 0) {
    auto expertsAmong = [&](double some) {
      return real(layer.experts) * (1 - std::pow(1 - 1 / real(layer.routedExperts()), some));
    };
    const double window = windowOf(layer, t), all = tokens * real(layer.topk);
    const double full = std::ceil(all / window) - 1, last = expertsAmong(all - full * window);
    return {std::max(activeExperts, full * expertsAmong(window) + last),
            full * window + (window > 1 ? last : 1)};
  }
  double &count = tilesByBlockM[t.blockM];
  if (count == 0) {
    // An expert's load is close to normal, and it has one tile more for each multiple of BLOCK_M that it
    // exceeds.
    const double experts = real(layer.experts), mean = routes / experts;
    count = activeExperts;
    for (int full = 1; full * t.blockM < tokens; ++full)
      count += experts * std::erfc((full * t.blockM + 0.5 - mean) / std::sqrt(2 * mean)) / 2;
  }
  return {count, count};
}

/// One tile times some rows of weights.
struct CostModel::Gemm {
  double cycles = kNever, bytes = 0, slotBytes = 0;
};

/// For a product of `tall` by `wide`, whose instructions take `columns` at a time.
double CostModel::tensorCycles(const Tiling &t, double tall, double wide, double columns,
                               double depth) const {
  const double steps = std::ceil(depth * operandBytes / 32);
  // A product of 64 rows by n columns takes n / 2 cycles, unless reading its operands takes longer.
  if (layer.target->wgmma)
    return c.tensorFactor * tall / 64 * wide / columns * steps *
           std::max(columns / 2, (layer.widens() ? 4 : 16) + columns / 4);
  // Each warp reads its own rows, and all of its warpgroup's columns.
  const double read =
      32 * (tall * wide / columns + 4 * wide * (divides(64 * t.warpgroups, tall) ? t.warpgroups : 1));
  const bool emulated = isEmulated(layer);
  // With one warp to a scheduler, nothing hides a fragment's way from shared memory.
  const double exposure = t.warpgroups * t.blocksPerSm > 1 ? 1 : 1.5;
  return exposure * steps *
         std::max(32 * tall * wide / flopsPerCycle * (emulated ? 2 : 1),
                  read * (emulated ? kPerEmulatedByte : kPerSharedByte));
}

/// Registers that a thread can spare for accumulators.
double CostModel::registerRoom(const Tiling &t) const {
  // `mma.sync` takes its operands from registers, and the producers keep their share where none can be moved.
  const double warpgroups = t.warpgroups * t.teams;
  const double room = layer.target->wgmma                           ? (t.blocksPerSm > 1 ? 160 : 192)
                      : t.blocksPerSm > 1                           ? 48
                      : warpgroups > 1 && !layer.target->copyEngine ? 80
                                                                    : 128;
  return room - (layer.widens() ? 32 : 0);
}

CostModel::Gemm CostModel::gemm(const Tiling &t, double rows, double depth, double blockK, bool first) const {
  const bool quantizes = first && t.quantizes > 0;
  const std::int64_t ownGroup =
      first ? inputGroup(layer, quantizes ? static_cast<std::int64_t>(blockK) : 0)
            : intermediateGroup(layer, static_cast<std::int64_t>(t.intermediateGroup));
  const std::int64_t weightGroup = layer.widens() ? 0 : layer.blockColumns;
  const double group = real(std::gcd(weightGroup, ownGroup));
  const double tall = t.swap > 0 ? rows : t.blockM, wide = t.swap > 0 ? t.blockM : rows;
  const bool splitsTall = divides(64 * t.warpgroups, tall);
  if (!divides(64, tall) || (!splitsTall && (t.swap == 0 || !divides(16, wide))) ||
      (group == 0 && t.overlap > 2))
    return {};
  if (layer.widens() && (!splitsTall || !divides(real(layer.chunk()), blockK)))
    return {};
  // Threads copy the rows that TMA cannot address, and each copy's address takes registers of a producer.
  const auto rowBytes = static_cast<std::int64_t>(depth * weightBytes);
  const double copy = real(std::gcd(rowBytes, first ? layer.w1Alignment : layer.w2Alignment));
  if (copy < 16 && (t.blocksPerSm > 1 || rows * t.blockM / 128 * (group > 0 ? 2 : 1) > 128 * t.warpgroups))
    return {};
  if (copy < 16 &&
      (rows * weightBytes + t.blockM * operandBytes) * std::min(blockK, depth) * t.rings > kMostCopies * copy)
    return {};
  for (const double size : {real(weightGroup), real(ownGroup)})
    if (size > 0 && blockK < depth && !divides(size, blockK) && !divides(blockK, size))
      return {};

  // As in gemm.tile, a long sum leaves the tensor cores whole if there is room for a second one, and else at
  // every step. Then, like a product over a scale group, it goes in the largest pieces that fit beside the
  // total.
  const double values = rows * t.blockM / 128, room = registerRoom(t) * t.warpgroups;
  const bool longSum = isLongSum(layer, t, first);
  const double pieceRoom = room + (longSum ? kUnscaledRegisters * t.warpgroups : 0);
  const bool inPieces = group > 0 || (longSum && 2 * values > pieceRoom);
  const double unit = t.swap == 0 ? 32 : splitsTall ? 64 * t.warpgroups : 64;
  double pieces = 1;
  while (inPieces && pieces * unit <= rows &&
         (!divides(pieces * unit, rows) || values * (1 + t.overlap / pieces) > pieceRoom))
    ++pieces;
  // The first product's epilogue needs more for the tokens' scales.
  // Widened weights wait in registers until their step ends.
  const double spare =
      room - values - (layer.quantizes() && first && t.swap > 0 ? t.warpgroups * 8 : 0) -
      (layer.widens() ? rows * std::min(blockK, real(2 * layer.chunk())) / 256 : 0) -
      // Without `wgmma`, so do fragments, and the assembler runs several scale groups at once.
      (layer.target->wgmma ? 0 : tall / 64 * (isEmulated(layer) ? 12 : 4) + (group > 0 ? values : 0));
  // One instruction's accumulators must fit the 128 registers that a thread of two blocks starts with.
  if (pieces * unit > rows || spare < 0 || (t.blocksPerSm > 1 && group == 0 && wide > 192))
    return {};

  const double n = (splitsTall ? wide : wide / t.warpgroups) / (t.swap > 0 ? 1 : pieces);
  const double tensor = tensorCycles(t, tall, wide, n, depth);
  const double steps = std::ceil(depth / blockK);
  const double groups = group > 0  ? std::ceil(depth / std::min(group, blockK))
                        : inPieces ? steps
                        : longSum  ? std::ceil(depth / real(layer.longestSum()))
                                   : 0;
  const double drains = inPieces        ? std::max(steps, groups * pieces / t.overlap)
                        : t.overlap > 1 ? std::max(1.0, groups)
                                        : steps;
  const double scaling =
      groups * values * (c.perScaling + (ownGroup > 0 && weightGroup > 0 ? c.perSecondScale : 0)) +
      (layer.widens()
           ? rows * depth * perWidened(layer) + steps * (t.blocksPerSm > 1 ? kOverlappedTail : kWidenedTail)
           : 0);
  const double epilogue = c.perResult + values * (first ? c.perIntermediateValue : c.perOutputValue) *
                                            (t.swap > 0 ? c.swapEpilogue : 1);
  const double between = scaling * (t.overlap > 1 ? c.overlapped : 1) + drains * c.perDrain +
                         steps * (c.perStep + (t.rings - 1) * c.perSecondRing) +
                         (quantizes ? steps * kPerQuantizedStep + t.blockM * depth * kPerQuantizedValue : 0);
  // Teams take turns at the steps, so only an item's last epilogue is hidden.
  const double hiddenEpilogue = epilogue / t.chunks;
  const double serial =
      t.teams > 1         ? std::max(tensor + between + epilogue - hiddenEpilogue * c.twoTeams, epilogue / 2)
      : t.blocksPerSm > 1 ? (tensor + between + epilogue) * c.twoBlocks
                          : tensor + (between + epilogue) * (t.warpgroups > 1 ? c.twoWarpgroups : 1);

  const double tileRows = !first && t.kind == Tiling::Fused ? 0 : t.blockM;
  const double perColumn =
      rows * weightBytes + tileRows * (quantizes ? sizeOf(layer.activations) : operandBytes);
  const double bytes = perColumn * depth, fetched = std::min(blockK, depth) * weightBytes;
  // Where packed rows start inside a cache line, each of their short pieces touches a line more.
  const double straddling = layer.widens() && blockK < depth && rowBytes % 128 != 0 ? 1 + 128 / fetched : 1;
  const double loads =
      bytes * (c.perLoadedByte * straddling + (divides(128, fetched) ? 0 : c.perNarrowByte)) +
      (first ? t.blockM * depth * operandBytes * c.perGatheredByte : 0);
  return {blend(blend(tensor, serial, 2 * c.sharpness), loads, c.sharpness), bytes,
          perColumn * std::min(blockK, depth) + (group > 0 ? 1024 : 0)};
}

double CostModel::ofTiles(const Tiling &t) {
  if (!isAllowed(layer, t))
    return kNever;
  const bool down = t.kind == Tiling::Down, fused = t.kind == Tiling::Fused;
  const double rows = down ? t.blockN : halves * t.blockN, depth = down ? width : hidden;
  Gemm item = gemm(t, rows, depth, t.blockK, !down);
  if (std::isinf(item.cycles))
    return kNever;
  const double blocks = std::ceil((down ? hidden : width) / t.blockN);
  const double parts = fused ? 1 : std::ceil(blocks / t.chunks);
  // The last part can be short, but where blocks stride past it, the busiest never gets it.
  const bool stridesPast = down && std::gcd(static_cast<int>(parts), static_cast<int>(multiprocessors)) > 1;
  const double blocksPerItem = stridesPast ? t.chunks : blocks / parts;
  item.cycles *= blocksPerItem;
  item.bytes *= blocksPerItem;
  double reserved =
      std::min(t.blockM * t.blockN * 2 * t.teams, kStagingBytes / t.blocksPerSm) + 4096 * t.teams;
  if (fused) {
    const Gemm second = gemm(t, t.downN, width, width, false);
    item = {item.cycles + std::ceil(hidden / t.downN) * second.cycles,
            item.bytes + std::ceil(hidden / t.downN) * second.bytes,
            std::max(item.slotBytes, second.slotBytes)};
    reserved += t.blockM * blocks * t.blockN * (layer.quantizes() ? 3 : 2);
  }
  const double fitting =
      std::min(16.0, std::floor((real(layer.target->sharedBytesPerBlock(1)) / t.blocksPerSm - reserved) /
                                item.slotBytes));
  const double stages = t.stages > 0 ? t.stages : fitting;
  if (std::isinf(item.cycles) || stages > fitting || stages < 2)
    return kNever;

  // Places without an expert leave holes among the items, and some block may meet none of them.
  const auto [tiles, places] = tilesOf(t);
  const double items = places * parts;
  const double inFlight = (stages - (t.overlap > 1 && layer.blockColumns == 0 ? 1 : 0.5)) * item.slotBytes *
                          std::clamp(items / multiprocessors, 1.0, t.blocksPerSm);
  const double itemTime =
      blend((item.cycles + c.perItem) / clock, item.bytes / inFlight * c.latency, c.sharpness);
  // The number of tiles varies with the routing, which blurs the number of waves.
  const double spread = std::abs(places - std::round(places)) > 0.01 ? 0.5 * parts * std::sqrt(tiles) : 0;
  const double waves = (std::ceil((items + spread) / multiprocessors) + std::ceil(items / multiprocessors) +
                        std::ceil(std::max(items - spread, 1.0) / multiprocessors)) /
                       3;

  const double matrix = hidden * width * weightBytes * (fused ? halves + 1 : down ? 1 : halves);
  const double run = t.blockK >= depth ? rows * depth * weightBytes : t.blockK * weightBytes;
  double traffic = activeExperts * matrix * (c.readFactor + c.shortRun / run) +
                   routes * depth * operandBytes +
                   routes * (down || fused ? hidden : width) * 2 * c.writeFactor;
  // Tiles of one expert share its weights only if they run together, or if L2 keeps them for long enough.
  const double together = std::max(t.groupM, multiprocessors * t.blocksPerSm / parts),
               perExpert = tiles / activeExperts;
  const double missed =
      t.sorted == 0 ? 1 : matrix / (matrix + c.cacheBytes) * std::min(1.0, c.missFactor / together);
  traffic += (perExpert - 1) * activeExperts * matrix * missed + (t.groupM - 1) * 1e-3 * matrix;
  const double memory =
      traffic / bandwidth * (1 + t.stream * ((perExpert - 1) * c.streamLoss - c.streamGain));

  const bool early = t.rings > 1 && (down || (t.sorted == 0 && t.quantizes == 0 && layer.preparesInput()));
  // The glue depends only on the shared tunables, so it counts the launch that this product saves.
  return c.launch - (early ? c.earlyWeights : 0) - t.quantizes * c.quantizeLaunch +
         blend(waves * itemTime, memory, c.sharpness) + c.tail * itemTime;
}

double CostModel::ofVectors(const Tiling &t) const {
  const bool up = t.kind == Tiling::GateUpVector;
  const double depth = up ? hidden : width, topk = real(layer.topk), threads = 128 * t.warpgroups;
  const double rows = up ? halves * t.blockN : t.blockN * t.choices, loaded = rows * t.blockK;
  const double activations = std::min(loaded, t.choices * std::max(t.blockK, threads * t.run));
  if (!allowsVectors(layer, t) || !divides(threads * t.run, up ? loaded / halves : loaded) ||
      loaded * weightBytes + 2 * activations + loaded / t.run * 4 >
          (up || weightBytes < 2 ? 390 : 320) * threads ||
      (!up && (t.choices >= 2 * topk || t.blockK >= 2 * std::max(width, 128.0))))
    return kNever;
  const double items = up ? routes * std::ceil(width / t.blockN) : tokens * std::ceil(hidden / t.blockN);
  const double turns = up ? 1 : t.choices > 1 ? std::ceil(topk / t.choices) : routes / tokens;
  const double steps = std::ceil(depth / t.blockK) * turns;
  const double waves = std::ceil(items * threads / (512 * multiprocessors));
  const double work = std::ceil(items / multiprocessors) * multiprocessors * loaded *
                      (steps * (1 + c.vectorRun / t.run) + c.vectorReduction / t.run) * c.vectorWeight;
  const double memory = (activeExperts * c.vectorRead + (routes - activeExperts) * c.vectorReread) * hidden *
                        width * weightBytes * (up ? halves : 1) / bandwidth *
                        (1 + t.stream * ((routes / activeExperts - 1) * c.streamLoss - c.streamGain));
  return c.vectorLaunch +
         blend(blend(memory, work, c.sharpness), waves * (c.vectorItem + steps * c.vectorStep), 2);
}

double CostModel::kernelTime(const Tiling &t) {
  return t.kind >= Tiling::GateUpVector ? ofVectors(t) : ofTiles(t);
}

double CostModel::helperLaunchTime(const Tiling &first) const {
  if (first.kind == Tiling::GateUpVector)
    return 0;
  auto pass = [&](bool runs, double launch, double bytes) {
    return runs ? launch + c.passFactor * bytes / bandwidth : 0;
  };
  const bool between = first.kind == Tiling::GateUp &&
                       preparesIntermediate(layer, static_cast<std::int64_t>(first.intermediateGroup));
  return pass(layer.preparesInput(), c.quantizeLaunch, 3 * tokens * hidden) +
         first.sorted * (c.sortLaunch + c.sortRoute * routes) +
         pass(between, c.quantizeLaunch, 3 * routes * width) +
         pass(layer.topk > 1, c.combineLaunch, 2 * (routes + tokens) * hidden);
}

double CostModel::layerTime(const Config &config) {
  double total = helperLaunchTime(Tiling(config.front()));
  for (const KernelConfig &product : config)
    total += kernelTime(Tiling(product));
  return total;
}

} // namespace moejit::runtime
