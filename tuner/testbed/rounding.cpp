#include "tuner/testbed/rounding.h"

#include "tuner/testbed/buffer.h"

#include <algorithm>
#include <cmath>

namespace moejit::tuner {
namespace {

using runtime::Layer;

void roundAll(DType dtype, float scale, std::span<float> values) {
  for (float &value : values)
    value = scale * rounded(dtype, value / scale);
}

float dynamicScaleOf(const Layer &layer, std::span<const float> group) {
  const float largest = std::abs(std::ranges::max(group, {}, [](float value) { return std::abs(value); }));
  const float scale = largest == 0 ? 1 : largest / (layer.operands() == DType::I8 ? 127.0F : 448.0F);
  return layer.powerOfTwoScales ? std::exp2(std::ceil(std::log2(scale))) : scale;
}

} // namespace

void roundOperand(const Layer &layer, Rounding rounding, bool staticScale, std::span<float> row) {
  if (rounding == Rounding::None || (rounding == Rounding::StaticScales && !staticScale))
    return;
  roundAll(layer.activations, 1, row);
  const size_t width = layer.blockColumns > 0 && layer.format().isW8A8() ? layer.blockColumns : row.size();
  for (size_t first = 0; layer.quantizes() && first < row.size(); first += width) {
    const std::span group = row.subspan(first, std::min(width, row.size() - first));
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
