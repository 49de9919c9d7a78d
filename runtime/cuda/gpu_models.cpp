// What is known of GPUs without asking the driver.

#include "runtime/cuda/gpu.h"
#include "runtime/support/files.h"
#include "runtime/support/messages.h"

#include <algorithm>

namespace moejit::runtime {
namespace {

using compiler::Target;

struct Model {
  std::string_view word, name, architecture;
  int multiprocessors;
  double terabytes, teraflops;
  double flopsPerCycle; ///< Of one SM.
  std::string_view nearestShipped = {};
};

constexpr std::string_view kH100 = "NVIDIA H100 80GB HBM3", kH200 = "NVIDIA H200";

// The H200's and the H100's figures are measured. The others come from NVIDIA's data sheets, and are what
// `mma.sync` may reach. The first line whose word is in a name counts, and each architecture's last is
// typical.
constexpr std::array<Model, 16> kModels{{
    {"H200", kH200, "sm_90a", 132, 4.40, 800, 4096, kH200},
    {"H20", "NVIDIA H20", "sm_90a", 78, 3.70, 140, 1024},
    {"H100 NVL", "NVIDIA H100 NVL", "sm_90a", 132, 3.65, 670, 4096, kH100},
    {"H100 PCIe", "NVIDIA H100 PCIe", "sm_90a", 114, 1.90, 600, 4096, kH100},
    {"H800 PCIe", "NVIDIA H800 PCIe", "sm_90a", 114, 1.90, 600, 4096, kH100},
    {"H800", "NVIDIA H800", "sm_90a", 132, 3.17, 800, 4096, kH100},
    {"H100", kH100, "sm_90a", 132, 3.17, 800, 4096, kH100},
    {"A100", "NVIDIA A100-SXM4-80GB", "sm_80", 108, 1.85, 290, 2048},
    {"A10", "NVIDIA A10", "sm_86", 72, 0.54, 115, 1024},
    {"4090", "NVIDIA GeForce RTX 4090", "sm_89", 128, 0.92, 160, 512},
    {"L40", "NVIDIA L40S", "sm_89", 142, 0.78, 330, 1024},
    {"B200", "NVIDIA B200", "sm_100", 148, 7.20, 550, 2048},
    {"B300", "NVIDIA B300 SXM6 AC", "sm_103", 148, 7.20, 550, 2048},
    {"RTX PRO 6000", "NVIDIA RTX PRO 6000 Blackwell Server Edition", "sm_120", 188, 1.45, 450, 1024},
    {"5090", "NVIDIA GeForce RTX 5090", "sm_120", 170, 1.65, 200, 512},
    {"GB10", "NVIDIA GB10", "sm_121", 48, 0.25, 100, 1024},
}};

/// By NVIDIA's data sheets a B200 does 2,250 TFLOP/s with `tcgen05`, which is 8,192 for each SM and cycle.
double speedOverMmaSync(const Target &path) { return path.tcgen05 ? 4 : 1; }

Gpu gpuFrom(const Model &model) {
  const double flops = model.teraflops * 1e6;
  return {std::string(model.name),
          model.multiprocessors,
          model.terabytes * 1e6,
          flops,
          flops / model.multiprocessors / model.flopsPerCycle,
          &compiler::targetNamed(model.architecture),
          model.nearestShipped};
}

} // namespace

Gpu gpuResembling(std::string_view name, const Target &fallback) {
  std::string words(name);
  std::ranges::replace(words, '_', ' ');
  const auto *model = std::ranges::find_if(
      kModels, [&](const Model &row) { return words.find(row.word) != std::string::npos; });
  if (model != kModels.end())
    return gpuFrom(*model);
  Gpu typical = typicalGpu(fallback);
  typical.nearestShipped = {};
  return typical;
}

Gpu gpuNamed(std::string_view name, const Target &fallback) {
  Gpu gpu = gpuResembling(name, fallback);
  gpu.name = name;
  return gpu;
}

Gpu typicalGpu(const Target &target) {
  const std::string_view architecture = compiler::plainPathOf(compiler::targetNamed(target.name).chip).name;
  const Gpu gpu =
      gpuFrom(*std::ranges::find(kModels.rbegin(), kModels.rend(), architecture, &Model::architecture));
  return target.needsCheck() ? onPath(gpu, target) : gpu;
}

Gpu onPath(Gpu gpu, const Target &path) {
  gpu.flopsPerMicrosecond *= speedOverMmaSync(path) / speedOverMmaSync(*gpu.target);
  gpu.target = &path;
  return gpu;
}

Gpu withForcedPath(Gpu gpu) {
  const std::optional<std::string> asked = environment("MOEJIT_ARCH");
  if (!asked)
    return gpu;
  const Target &own = *gpu.target, &path = compiler::targetNamed(*asked);
  if (!compiler::fullPathOf(own.chip).canRunCodeOf(path))
    refuse("MOEJIT_ARCH is {}, but {} is {} and lacks part of what that needs", *asked, gpu.name, own.name);
  return onPath(gpu, *forcedTarget(path, own));
}

} // namespace moejit::runtime
