#include "tuner/models/quantization/scheme.h"

#include "runtime/support/messages.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

constexpr std::int64_t kMxGroup = 32, kNvfp4Group = 16;

/// The formats whose name fixes their scales. None for another.
std::optional<WeightFormat> microscaledFormat(const Scheme &scheme) {
  const Scheme::Numbers &weights = scheme.weights, &inputs = scheme.inputs;
  if (!weights.floats)
    return std::nullopt;
  if (weights.bits == 4 && scheme.groupSize == kNvfp4Group)
    return WeightFormat::nvfp4(inputs.bits == 4 && inputs.floats);
  if (scheme.groupSize != kMxGroup)
    return std::nullopt;
  if (weights.bits == 8)
    return scheme.exponentScales ? std::optional(WeightFormat::mxfp8()) : std::nullopt;
  // As in vLLM, activations of 4 bits stay in 16 where no tensor core takes them.
  const bool takesFp8 = inputs.bits == 8 && inputs.floats;
  return WeightFormat{.dtype = fmt::format("mxfp{0}_w{0}a{1}", weights.bits, takesFp8 ? 8 : 16),
                      .staticScales = takesFp8 && scheme.staticInputs};
}

} // namespace

WeightFormat formatOf(const Scheme &scheme) {
  const Scheme::Numbers &weights = scheme.weights, &inputs = scheme.inputs;
  if (weights.bits >= 16)
    return {};
  if (const auto format = microscaledFormat(scheme))
    return *format;
  const bool grouped = scheme.groupSize > 0, quantizesInputs = inputs.bits < 16;
  WeightFormat format{
      .dtype = fmt::format("{0}{1}_w{1}a{2}", weights.floats ? "fp" : "int", weights.bits, inputs.bits),
      .blockShape = scheme.blockShape,
      .groupSize = grouped ? scheme.groupSize : 0,
      .perChannel = scheme.perChannel,
      .staticScales = quantizesInputs && scheme.staticInputs,
      .zeroPoints = !weights.symmetric};
  if (format.staticScales && format.dtype.ends_with("w8a8") && (grouped || scheme.blockShape))
    refuse("static input scales do not go with weights in blocks or groups");
  // Without a suffix, these would pass for formats that moejit runs.
  const bool meetsFloats = weights.floats || (weights.bits == 4 && inputs.bits == 8);
  if (quantizesInputs && inputs.floats != meetsFloats)
    format.dtype += inputs.floats ? "_with_float_inputs" : "_with_integer_inputs";
  if (quantizesInputs && !inputs.symmetric)
    format.dtype += "_with_asymmetric_inputs";
  if (grouped && scheme.reorderedColumns)
    format.dtype += "_in_activation_order";
  return format;
}

std::optional<std::array<std::int64_t, 2>> blockShapeIn(const Fields &fields, std::string_view key) {
  const Json &shape = fields[key];
  if (shape.is_null())
    return std::nullopt;
  if (!shape.is_array() || shape.size() != 2 || integerOf(shape[0]) < 1 || integerOf(shape[1]) < 1)
    refuse("{} must be two positive integers, but is {:.60}", key, shape.dump());
  return std::array{integerOf(shape[0]).value_or(0), integerOf(shape[1]).value_or(0)};
}

} // namespace moejit::tuner
