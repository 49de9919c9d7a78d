#include "tuner/testbed/random_matrices.h"

#include "compiler/floats.h"
#include "runtime/support/tensors.h"

#include <numeric>

namespace moejit::tuner {
namespace {

using runtime::cdiv;
using runtime::Scaling;

constexpr float kFp8Deviation = 64;

float deviationFor(std::int64_t columns) { return 1 / std::sqrt(static_cast<float>(columns)); }

} // namespace

Pattern::Pattern(DType dtype, float deviation, std::int64_t rowLength, Random &random)
    : rowLength(rowLength), values(kPeriod + rowLength) {
  std::normal_distribution<float> normal(0, deviation);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = i < kPeriod ? compiler::decodeFloat(dtype, compiler::encodeFloat(dtype, normal(random)))
                            : values[i - kPeriod];
}

RandomWeights::RandomWeights(const runtime::Layer &layer, std::int64_t rows, std::int64_t columns, int device,
                             Random &random)
    : layer(layer), rows(rows), columns(columns), blockRows(layer.scaling == Scaling::Block ? layer.blockRows
                                                            : layer.scaling == Scaling::Channel ? 1
                                                                                                : rows),
      blockColumns(layer.scaling == Scaling::Block ? layer.blockColumns : columns), device(device),
      pattern(layer.weights(), layer.fp8() ? kFp8Deviation : deviationFor(columns), columns, random),
      scales(layer.experts * cdiv(rows, blockRows) * cdiv(columns, blockColumns), 1) {
  if (!layer.fp8())
    return;
  // Scales that differ widely make a wrong one show.
  std::uniform_real_distribution<float> spread(0.4F, 1.6F);
  for (float &scale : scales)
    scale = spread(random) * deviationFor(columns) / kFp8Deviation;
  scaleBuffer =
      Buffer(DType::F32, {layer.experts, cdiv(rows, blockRows), cdiv(columns, blockColumns)}, device);
  scaleBuffer.fillFloats(scales);
}

const Tensor &RandomWeights::copy(size_t index) {
  while (copies.size() <= index)
    copies.emplace_back(Buffer(layer.weights(), {layer.experts, rows, columns}, device))
        .fillFloats(pattern.period());
  return copies[index].tensor();
}

std::optional<Tensor> RandomWeights::scale() const {
  return layer.fp8() ? std::optional(scaleBuffer.tensor()) : std::nullopt;
}

std::vector<float> RandomWeights::times(std::int64_t expert, std::span<const float> vector) const {
  std::vector<float> result(rows);
  const std::int64_t blocks = cdiv(columns, blockColumns);
  for (std::int64_t row = 0; row < rows; ++row) {
    const float *weights = pattern.row(expert * rows + row).data();
    const float *scale = &scales[(expert * cdiv(rows, blockRows) + row / blockRows) * blocks];
    for (std::int64_t first = 0; first < columns; first += blockColumns)
      result[row] +=
          *scale++ * std::transform_reduce(weights + first, weights + std::min(columns, first + blockColumns),
                                           &vector[first], 0.0F);
  }
  return result;
}

} // namespace moejit::tuner
