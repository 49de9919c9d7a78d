#include "compiler/floats.h"

#include "llvm/ADT/APFloat.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace moejit::compiler {
namespace {

const llvm::fltSemantics &semanticsOf(DType dtype) {
  return dtype == DType::F16    ? llvm::APFloat::IEEEhalf()
         : dtype == DType::BF16 ? llvm::APFloat::BFloat()
                                : llvm::APFloat::Float8E4M3FN();
}

std::vector<float> allValues(DType dtype) {
  const unsigned width = 8 * sizeOf(dtype);
  std::vector<float> values(size_t{1} << width);
  for (size_t bits = 0; bits < values.size(); ++bits)
    values[bits] = llvm::APFloat(semanticsOf(dtype), llvm::APInt(width, bits)).convertToFloat();
  return values;
}

} // namespace

float decodeFloat(DType dtype, std::uint32_t bits) {
  if (dtype == DType::F32 || dtype == DType::BF16)
    return std::bit_cast<float>(dtype == DType::F32 ? bits : bits << 16);
  static const std::vector<float> kHalves = allValues(DType::F16), kBytes = allValues(DType::E4M3);
  return dtype == DType::F16 ? kHalves[bits & 0xFFFF] : kBytes[bits & 0xFF];
}

std::uint32_t encodeFloat(DType dtype, float value) {
  if (dtype == DType::F32)
    return std::bit_cast<std::uint32_t>(value);
  // The commonest case, for which APFloat is slow.
  if (const auto bits = std::bit_cast<std::uint32_t>(value); dtype == DType::BF16 && !std::isnan(value))
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  llvm::APFloat result(dtype == DType::E4M3 ? std::clamp(value, -448.0F, 448.0F) : value);
  bool inexact = false;
  result.convert(semanticsOf(dtype), llvm::APFloat::rmNearestTiesToEven, &inexact);
  return result.bitcastToAPInt().getZExtValue();
}

} // namespace moejit::compiler
