#include "tuner/session/device.h"

#include "moejit/error.h"
#include "tuner/testbed/accuracy.h"

#include <fmt/format.h>

namespace moejit::tuner {
namespace {

using namespace runtime;

class GpuDevice final : public Device {
public:
  GpuDevice(const Layer &layer, int device, const Routing &routing, std::uint64_t seed)
      : layer(layer), device(device), testbed(layer, device, routing, seed), accuracy(layer, device) {}

  Load setTokens(std::int64_t tokens) override {
    testbed.setTokens(tokens);
    return testbed.load();
  }

  void compile(const Config &config) override try {
    for (const Launch &launch : launchesOf(layer, config))
      if (const std::string slowdown = slowdownIn(launch.program->binary().log, kMinorSpillBytes);
          !slowdown.empty())
        throw Rejected(std::string(kUnfit) + slowdown);
  } catch (const TemplateError &error) {
    throw Rejected(std::string(kUnfit) + error.what());
  } catch (const Error &error) {
    throw Rejected(error.what());
  }

  void check(const Config &config) override {
    if (const double error = testbed.error(planOf(config)); error > testbed.tolerance())
      throw Rejected(fmt::format("wrong result: a token is off by {:.3g}", error));
    if (const std::string violation = accuracy.violationBy(planOf(config)); !violation.empty())
      throw Rejected("wrong result: " + violation);
  }

  double microseconds(const Config &config, int replays) override {
    return testbed.microseconds(planOf(config), replays);
  }

  bool agree(const Config &config, const Config &other) override {
    return testbed.difference(Plan(layer, config, device), Plan(layer, other, device)) <=
           2 * testbed.tolerance();
  }

private:
  /// Only the last plan stays loaded, so memory is flat. The next is made first, to share its kernels.
  const Plan &planOf(const Config &config) {
    if (config != loaded) {
      plan = std::make_unique<Plan>(layer, config, device);
      loaded = config;
    }
    return *plan;
  }

  Layer layer;
  int device;
  Testbed testbed;
  AccuracyRule accuracy;
  Config loaded;
  std::unique_ptr<Plan> plan;
};

} // namespace

std::unique_ptr<Device> gpuDevice(const Layer &layer, int device, const Routing &routing,
                                  std::uint64_t seed) {
  return std::make_unique<GpuDevice>(layer, device, routing, seed);
}

} // namespace moejit::tuner
