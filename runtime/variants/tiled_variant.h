#pragma once

#include "runtime/variants/variant.h"

namespace moejit::runtime {

/// A variant whose kernels work on tiles of routes, on the tensor cores. Before them, launches may prepare
/// the input and sort the routes. After them, one sums each token's routes.
class TiledVariant : public Variant {
public:
  std::vector<std::string> sharedTunables() const override {
    return {"SORTED", "BLOCK_M", "CLUSTER", "H_GROUP"};
  }
  std::vector<Launch> launches(const Layer &layer, const Config &config) const override;
  double helperLaunchTime(const Problem &problem, const Config &config) const override;
  TritonConfig sixKeys(const Layer &layer, const Config &config) const override;
  bool suitsOnlyFewTokens(const Config &config) const override;

protected:
  /// Those between the sort and the combine.
  virtual std::vector<Launch> gemmLaunches(const Layer &layer, const Config &config) const = 0;

  /// Of a kernel that exports `items_per_tile`.
  static Launch tiledLaunch(const Layer &layer, const KernelConfig &kernel);
  /// Of a launch that costs `fixed` microseconds, and moves so many bytes.
  static double passTime(const Problem &problem, double fixed, double bytes);
};

} // namespace moejit::runtime
