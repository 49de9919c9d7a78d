#include "tuner/testbed/rounding.h"

#include "tuner/testbed/buffer.h"

#include <algorithm>
#include <cmath>

namespace moejit::tuner {
namespace {

using runtime::Layer;

constexpr float kLargestE2m1 = 6;

void roundAll(DType dtype, float scale, std::span<float> values) {
  for (float &value : values)
    value = scale * rounded(dtype, value / scale);
}

float largestIn(std::span<const float> group) {
  return std::abs(std::ranges::max(group, {}, [](float value) { return std::abs(value); }));
}

float nearestE2m1(float value) {
  const float size = std::min(std::abs(value), kLargestE2m1), step = size < 2 ? 0.5F : size < 4 ? 1 : 2;
  return std::copysign(std::nearbyint(size / step) * step, value);
}

void roundToNvfp4(std::span<float> group) {
  const float scale =
      kStaticScale * rounded(DType::E4M3, largestIn(group) * (1 / kStaticScale / kLargestE2m1));
  for (float &value : group)
    value = scale == 0 ? 0 : scale * nearestE2m1(value * (1 / scale));
}

float dynamicScaleOf(const Layer &layer, std::span<const float> group) {
  const float largest = largestIn(group);
  const float scale = largest == 0 ? 1 : largest / (layer.operands() == DType::I8 ? 127.0F : 448.0F);
  return layer.powerOfTwoScales ? std::exp2(std::ceil(std::log2(scale))) : scale;
}

} // namespace

void roundOperand(const Layer &layer, Rounding rounding, bool staticScale, std::span<float> row) {
  if (rounding == Rounding::None || (rounding == Rounding::StaticScales && !staticScale))
    return;
  roundAll(layer.activations, 1, row);
  const size_t width = layer.blockColumns > 0 && !layer.format().isW4A8() ? layer.blockColumns : row.size();
  for (size_t first = 0; layer.quantizes() && first < row.size(); first += width) {
    const std::span group = row.subspan(first, std::min(width, row.size() - first));
    if (layer.format().isW4A4())
      roundToNvfp4(group);
    else
      roundAll(layer.operands(), staticScale ? kStaticScale : dynamicScaleOf(layer, group), group);
  }
}

void roundResult(const Layer &layer, Rounding rounding, std::span<float> row) {
  if (rounding == Rounding::Format)
    roundAll(layer.activations, 1, row);
}

DType weightTypeOf(const Layer &layer, Rounding rounding) {
  return rounding == Rounding::Format && !layer.quantizes() && layer.blockColumns > 0 ? layer.activations
                                                                                      : DType::F32;
}

} // namespace moejit::tuner
