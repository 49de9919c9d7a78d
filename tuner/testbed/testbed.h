#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/variants/plan.h"
#include "tuner/testbed/rounding.h"
#include "tuner/testbed/routing.h"

namespace moejit::tuner {

/// What a call uses on this rank, on average.
struct Load {
  double experts = 0, routes = 0;
};

/// A layer with random weights and inputs on a device, for checking and timing plans.
class Testbed {
public:
  Testbed(const runtime::Layer &layer, int device, Routing routing = {}, std::uint64_t seed = 0,
          Data data = Data::Normal);

  /// A bound on the GPU memory that a process with a testbed takes.
  static double bytesFor(const runtime::Layer &layer, std::int64_t tokens);

  /// Makes the batches that the other methods use.
  void setTokens(std::int64_t count);

  /// The largest relative error of a token against a plain reference, over all tokens of a small layer and a
  /// sample of a large one. Infinite for a NaN.
  double error(const runtime::Plan &plan);
  /// The root of the mean square of those tokens' errors.
  double meanError(const runtime::Plan &plan);
  /// The same of the format itself: its own scale groups and roundings, with exact sums.
  double meanErrorOfFormat() const;
  /// The largest error of any token, against another plan's result.
  double difference(const runtime::Plan &plan, const runtime::Plan &other);
  /// The error that the layer's formats explain.
  double tolerance() const;

  /// The mean time of a call as a server sees it: replayed from a graph, with fresh routing and cold weights.
  double microseconds(const runtime::Plan &plan, int replays);
  Load load() const;
  /// The tensors of a batch. `error` runs the first.
  MoeArguments argumentsOf(size_t call);

private:
  struct Batch {
    std::vector<std::int64_t> ids;
    std::vector<float> weights;
    Buffer idBuffer, weightBuffer;
  };

  /// By token of the first batch.
  using Rows = std::map<std::int64_t, std::vector<float>>;

  Batch drawBatch();
  std::int64_t localExpert(std::int64_t id) const;
  std::vector<float> reference(std::int64_t token, Rounding rounding) const;
  Rows references(Rounding rounding) const;
  Rows results(const runtime::Plan &plan);
  std::vector<float> inputOf(std::int64_t token) const;
  void runFirstBatch(const runtime::Plan &plan);

  runtime::Layer layer;
  int device;
  runtime::DeviceScope scope;
  Routing routing;
  std::uint64_t seed;
  Data data;
  Random random;
  RandomWeights w1, w2;
  Pattern inputs;
  Buffer expertMap, staticScale;

  std::int64_t tokens = 0;
  std::vector<Batch> batches;
  Buffer x, xScale, out, workspace;
  Rows expected;
};

} // namespace moejit::tuner
