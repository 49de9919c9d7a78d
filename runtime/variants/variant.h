#pragma once

#include "runtime/tables/table.h"
#include "runtime/variants/estimator.h"
#include "runtime/variants/launches.h"

namespace moejit::runtime {

/// One way to run a layer: its GEMM kernels, and all that the host has to know of them. Their templates say
/// which configs can run. Each variant has a file of its own, and registry.h lists them.
class Variant {
public:
  Variant() = default;
  Variant(const Variant &) = delete;
  Variant &operator=(const Variant &) = delete;
  virtual ~Variant() = default;

  /// The kernels that a config names, in order. Each is a file in templates/kernels, and of one variant only.
  virtual std::vector<std::string> kernels() const = 0;
  /// The tunables that fix what its kernels hand each other, and so must agree throughout a config.
  virtual std::vector<std::string> sharedTunables() const { return {}; }

  /// Everything that runs for a config, in order. Compiles nothing.
  virtual std::vector<Launch> launches(const Layer &layer, const Config &config) const = 0;

  virtual std::unique_ptr<KernelEstimator> estimator(const Problem &problem,
                                                     std::string_view kernel) const = 0;
  /// Estimated microseconds of the launches that a config does not name.
  virtual double helperLaunchTime(const Problem & /*problem*/, const Config & /*config*/) const { return 0; }

  /// The nearest in the six keys of vLLM's tables. The caller rounds them to what Triton takes.
  virtual TritonConfig sixKeys(const Layer &layer, const Config &config) const = 0;
  /// Whether a batch far larger than the config was tuned for would read each expert many times. The config
  /// may leave tunables out.
  virtual bool suitsOnlyFewTokens(const Config &config) const = 0;
};

/// The variant that has a kernel. Throws ArgumentError if none does.
const Variant &variantOf(std::string_view kernel);

/// Whether a tunable is one of some variant's `sharedTunables`.
bool isShared(std::string_view tunable);

inline std::vector<Launch> launchesOf(const Layer &layer, const Config &config) {
  return variantOf(config.front().name).launches(layer, config);
}

} // namespace moejit::runtime
