// The vector variant: two kernels on the CUDA cores, which take one token at a time and need no other launch.
// It suits a few tokens.

#include "runtime/variants/registry.h"

namespace moejit::runtime {
namespace {

class VectorEstimator final : public KernelEstimator {
public:
  VectorEstimator(const Problem &problem, bool isGateUp) : problem(problem), isGateUp(isGateUp) {
    bind("BLOCK_N", blockN, Role::Major);
    bind("BLOCK_K", blockK, Role::Major);
    bind("CHOICES", choices, Role::Major);
    bind("WARPGROUPS", warpgroups, Role::Major);
    bind("RUN", run, Role::Major);
    bind("STREAM", stream, Role::Minor);
  }

  bool mayRun() const override {
    const Layer &layer = problem.layer;
    const bool suitsLayer = !layer.staticInputScale && !layer.staticIntermediateScale &&
                            layer.input == runtime::Input::Plain && !layer.powerOfTwoScales &&
                            layer.encoding() != "u8";
    const bool wastesStep =
        !isGateUp && (choices >= 2 * real(layer.topk) || blockK >= 2 * std::max(problem.intermediate, 128.0));
    return suitsLayer && !wastesStep && divides(run, real(layer.blockColumns)) &&
           divides(threads() * run, blockN * choices * blockK) && bytesPerStep() <= 400 * threads();
  }

  Estimate estimate() const override {
    const CostConstants &costs = problem.costs;
    const double routes = problem.routes, experts = problem.activeExperts,
                 multiprocessors = problem.multiprocessors;
    const double items = isGateUp ? routes * std::ceil(problem.intermediate / blockN)
                                  : problem.tokens * std::ceil(problem.hidden / blockN);
    const double passes = isGateUp      ? 1
                          : choices > 1 ? std::ceil(real(problem.layer.topk) / choices)
                                        : routes / problem.tokens;
    const double steps = std::ceil((isGateUp ? problem.hidden : problem.intermediate) / blockK) * passes;
    const double waves = std::ceil(items * threads() / (512 * multiprocessors));
    const double arithmetic = std::ceil(items / multiprocessors) * multiprocessors * weightsPerStep() *
                              (steps * (1 + costs.vectorRun / run) + costs.vectorReduction / run) *
                              costs.vectorWeight * (problem.weightBytes < 1 ? costs.vectorNibble : 1);
    const double memory = (experts * costs.vectorRead + (routes - experts) * costs.vectorReread) *
                          problem.hidden * problem.intermediate * problem.weightBytes * halves() /
                          problem.bytesPerMicrosecond *
                          (1 + stream * ((routes / experts - 1) * costs.streamLoss - costs.streamGain));
    const double latency = waves * (costs.vectorItem + steps * costs.vectorStep);
    const double registerBytes = bytesPerStep() + weightsPerStep() / run * 4; // With the partial sums.
    const bool widensTooMany = problem.weightBytes < 1 && weightsPerStep() > 224 * threads();
    return {.microseconds =
                costs.vectorLaunch + blend(blend(memory, arithmetic, costs.sharpness), latency, 2),
            .doubtful = widensTooMany ||
                        registerBytes > (isGateUp || problem.weightBytes < 2 ? 390 : 320) * threads()};
  }

  /// Many shapes of a step give a thread the same load, and spill alike.
  std::vector<double> registerInputs() const override { return {bytesPerStep() / threads(), run}; }

private:
  double threads() const { return 128 * warpgroups; }
  double halves() const { return isGateUp ? problem.halves : 1; }
  double weightsPerStep() const { return halves() * blockN * choices * blockK; }
  double bytesPerStep() const {
    const double activations = std::min(weightsPerStep(), choices * std::max(blockK, threads() * run));
    return weightsPerStep() * problem.weightBytes + 2 * activations;
  }

  const Problem &problem;
  bool isGateUp;
  double blockN = 0, blockK = 0, choices = 1, warpgroups = 1, run = 0, stream = 0;
};

class VectorVariant final : public Variant {
public:
  std::vector<std::string> kernels() const override { return {"gate_up_vector", "down_vector"}; }

  std::vector<Launch> launches(const Layer &layer, const Config &config) const override {
    Bindings bindings = usualBindings();
    bindings["x"] = &Operands::x;
    bindings["h"] = &Operands::h;
    bindings["w1.values"] = &Operands::w1Halves;
    bindings["w2.values"] = &Operands::w2ByRow;
    bindings["w2.scales"] = &Operands::w2ScaleByRow;
    bindings["w2.zeros"] = &Operands::w2ZeroByRow;
    std::vector<Launch> all;
    for (const KernelConfig &kernel : config) {
      const auto itemsPerToken = declarationsOf(layer, kernel).exported<std::int64_t>("items_per_token");
      all.push_back(
          {programOf(layer, kernel), bindings, [=](std::int64_t tokens) { return tokens * itemsPerToken; }});
    }
    return all;
  }

  std::unique_ptr<KernelEstimator> estimator(const Problem &problem, std::string_view kernel) const override {
    return std::make_unique<VectorEstimator>(problem, kernel == "gate_up_vector");
  }

  TritonConfig sixKeys(const Layer &layer, const Config &config) const override {
    return {.blockM = 1,
            .blockN = layer.activation.halves * config.front()("BLOCK_N"),
            .blockK = config.front()("BLOCK_K"),
            .groupM = 1,
            .warps = 4,
            .stages = 4};
  }

  bool suitsOnlyFewTokens(const Config & /*config*/) const override { return true; }
};

} // namespace

const Variant &vectorVariant() {
  static const VectorVariant kVariant;
  return kVariant;
}

} // namespace moejit::runtime
