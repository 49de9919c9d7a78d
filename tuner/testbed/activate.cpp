#include "tuner/testbed/activate.h"

#include "compiler/compiler.h"
#include "runtime/jit/sources.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace moejit::tuner {
namespace {

using runtime::Activation;

double softCapped(double x, double cap) { return cap > 0 ? cap * std::tanh(x / cap) : x; }

double gateFunction(const Activation &activation, double x) {
  if (activation.name.starts_with("gelu_tanh"))
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  if (activation.name.starts_with("gelu"))
    return x / 2 * std::erfc(-x / std::numbers::sqrt2);
  if (activation.name == "situ")
    return softCapped(x, activation.alpha) / (1 + std::exp(-x));
  return activation.name.starts_with("relu2") ? std::pow(std::max(x, 0.0), 2)
                                              : x / (1 + std::exp(-activation.alpha * x));
}

std::vector<float> interpret(const Activation &activation, std::span<const float> results) {
  constexpr std::int64_t kSide = 64, kTile = kSide * kSide;
  const compiler::Interpreter function(runtime::builtInTemplate("kernels/try_custom", activation.source),
                                       {{"HALVES", activation.halves}}, compiler::kHopper);
  const std::int64_t width = std::ssize(results) / activation.halves;
  std::vector<float> hidden(width + kTile), halves(activation.halves * kTile);
  for (std::int64_t first = 0; first < width; first += kTile) {
    for (std::int64_t half = 0; half < activation.halves; ++half)
      std::copy_n(&results[half * width + first], std::min(kTile, width - first), &halves[half * kTile]);
    const std::array<KernelArgument, 2> arguments{
        Tensor(halves.data(), DType::F32, {activation.halves, kSide, kSide}, kCpu),
        Tensor(&hidden[first], DType::F32, {kSide, kSide}, kCpu)};
    function.run(arguments, 1);
  }
  hidden.resize(width);
  return hidden;
}

} // namespace

std::vector<float> activate(const Activation &activation, std::span<const float> results) {
  if (activation.name == "custom")
    return interpret(activation, results);
  std::vector<float> hidden(results.size() / activation.halves);
  const double limit = activation.limit;
  for (size_t i = 0; i < hidden.size(); ++i) {
    const double gate = results[activation.interleaved() ? 2 * i : i];
    double value = activation.name == "swiglustep" ? std::min(gateFunction(activation, gate), limit)
                                                   : gateFunction(activation, std::min(gate, limit));
    if (activation.halves == 2) {
      const double up = results[activation.interleaved() ? 2 * i + 1 : hidden.size() + i];
      value *= activation.name == "situ" ? softCapped(up, activation.beta)
                                         : std::clamp(up, -limit, limit) + activation.beta;
    }
    hidden[i] = static_cast<float>(value);
  }
  return hidden;
}

} // namespace moejit::tuner
