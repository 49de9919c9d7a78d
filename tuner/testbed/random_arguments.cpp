#include "tuner/testbed/random_arguments.h"

#include "compiler/template.h"
#include "runtime/support/messages.h"

#include <cstring>
#include <fmt/ranges.h>
#include <random>
#include <set>

namespace moejit::tuner {
namespace {

using compiler::Signature;
using runtime::refuse;

/// A prime, so that rows differ although a tensor repeats its pattern.
constexpr size_t kPatternLength = 1'000'003;

bool isInteger(DType dtype) { return dtype < DType::F16 || dtype == DType::U8; }

double numberOf(const std::string &name, const std::string &text, bool mustBeInteger) {
  const Constant constant = compiler::parseConstant(text);
  if (const auto *integer = std::get_if<std::int64_t>(&constant);
      integer && std::in_range<std::int32_t>(*integer))
    return static_cast<double>(*integer);
  if (!std::holds_alternative<double>(constant) || mustBeInteger)
    refuse("{} must be {}, but is {}", name, mustBeInteger ? "an integer of 32 bits" : "a number", text);
  return std::get<double>(constant);
}

/// From the first to below the second.
std::pair<double, double> rangeOf(const Signature::Argument &tensor, const Settings &settings) {
  const auto setting = settings.find(tensor.name);
  if (setting != settings.end()) {
    const std::string &text = setting->second;
    const size_t colon = text.find(':');
    const double low = numberOf(tensor.name, text.substr(0, colon), isInteger(tensor.dtype)),
                 high = colon == std::string::npos
                            ? low
                            : numberOf(tensor.name, text.substr(colon + 1), isInteger(tensor.dtype));
    if (!(low <= high))
      refuse("the range of {} must ascend, but is {}", tensor.name, text);
    return {low, high};
  }
  if (tensor.dtype == DType::I32 || tensor.dtype == DType::I64)
    refuse("{0} may hold indices or counts, so say what it holds, as in --set {0}=0 or --set {0}=0:64",
           tensor.name);
  return tensor.dtype == DType::Bool ? std::pair(0, 2)
         : tensor.dtype == DType::U8 ? std::pair(0, 256)
         : tensor.dtype == DType::I8 ? std::pair(-128, 128)
                                     : std::pair(-1, 1);
}

void fill(const Buffer &buffer, std::pair<double, double> range, std::mt19937 &random) {
  const DType dtype = buffer.tensor().dtype;
  std::uniform_real_distribution<double> distribution(range.first, range.second);
  const size_t size = sizeOf(dtype), count = std::min(kPatternLength, buffer.bytes() / size);
  if (!isInteger(dtype)) {
    std::vector<float> pattern(count);
    std::ranges::generate(pattern, [&] { return distribution(random); });
    buffer.fillFloats(pattern);
    return;
  }
  std::vector<std::byte> pattern(count * size);
  for (size_t i = 0; i < count; ++i) {
    const auto value = static_cast<std::int64_t>(std::floor(distribution(random)));
    std::memcpy(&pattern[i * size], &value, size);
  }
  buffer.fill(pattern);
}

} // namespace

RandomArguments::RandomArguments(const Signature &signature, const Settings &settings, int device) {
  std::set<std::string> known;
  auto given = [&](const std::string &name, bool mustBeInteger) {
    if (!settings.contains(name))
      refuse("{} needs a value for {}, as in --set {}=1024", signature.name, name, name);
    known.insert(name);
    return numberOf(name, settings.at(name), mustBeInteger);
  };
  std::mt19937 random; // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
  for (const Signature::Argument &argument : signature.arguments) {
    known.insert(argument.name);
    if (argument.shape.empty()) {
      const double value = given(argument.name, argument.dtype == DType::I32);
      arguments.push_back(argument.dtype == DType::I32 ? KernelArgument(static_cast<std::int32_t>(value))
                                                       : static_cast<float>(value));
      continue;
    }
    std::vector<std::int64_t> shape = argument.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == Signature::kRunTimeExtent)
        shape[axis] = static_cast<std::int64_t>(given(argument.extentNames[axis], true));
      if (shape[axis] < 1)
        refuse("{} must be positive, but is {}", argument.extentNames[axis], shape[axis]);
    }
    const Buffer &buffer = buffers.emplace_back(argument.dtype, shape, device);
    fill(buffer, rangeOf(argument, settings), random);
    arguments.emplace_back(buffer.tensor());
  }
  for (const auto &[name, value] : settings)
    if (!known.contains(name))
      refuse("{} has no argument or run-time extent {}; it has: {}", signature.name, name,
             fmt::join(known, ", "));
}

} // namespace moejit::tuner
