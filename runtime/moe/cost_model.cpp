#include "runtime/moe/cost_model.h"

#include "runtime/support/tensors.h"

#include <cmath>
#include <numeric>

namespace moejit::runtime {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

struct Work {
  double tensor = 0, scaling = 0, drains = 0, steps = 0, epilogue = 0, bytes = 0, slot = 0;
  bool fits = true;
};

Work productWork(const Layer &layer, const Product &p, double rows, double depth, double blockK,
                 std::int64_t xGroup) {
  const double m = p("BLOCK_M"), wg = p("WARPGROUPS"), size = sizeOf(layer.weights());
  const bool swap = p("SWAP");
  const double group = std::gcd(layer.blockColumns, xGroup);
  Work work;
  const double tall = swap ? rows : m, wide = swap ? m : rows;
  const bool splitsTall = std::fmod(tall, 64 * wg) == 0;
  const double registers = rows * m / (128 * wg), most = p("BLOCKS_PER_SM") == 1 ? 160 : 128;
  work.fits = std::fmod(tall, 64) == 0 && (splitsTall || (swap && std::fmod(m, 16) == 0)) &&
              registers <= (group > 0 ? 128 : most);
  const double n = splitsTall ? wide : wide / wg;
  work.tensor = tall / 64 * (wide / n) * std::ceil(depth * size / 32) * std::max(n / 2, 16 + n / 4);
  work.scaling = group > 0 ? std::ceil(depth / group) * rows * m / 128 * 1.5 : 0;
  work.steps = std::ceil(depth / blockK);
  work.drains = (group > 0 ? std::ceil(depth / group) : work.steps) / p("OVERLAP");
  work.epilogue = 600 + rows * m / 128 * 8;
  work.bytes = (rows + m) * depth * size;
  work.slot = (rows + m) * std::min(blockK, depth) * size + (group > 0 ? 1024 : 0);
  return work;
}

} // namespace

double Workload::routes() const {
  return static_cast<double>(tokens * layer.topk * layer.experts) /
         static_cast<double>(layer.routedExperts());
}

double Workload::activeExperts() const {
  const double chance =
      std::min(1.0, static_cast<double>(layer.topk) / static_cast<double>(layer.routedExperts()));
  return static_cast<double>(layer.experts) * (1 - std::pow(1 - chance, tokens));
}

double CostModel::tiles(const Product &product) {
  if (!product("SORTED"))
    return workload.routes();
  const std::int64_t blockM = product("BLOCK_M");
  double &count = tilesByBlockM[blockM];
  if (count == 0) {
    // An expert's load is close to normal, and it has one tile more for each multiple of BLOCK_M that it
    // exceeds.
    const auto experts = static_cast<double>(workload.layer.experts);
    const double mean = workload.routes() / experts, spread = std::sqrt(2 * mean);
    count = workload.activeExperts();
    for (std::int64_t load = blockM; load < workload.tokens; load += blockM)
      count += experts * std::erfc((static_cast<double>(load) + 0.5 - mean) / spread) / 2;
  }
  return count;
}

double CostModel::ofProduct(const Product &p) {
  const Layer &layer = workload.layer;
  const double size = sizeOf(layer.weights()), h = layer.hidden, i = layer.intermediate,
               sms = workload.gpu.multiprocessors;
  const double n = p("BLOCK_N"), k = p("BLOCK_K"), routes = workload.routes();
  const bool up = p.name.starts_with("gate_up"), fused = p.name == "fused";
  const double matrix = h * i * size * (fused ? 3 : up ? 2 : 1);
  const double stream = workload.activeExperts() * matrix / workload.gpu.bytesPerMicrosecond;
  if (p.name.ends_with("vector")) {
    const double depth = up ? h : i, choices = p("CHOICES", 1), threads = 128 * p("WARPGROUPS");
    const double rows = up ? 2 * n : n * choices,
                 items = up ? routes * std::ceil(i / n) : workload.tokens * std::ceil(h / n);
    const double steps = std::ceil(depth / k) * (up ? 1 : std::ceil(layer.topk / choices));
    if (rows * k * size > 272 * threads || std::fmod((up ? n : rows) * k, threads * p("RUN")) != 0)
      return kNever;
    const double waves = std::ceil(items / (sms * 512 / threads));
    return 1.5 + std::hypot(stream + items * steps * rows * k * size / 2e7, waves * (1 + steps * 0.8));
  }
  const double blocks = p("BLOCKS_PER_SM"), teams = p("TEAMS"), wg = p("WARPGROUPS"), m = p("BLOCK_M");
  if (blocks * teams * wg > 2 || (!p("SORTED") && m != 8) ||
      (fused && (i > 512 || teams > 1 || p("RINGS") > 1 || p("H_GROUP") > 0)) ||
      (up && p("H_GROUP") > 0 && p("BLOCK_N") % p("H_GROUP") != 0))
    return kNever;
  const double count = tiles(p);
  Work w = up || fused ? productWork(layer, p, 2 * n, h, k, 0) : productWork(layer, p, n, i, k, p("H_GROUP"));
  double repeats = fused ? std::ceil(i / n) : p("CHUNKS", 1), parts = fused ? 1
                                                                      : up  ? std::ceil(i / n)
                                                                            : std::ceil(h / n / repeats);
  auto cycles = [&](const Work &x) {
    const double serial = x.tensor + x.scaling + x.drains * 60 + x.steps * 40 + x.epilogue;
    return std::max({x.tensor * 1.1, x.bytes / 40, serial / (blocks * teams > 1 ? 1.5 : 1)});
  };
  double item = repeats * cycles(w) + 100, slot = w.slot, bytes = repeats * w.bytes;
  if (fused) {
    const Work d = productWork(layer, p, p("DOWN_N"), i, i, 0);
    item += std::ceil(h / p("DOWN_N")) * cycles(d);
    slot = std::max(slot, d.slot);
    w.fits &= d.fits;
    bytes += h * i * size;
  }
  const double stages =
      std::min(16.0, std::floor((232000 / blocks - std::min(m * n * 2 * teams, 32768 / blocks) -
                                 4096 * teams - (fused ? 3 * m * i : 0)) /
                                slot));
  if (!w.fits || stages < 3 || (p("OVERLAP") > 2 && layer.blockColumns == 0))
    return kNever;
  const double busy =
      std::ceil(count * parts / sms) * std::max(item / 1700, bytes / ((stages - 1) * slot * blocks) * 1.0);
  const double memory = stream + (up ? 0 : routes * h * 2 / workload.gpu.bytesPerMicrosecond);
  return 3 + std::pow(std::pow(busy, 4) + std::pow(memory, 4), 0.25);
}

double CostModel::ofGlue(const Config &config) const {
  const Layer &layer = workload.layer;
  const Product &first = config.front();
  if (first.name == "gate_up_vector")
    return 0;
  const double routes = workload.routes();
  auto pass = [&](bool runs, double bytes) {
    return runs ? 1.5 + bytes / workload.gpu.bytesPerMicrosecond : 0;
  };
  const bool quantizesHidden =
      layer.fp8() && !layer.staticHiddenScale && config.size() > 1 && first("H_GROUP") == 0;
  return pass(layer.fp8(), 3.0 * workload.tokens * layer.hidden) + (first("SORTED") ? 2.5 : 0) +
         pass(quantizesHidden, 3 * routes * layer.intermediate) +
         pass(layer.topk > 1, 2 * routes * layer.hidden);
}

double CostModel::of(const Config &config) {
  double total = ofGlue(config);
  for (const Product &product : config)
    total += ofProduct(product);
  return total;
}

} // namespace moejit::runtime
