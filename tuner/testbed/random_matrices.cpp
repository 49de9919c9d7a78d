#include "tuner/testbed/random_matrices.h"

#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

#include <algorithm>
#include <numeric>

namespace moejit::tuner {
namespace {

using runtime::cdiv;
using runtime::Layer;
using runtime::Scaling;
using enum Quantization;

/// What the codes of an encoding of unsigned bytes mean. This is independent of the templates on purpose.
struct Codebook {
  std::vector<float> values; ///< By code.
  float zero = 0;            ///< The value that stands for 0 without zero points.
  float deviation = 0;       ///< Of the values, about `zero`.
};

std::vector<float> integersBelow(int count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

/// Null for weights that are the numbers of their dtype.
const Codebook *codebookOf(const Layer &layer) {
  static const std::map<std::string_view, Codebook> kCodebooks{
      {"u8", {integersBelow(256), 128, 64}},
      {"u4", {integersBelow(16), 8, 4.6F}},
      {"e2m1", {{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6}, 0, 2.9F}}};
  if (layer.weights() != DType::U8)
    return nullptr;
  if (!kCodebooks.contains(layer.encoding()))
    runtime::refuse("the testbed has no codebook for the encoding {}", layer.encoding());
  return &kCodebooks.at(layer.encoding());
}

/// A prime, so that neighbouring rows and experts never share their scales.
constexpr std::int64_t kScalePeriod = 262147;
/// The usual size of a global scale. It puts the groups' scales in e4m3's range for rows of any length.
constexpr float kGlobalScale = 1.0F / 1024;

/// A unit normal value. Picking one from a pool takes a tenth of the time of making it.
float drawNormal(Random &random) {
  static const std::vector<float> kPool = [] {
    std::vector<float> pool(1 << 16);
    std::ranges::generate(pool, [source = Random(), normal = std::normal_distribution<float>()]() mutable {
      return normal(source);
    });
    return pool;
  }();
  return kPool[random() % kPool.size()];
}

/// Of weights whose products keep the size of their inputs.
float deviationFor(std::int64_t columns, Data data) {
  return data == Data::OneSign ? 3 / static_cast<float>(columns) : 1 / std::sqrt(static_cast<float>(columns));
}

/// Of the weights as they are stored, about their middle.
float storedDeviation(const Layer &layer) {
  const Codebook *codebook = codebookOf(layer);
  return codebook ? codebook->deviation : 64;
}

float middleOf(const Layer &layer) {
  const Codebook *codebook = codebookOf(layer);
  return codebook ? codebook->zero : 0;
}

Pattern patternFor(const Layer &layer, std::int64_t columns, Data data, Random &random) {
  // Rows of one sign differ in size, or all their sums would be alike, and would round alike.
  auto size = [&](std::int64_t index) { return 0.3F + 0.1F * static_cast<float>(index / columns % 7); };
  const bool oneSign = data == Data::OneSign;
  if (const Codebook *codebook = codebookOf(layer))
    return {columns, [&](std::int64_t index) {
              const auto code = static_cast<float>(random() % codebook->values.size());
              const float drawn = oneSign ? codebook->zero + std::floor(code / 2 * size(index)) : code;
              return codebook->values.at(static_cast<size_t>(drawn));
            }};
  const float deviation = layer.quantization == None ? deviationFor(columns, data) : storedDeviation(layer);
  return {columns, [&](std::int64_t index) {
            const float value = deviation * drawNormal(random);
            return rounded(layer.weights(), oneSign ? std::abs(value) * size(index) : value);
          }};
}

} // namespace

Pattern::Pattern(std::int64_t rowLength, const std::function<float(std::int64_t)> &draw)
    : rowLength(rowLength), values(kPeriod + rowLength) {
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = i < kPeriod ? draw(i) : values[i - kPeriod];
}

Pattern randomInputs(DType dtype, float deviation, std::int64_t columns, Data data, Random &random) {
  constexpr std::int64_t kOutlierColumn = 5;
  return {columns, [&](std::int64_t index) {
            const bool outlier = data == Data::OutlierChannel && index % columns == kOutlierColumn;
            const float value = deviation * drawNormal(random) * (outlier ? 100.0F : 1.0F);
            return rounded(dtype, data == Data::OneSign ? std::abs(value) : value);
          }};
}

RandomWeights::RandomWeights(const Layer &layer, Stack stack, int device, Data data, Random &random)
    : layer(layer), halves(stack == Stack::GateUp ? layer.activation.halves : 1),
      rows(stack == Stack::GateUp ? halves * layer.intermediate : layer.hidden),
      columns(stack == Stack::GateUp ? layer.hidden : layer.intermediate),
      blockRows(layer.scaling == Scaling::Block     ? layer.blockRows
                : layer.scaling == Scaling::Channel ? 1
                                                    : rows),
      blockColumns(layer.scaling == Scaling::Block ? layer.blockColumns : columns), device(device),
      pattern(patternFor(layer, columns, data, random)), scales(std::min(blockCount(), kScalePeriod), 1),
      zeros(layer.zeroPoints ? blockCount() : 1, middleOf(layer)), biases(layer.experts * rows),
      globalScales(layer.experts * halves, 1) {
  if (layer.format().globalScales)
    drawGlobalScales(random);
  if (layer.quantization != None)
    drawScales(deviationFor(columns, data) / (layer.format().globalScales ? kGlobalScale : 1), random);
  if (layer.zeroPoints)
    drawZeroPoints(random);
  if (const std::optional<DType> bias = stack == Stack::GateUp ? layer.w1Bias : layer.w2Bias) {
    std::ranges::generate(
        biases, [&] { return rounded(*bias, std::uniform_real_distribution<float>(-1, 1)(random)); });
    biasBuffer = Buffer(*bias, {layer.experts, rows}, device);
    biasBuffer.fillFloats(biases);
  }
}

std::int64_t RandomWeights::blockCount() const {
  return layer.experts * cdiv(rows, blockRows) * cdiv(columns, blockColumns);
}

void RandomWeights::drawScales(float deviation, Random &random) {
  // Scales that differ widely make a wrong one show.
  std::uniform_real_distribution<float> spread(0.4F, 1.6F);
  std::vector<float> stored;
  for (float &scale : scales) {
    const float wanted = spread(random) * deviation / storedDeviation(layer);
    const bool exponent = layer.scales == DType::U8;
    stored.push_back(rounded(layer.scales, exponent ? 127 + std::log2(wanted) : wanted));
    scale = exponent ? std::exp2(stored.back() - 127) : stored.back();
  }
  scaleBuffer =
      Buffer(layer.scales, {layer.experts, cdiv(rows, blockRows), cdiv(columns, blockColumns)}, device);
  scaleBuffer.fillFloats(stored);
}

void RandomWeights::drawGlobalScales(Random &random) {
  std::ranges::generate(
      globalScales, [&] { return kGlobalScale * std::uniform_real_distribution<float>(0.6F, 1.4F)(random); });
  globalScaleBuffer = Buffer(DType::F32, {layer.experts, halves}, device);
  globalScaleBuffer.fillFloats(globalScales);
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
  const Codebook *codebook = codebookOf(layer);
  const bool packed = codebook && layer.weightBits() == 4;
  auto code = [&](float value) {
    return static_cast<float>(std::ranges::find(codebook->values, value) - codebook->values.begin());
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

std::vector<float> RandomWeights::times(std::int64_t expert, std::span<const float> vector,
                                        DType weightType) const {
  std::vector<float> result(&biases[expert * rows], &biases[expert * rows] + rows);
  for (std::int64_t row = 0; row < rows; ++row) {
    const float *weights = pattern.row(expert * rows + row).data();
    std::int64_t block = (expert * cdiv(rows, blockRows) + row / blockRows) * cdiv(columns, blockColumns);
    const std::int64_t half = layer.activation.interleaved() ? row % halves : row * halves / rows;
    for (std::int64_t first = 0; first < columns; first += blockColumns, ++block) {
      const float scale = scales[block % scales.size()], zero = zeros[layer.zeroPoints ? block : 0];
      result[row] += globalScales[expert * halves + half] *
                     std::transform_reduce(
                         weights + first, weights + std::min(columns, first + blockColumns), &vector[first],
                         0.0F, std::plus(), [&](float code, float x) {
                           const float weight = (code - zero) * scale;
                           return (weightType == DType::F32 ? weight : rounded(weightType, weight)) * x;
                         });
    }
  }
  return result;
}

} // namespace moejit::tuner
