#include "runtime/selection/projection.h"

#include "runtime/selection/ranking.h"
#include "runtime/variants/variant.h"

#include <bit>
#include <cmath>
#include <numeric>

namespace moejit::runtime {
namespace {

/// What Triton needs beside its stages.
constexpr std::int64_t kSpareSharedBytes = 35L * 1024;

std::int64_t powerOfTwo(std::int64_t value, std::int64_t least, std::int64_t most) {
  return std::clamp<std::int64_t>(static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(value)), least,
                                  most);
}

/// A tunable's positive choices, from the nearest in ratio to the farthest.
std::vector<std::int64_t> choicesNear(const Layer &layer, const KernelConfig &kernel, std::string_view name,
                                      double wanted) {
  std::vector<std::int64_t> values;
  for (const auto &tunable : tunablesOf(layer, kernel.name))
    for (const Constant &choice : tunable.choices)
      if (tunable.name == name && std::get<std::int64_t>(choice) > 0)
        values.push_back(std::get<std::int64_t>(choice));
  std::ranges::sort(values, {}, [&](std::int64_t value) {
    return std::pair(std::abs(std::log2(static_cast<double>(value) / wanted)), value);
  });
  return values;
}

} // namespace

std::int64_t sharedBytesOf(const Layer &layer, const TritonConfig &entry) {
  return entry.stages * (entry.blockM + entry.blockN) * entry.blockK * layer.operandBits() / 8;
}

TritonConfig project(const Layer &layer, const Config &config) {
  TritonConfig entry = variantOf(config.front().name).sixKeys(layer, config);
  entry.blockM = powerOfTwo(entry.blockM, 16, 128);
  entry.blockN = powerOfTwo(entry.blockN, 32, 256);
  entry.blockK = powerOfTwo(entry.blockK, 64, 256);
  // Triton reads one scale per step, and SGLang does not check that.
  if (layer.blockRows > 1 || (layer.blockColumns > 0 && layer.format().isW8A8()))
    entry.blockK =
        std::min(entry.blockK, std::max<std::int64_t>(layer.blockColumns & -layer.blockColumns, 16));
  // For few tokens, vLLM runs int4 in a CUDA kernel, whose step must be whole groups and divide the row.
  std::int64_t leastBlockK = 16;
  if (const std::int64_t group = layer.blockColumns;
      layer.format().servers.vllmStepsByGroups && (group == 32 || group == 64 || group == 128)) {
    leastBlockK = group;
    entry.blockK = std::max(group, std::gcd(entry.blockK, std::gcd(layer.hidden, layer.intermediate)));
  }
  if (entry.blockM * entry.blockN > 128L * 128)
    entry.warps = 8;
  while (sharedBytesOf(layer, entry) > layer.target->sharedBytesPerBlock(1) - kSpareSharedBytes)
    if (entry.stages > 3)
      --entry.stages;
    else if (entry.blockK > leastBlockK)
      entry.blockK /= 2;
    else
      entry.blockN /= 2;
  return entry;
}

Config realize(const Workload &workload, const TritonConfig &entry) {
  const Layer &layer = workload.layer;
  Config fixed{{"gate_up", {{"SORTED", true}}}, {"down", {{"SORTED", true}}}};
  Config best = rankConfigs(workload, 1, fixed).at(0);
  // Each key in turn gets the nearest value that can run with those before it.
  auto settle = [&](std::span<KernelConfig> kernels, const std::string &name, double wanted) {
    for (const std::int64_t value : choicesNear(layer, kernels.front(), name, wanted)) {
      for (KernelConfig &kernel : kernels)
        kernel.tunables[name] = value;
      if (auto ranked = rankConfigs(workload, 1, fixed); !ranked.empty()) {
        best = std::move(ranked.front());
        return;
      }
    }
  };
  settle(fixed, "BLOCK_M", real(entry.blockM));
  for (size_t i = 0; i < fixed.size(); ++i) {
    const auto one = std::span(fixed).subspan(i, 1);
    // Triton counts gate and up rows.
    settle(one, "BLOCK_N", real(entry.blockN) / real(i == 0 ? layer.activation.halves : 1));
    settle(one, "WARPGROUPS", real(entry.warps) / 4);
    // Narrow scale blocks force this key's value, so it then says nothing.
    if (entry.blockK != layer.blockColumns || entry.blockK >= 128)
      settle(one, "BLOCK_K", real(entry.blockK));
    settle(one, "GROUP_M", real(entry.groupM));
  }
  for (KernelConfig &kernel : best)
    for (const std::int64_t stages :
         choicesNear(layer, kernel, "STAGES", real(entry.stages > 0 ? entry.stages : 3))) {
      KernelConfig trial = kernel;
      trial.tunables["STAGES"] = stages;
      if (whyInvalid(layer, trial).empty()) {
        kernel = trial;
        break;
      }
    }
  return best;
}

} // namespace moejit::runtime
