#include "tests/simulator/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

namespace moejit::simulator {
namespace {

double powerOfTwo(int exponent) { return std::bit_cast<double>(static_cast<Word>(exponent + 1023) << 52); }

int exponentOf(double value) { return static_cast<int>(std::bit_cast<Word>(value) >> 52 & 0x7FF) - 1023; }

int leastExponent(const Type &type) { return 2 - (1 << (type.bits - type.mantissa - 2)); }

/// E4M3 has no infinity, and spends all but one of those codes on numbers.
Word largestCode(const Type &type) {
  return lowBits(type.bits - 1) - (type.bits == 8 ? 1 : Word{1} << type.mantissa);
}

} // namespace

std::optional<Type> Type::named(std::string_view name) {
  static const std::map<std::string_view, Type> kTypes{{"pred", {Unsigned, 1}},
                                                       {"b8", {Unsigned, 8}},
                                                       {"b16", {Unsigned, 16}},
                                                       {"b32", {Unsigned, 32}},
                                                       {"b64", {Unsigned, 64}},
                                                       {"u8", {Unsigned, 8}},
                                                       {"u16", {Unsigned, 16}},
                                                       {"u32", {Unsigned, 32}},
                                                       {"u64", {Unsigned, 64}},
                                                       {"s8", {Signed, 8}},
                                                       {"s16", {Signed, 16}},
                                                       {"s32", {Signed, 32}},
                                                       {"s64", {Signed, 64}},
                                                       {"f32", kF32},
                                                       {"f16", kF16},
                                                       {"bf16", kBf16},
                                                       {"e4m3", kE4m3},
                                                       {"f16x2", {Float, 16, 10, 2}},
                                                       {"bf16x2", {Float, 16, 7, 2}},
                                                       {"f32x2", {Float, 32, 23, 2}},
                                                       {"s16x2", {Signed, 16, 0, 2}},
                                                       {"u16x2", {Unsigned, 16, 0, 2}},
                                                       {"e4m3x2", {Float, 8, 3, 2}}};
  const auto found = kTypes.find(name);
  return found == kTypes.end() ? std::nullopt : std::optional(found->second);
}

float Type::decode(Word word) const {
  if (bits - mantissa == kF32.bits - kF32.mantissa)
    return std::bit_cast<float>(static_cast<std::uint32_t>(word << (32 - bits)));
  const Word code = word & lowBits(bits - 1), largest = largestCode(*this);
  const float sign = (word >> (bits - 1) & 1) != 0 ? -1 : 1;
  if (code > largest)
    return bits > 8 && code == largest + 1 ? sign * INFINITY : NAN;
  const int binade = std::max(static_cast<int>(code >> mantissa) - 1, 0);
  const int steps = static_cast<int>(code) - (binade << mantissa);
  return sign * static_cast<float>(steps * powerOfTwo(leastExponent(*this) + binade - mantissa));
}

Word Type::encode(double value, Rounding rounding, bool finite) const {
  if (std::isnan(value))
    return lowBits(bits - 1);
  const bool negative = std::signbit(value);
  const Word sign = static_cast<Word>(negative) << (bits - 1), largest = largestCode(*this);
  if (std::isinf(value))
    return sign | (largest + (finite ? 0 : 1));
  const int least = leastExponent(*this), exponent = std::max(exponentOf(value), least);
  const double steps = std::abs(roundToInteger(value * powerOfTwo(mantissa - exponent), rounding));
  // A mantissa that rounds up to the next power of two carries into the exponent.
  const Word code = (static_cast<Word>(exponent - least) << mantissa) + static_cast<Word>(steps);
  const bool outward =
      rounding == Rounding::Nearest || rounding == (negative ? Rounding::Down : Rounding::Up);
  return sign | std::min(code, largest + (outward && !finite ? 1 : 0));
}

double roundToInteger(double value, Rounding rounding) {
  return rounding == Rounding::Nearest ? std::rint(value)
         : rounding == Rounding::Zero  ? std::trunc(value)
         : rounding == Rounding::Down  ? std::floor(value)
                                       : std::ceil(value);
}

} // namespace moejit::simulator
