#pragma once

#include "runtime/layer/layer.h"
#include "tuner/testbed/buffer.h"

#include <functional>
#include <optional>
#include <random>

namespace moejit::tuner {

using Random = std::mt19937_64;

/// What a layer's values are like.
enum class Data : std::uint8_t {
  Normal,
  OutlierChannel, ///< One column of the input is 100 times as large, which shows scales that are too coarse.
  OneSign         ///< No input or weight is negative, which shows sums that are truncated.
};

/// Values that repeat with a period that no row length divides. So gigabytes of them take no time to make,
/// and the host knows each without a copy.
class Pattern {
public:
  Pattern(std::int64_t rowLength, const std::function<float(std::int64_t index)> &draw);

  std::span<const float> period() const { return std::span(values).first(kPeriod); }
  std::span<const float> row(std::int64_t index) const {
    return std::span(values).subspan(index * rowLength % kPeriod, rowLength);
  }

private:
  static constexpr std::int64_t kPeriod = 16L * 65537;

  std::int64_t rowLength;
  std::vector<float> values;
};

/// Rows of input that a dtype holds exactly.
Pattern randomInputs(DType dtype, float deviation, std::int64_t columns, Data data, Random &random);

/// One of a layer's two stacks of weights, with its scales, zero points and bias. Its products keep the size
/// of their inputs.
class RandomWeights {
public:
  enum class Stack : std::uint8_t { GateUp, Down };

  RandomWeights(const runtime::Layer &layer, Stack stack, int device, Data data, Random &random);

  /// The copies are equal, and differ only in what L2 holds of them.
  const Tensor &copy(size_t index);
  std::optional<Tensor> scale() const { return scaleBuffer.ifAny(); }
  std::optional<Tensor> globalScale() const { return globalScaleBuffer.ifAny(); }
  std::optional<Tensor> zeroPoints() const { return zeroBuffer.ifAny(); }
  std::optional<Tensor> bias() const { return biasBuffer.ifAny(); }
  /// An expert's matrix times a vector, plus its bias, computed plainly on the host. `weightType` is what a
  /// weight is rounded to once it has its scale.
  std::vector<float> times(std::int64_t expert, std::span<const float> vector, DType weightType) const;

private:
  std::int64_t blockCount() const;
  void drawScales(float deviation, Random &random);
  void drawGlobalScales(Random &random);
  void drawZeroPoints(Random &random);

  runtime::Layer layer;
  std::int64_t halves, rows, columns, blockRows, blockColumns;
  int device;
  Pattern pattern;
  std::vector<float> scales, zeros, biases; ///< The first two by block. The scales repeat.
  std::vector<float> globalScales;          ///< By expert and half.
  Buffer scaleBuffer, globalScaleBuffer, zeroBuffer, biasBuffer;
  std::vector<Buffer> copies;
};

} // namespace moejit::tuner
