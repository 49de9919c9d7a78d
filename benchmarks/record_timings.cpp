// Times every kernel of a part of the space on the GPU, for the test that replays the search.
//
// A layer's time is close to a sum over its kernels. So in each family, each kernel runs through all its
// settings while the other stays at one.

#include "runtime/layer/layer_json.h"
#include "runtime/support/output.h"
#include "runtime/support/parallel.h"
#include "runtime/variants/registry.h"
#include "tuner/cli/commands.h"
#include "tuner/session/device_timer.h"
#include "tuner/session/recording.h"

#include <fmt/format.h>

namespace {

using namespace moejit;
using namespace moejit::runtime;
using namespace moejit::tuner;

/// By family, every setting of a template that its rules allow.
std::map<Parameters, std::vector<KernelConfig>> settingsOf(const Workload &workload,
                                                           const std::string &name) {
  std::vector<KernelConfig> all{{name, {}}};
  for (const auto &[tunable, choices] : workload.tunables(name))
    for (const KernelConfig &partial : std::exchange(all, {}))
      for (const Constant &choice : choices)
        all.emplace_back(partial).tunables[tunable] = choice;
  std::map<Parameters, std::vector<KernelConfig>> families;
  for (const KernelConfig &kernel : all) {
    Parameters shared = kernel.tunables;
    std::erase_if(shared, [](const auto &entry) { return !isShared(entry.first); });
    if (declarationsOf(workload.layer, kernel).violation.empty())
      families[shared].push_back(kernel);
  }
  return families;
}

/// Each variant's families, as configs that differ from the family's first in one kernel.
std::vector<std::vector<Config>> familiesOf(const Workload &workload) {
  CostModel model(workload);
  std::vector<std::vector<Config>> families;
  for (const Variant *variant : variants()) {
    const std::vector<std::string> names = variant->kernels();
    std::map<Parameters, std::vector<std::vector<KernelConfig>>> byShared;
    for (const std::string &name : names)
      for (auto &[shared, kernels] : settingsOf(workload, name))
        byShared[shared].push_back(std::move(kernels));
    for (auto &[shared, lists] : byShared) {
      if (lists.size() < names.size())
        continue;
      Config base;
      for (const std::vector<KernelConfig> &kernels : lists) // The smallest tile is the surest to fit.
        base.push_back(std::ranges::min(kernels, {}, [&](const KernelConfig &kernel) {
          const KernelEstimator &estimator = model.estimatorFor(kernel);
          return std::tuple(!estimator.mayRun() || estimator.estimate().doubtful, kernel("BLOCKS_PER_SM"),
                            kernel("BLOCK_K") != 128, estimator.cost());
        }));
      std::vector<Config> &family = families.emplace_back(1, base);
      for (size_t i = 0; i < lists.size(); ++i)
        for (const KernelConfig &kernel : lists[i])
          if (kernel != base[i])
            family.emplace_back(base)[i] = kernel;
    }
  }
  return families;
}

} // namespace

int main(int argc, char **argv) try {
  CLI::App app("Times every kernel of a part of the space, and writes a journal.");
  ShapeOptions options;
  options.addTo(app);
  std::int64_t tokens = 0;
  std::vector<std::string> restrictions;
  std::string output;
  bool counts = false;
  app.add_option("--tokens", tokens)->required();
  app.add_option("--only", restrictions, "The choices to keep, such as BLOCK_M=8,16");
  app.add_option("--output", output)->required();
  app.add_flag("--count", counts, "Only say how many kernels there are");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError &error) {
    const int status = app.exit(error);
    flushOutput();
    return status;
  }

  const Gpu gpu = options.gpu();
  Workload workload{options.shard(gpu).layer(gpu), gpu, tokens};
  for (const std::string &restriction : restrictions)
    restrict(workload, restriction);
  std::vector<Config> configs;
  for (const std::vector<Config> &family : familiesOf(workload))
    configs.insert(configs.end(), family.begin(), family.end());
  fmt::print("{} kernels\n", configs.size());
  flushOutput();
  if (counts)
    return 0;

  Journal journal(output,
                  {{"layer", toJson(workload.layer)}, {"gpu", workload.gpu.name}, {"only", restrictions}});
  const std::unique_ptr<Device> device = gpuDevice(workload.layer, 0, {}, 0);
  device->setTokens(tokens);
  DeviceTimer(*device, journal, tokens, {.threads = coreCount(), .lockFile = output})
      .measure(configs, Batch::Steps);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
