#include "tuner/testbed/random_matrices.h"

#include "runtime/support/tensors.h"

#include <algorithm>

namespace moejit::tuner {
namespace {

using runtime::cdiv;
using runtime::Layer;
using runtime::Scaling;
using enum Quantization;

constexpr std::array<float, 16> kE2m1{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};

/// A prime, so that neighbouring rows and experts never share their scales.
constexpr std::int64_t kScalePeriod = 262147;

float deviationFor(std::int64_t columns) { return 1 / std::sqrt(static_cast<float>(columns)); }

/// Of the weights as they are stored, about their middle.
float storedDeviation(const Layer &layer) {
  return layer.quantization == Int4W4A16 ? 4.6F : layer.quantization == Mxfp4W4A16 ? 2.9F : 64;
}

float middleOf(const Layer &layer) {
  return layer.quantization == Int4W4A16 ? 8.0F : layer.unsignedWeights ? 128.0F : 0.0F;
}

Pattern patternFor(const Layer &layer, std::int64_t columns, Random &random) {
  if (layer.quantization == Mxfp4W4A16)
    return {columns, [&] { return kE2m1.at(random() % 16); }};
  if (layer.weights() == DType::U8)
    return {columns, [&] { return static_cast<float>(random() % (1U << layer.weightBits())); }};
  return {layer.weights(), layer.quantization == None ? deviationFor(columns) : storedDeviation(layer),
          columns, random};
}

} // namespace

Pattern::Pattern(std::int64_t rowLength, const std::function<float()> &draw)
    : rowLength(rowLength), values(kPeriod + rowLength) {
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = i < kPeriod ? draw() : values[i - kPeriod];
}

Pattern::Pattern(DType dtype, float deviation, std::int64_t rowLength, Random &random)
    : Pattern(rowLength, [&, normal = std::normal_distribution<float>(0, deviation)]() mutable {
        return rounded(dtype, normal(random));
      }) {}

RandomWeights::RandomWeights(const Layer &layer, std::int64_t rows, std::int64_t columns,
                             std::optional<DType> bias, int device, Random &random)
    : layer(layer), rows(rows), columns(columns), blockRows(layer.scaling == Scaling::Block ? layer.blockRows
                                                            : layer.scaling == Scaling::Channel ? 1
                                                                                                : rows),
      blockColumns(layer.scaling == Scaling::Block ? layer.blockColumns : columns), device(device),
      pattern(patternFor(layer, columns, random)), scales(std::min(blockCount(), kScalePeriod), 1),
      zeros(layer.zeroPoints ? blockCount() : 1, middleOf(layer)), biases(layer.experts * rows) {
  if (layer.quantization != None)
    drawScales(random);
  if (layer.zeroPoints)
    drawZeroPoints(random);
  if (bias) {
    std::ranges::generate(
        biases, [&] { return rounded(*bias, std::uniform_real_distribution<float>(-1, 1)(random)); });
    biasBuffer = Buffer(*bias, {layer.experts, rows}, device);
    biasBuffer.fillFloats(biases);
  }
}

std::int64_t RandomWeights::blockCount() const {
  return layer.experts * cdiv(rows, blockRows) * cdiv(columns, blockColumns);
}

void RandomWeights::drawScales(Random &random) {
  // Scales that differ widely make a wrong one show.
  std::uniform_real_distribution<float> spread(0.4F, 1.6F);
  std::vector<float> stored;
  for (float &scale : scales) {
    const float wanted = spread(random) * deviationFor(columns) / storedDeviation(layer);
    const bool exponent = layer.scales == DType::U8;
    // Widening rounds a block's scale to the activations' type, so the reference takes one that survives
    // that.
    const DType held =
        layer.widens() && layer.scaling == Scaling::Block && !exponent ? layer.activations : layer.scales;
    stored.push_back(rounded(held, exponent ? 127 + std::log2(wanted) : wanted));
    scale = exponent ? std::exp2(stored.back() - 127) : stored.back();
  }
  scaleBuffer =
      Buffer(layer.scales, {layer.experts, cdiv(rows, blockRows), cdiv(columns, blockColumns)}, device);
  scaleBuffer.fillFloats(stored);
}

void RandomWeights::drawZeroPoints(Random &random) {
  const std::int64_t groups = cdiv(columns, blockColumns), rowsPerByte = 8 / layer.weightBits();
  std::vector<float> stored(zeros.size() / rowsPerByte);
  for (std::int64_t i = 0; i < std::ssize(zeros); ++i) {
    const std::int64_t row = i / groups;
    zeros[i] = std::round(zeros[i] * std::uniform_real_distribution<float>(0.5F, 1.5F)(random));
    stored[row / rowsPerByte * groups + i % groups] += zeros[i] * (row % rowsPerByte == 1 ? 16.0F : 1.0F);
  }
  zeroBuffer = Buffer(DType::U8, {layer.experts, rows / rowsPerByte, groups}, device);
  zeroBuffer.fillFloats(stored);
}

const Tensor &RandomWeights::copy(size_t index) {
  const bool packed = layer.weightBits() == 4;
  auto code = [&](float value) {
    return layer.quantization == Int4W4A16
               ? value
               : static_cast<float>(std::ranges::find(kE2m1, value) - kE2m1.begin());
  };
  while (copies.size() <= index) {
    std::vector<float> bytes;
    for (size_t i = 0; packed && i < pattern.period().size(); i += 2)
      bytes.push_back(code(pattern.period()[i]) + 16 * code(pattern.period()[i + 1]));
    copies
        .emplace_back(Buffer(layer.weights(), {layer.experts, rows, packed ? columns / 2 : columns}, device))
        .fillFloats(packed ? bytes : pattern.period());
  }
  return copies[index].tensor();
}

std::vector<float> RandomWeights::times(std::int64_t expert, std::span<const float> vector) const {
  std::vector<float> result(&biases[expert * rows], &biases[expert * rows] + rows);
  for (std::int64_t row = 0; row < rows; ++row) {
    const float *weights = pattern.row(expert * rows + row).data();
    std::int64_t block = (expert * cdiv(rows, blockRows) + row / blockRows) * cdiv(columns, blockColumns);
    for (std::int64_t first = 0; first < columns; first += blockColumns, ++block)
      result[row] += scales[block % scales.size()] *
                     std::transform_reduce(weights + first, weights + std::min(columns, first + blockColumns),
                                           &vector[first], 0.0F, std::plus(),
                                           [zero = zeros[layer.zeroPoints ? block : 0]](
                                               float weight, float x) { return (weight - zero) * x; });
  }
  return result;
}

} // namespace moejit::tuner
