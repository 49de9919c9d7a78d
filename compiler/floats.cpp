#include "compiler/floats.h"

#include "llvm/ADT/APFloat.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace moejit::compiler {
namespace {

std::vector<float> allValues(const llvm::fltSemantics &semantics) {
  const unsigned width = llvm::APFloat::getSizeInBits(semantics);
  std::vector<float> values(size_t{1} << width);
  for (size_t bits = 0; bits < values.size(); ++bits)
    values[bits] = llvm::APFloat(semantics, llvm::APInt(width, bits)).convertToFloat();
  return values;
}

struct Format {
  int fractionBits, leastExponent;
  std::uint32_t largest, sign; ///< The bits of the magnitude that an overflow gives, and the sign's.
};

constexpr Format kBf16{7, -126, 0x7F80, 0x8000}, kF16{10, -14, 0x7C00, 0x8000}, kE4m3{3, -6, 0x7E, 0x80};

/// APFloat would do, but takes most of the time of filling a testbed.
std::uint32_t encode(const Format &format, float value) {
  constexpr int kFractionBits = 23, kBias = 127;
  const std::uint32_t sign = std::signbit(value) ? format.sign : 0;
  if (std::isnan(value))
    return sign | (format.sign - 1);
  const auto bits = std::bit_cast<std::uint32_t>(std::abs(value));
  const int exponent = std::max(static_cast<int>(bits >> kFractionBits), 1) - kBias;
  const int kept = std::max(exponent, format.leastExponent);
  const std::uint32_t significand = bits - ((exponent + kBias - 1) << kFractionBits);
  const int dropped = std::min(kFractionBits - format.fractionBits + kept - exponent, 31);
  const std::uint32_t units =
      (significand + (1U << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  // The leading one, and a carry out of the rounding, each add one to the exponent's field.
  return sign | std::min(((kept - format.leastExponent) << format.fractionBits) + units, format.largest);
}

} // namespace

float decodeFloat(DType dtype, std::uint32_t bits) {
  if (dtype == DType::F32 || dtype == DType::BF16)
    return std::bit_cast<float>(dtype == DType::F32 ? bits : bits << 16);
  static const std::vector<float> kHalves = allValues(llvm::APFloat::IEEEhalf()),
                                  kBytes = allValues(llvm::APFloat::Float8E4M3FN());
  return dtype == DType::F16 ? kHalves[bits & 0xFFFF] : kBytes[bits & 0xFF];
}

std::uint32_t encodeFloat(DType dtype, float value) {
  if (dtype == DType::F32)
    return std::bit_cast<std::uint32_t>(value);
  return encode(dtype == DType::BF16 ? kBf16 : dtype == DType::F16 ? kF16 : kE4m3, value);
}

} // namespace moejit::compiler
