// Floating-point arithmetic and conversions. The approximate instructions are exact here.

#include "tests/simulator/statement.h"

#include <cmath>

namespace moejit::simulator {
namespace {

/// The modifiers that change an instruction's inputs or its result.
struct Adjustments {
  explicit Adjustments(Statement &s)
      : flushes(s.take("ftz")), saturates(s.take("sat")), rectifies(s.take("relu")) {}

  bool any() const { return flushes || saturates || rectifies; }

  Word flush(const Type &type, Word word) const {
    const bool tiny = (word & lowBits(type.bits - 1)) >> type.mantissa == 0;
    return flushes && tiny ? word & ~lowBits(type.mantissa) : word;
  }
  double read(const Type &type, Word word) const { return type.decode(flush(type, word)); }
  double clamp(double value) const {
    if (saturates)
      return value > 0 ? std::min(value, 1.0) : 0;
    return rectifies && value < 0 ? 0 : value;
  }

  bool flushes, saturates, rectifies;
};

template <size_t Arity, typename Function>
Step arithmetic(Statement &s, Function function) {
  const Type type = s.takeType();
  const Adjustments adjust(s);
  s.ignore({"rn", "approx", "full"});
  // From sm_100 on, a second type may name that of all operands but the last.
  if (s.hasFloatType())
    return elementwise<Arity>(s, 32, [=, narrow = s.takeType()](auto... words) {
      size_t count = 0;
      const std::array values{adjust.read(++count < Arity ? narrow : type, words)...};
      return type.encode(adjust.clamp(std::apply(function, values)));
    });
  if (type == kF32 && !adjust.any())
    return elementwise<Arity>(s, 32, [=](auto... words) {
      const float result = function(std::bit_cast<float>(static_cast<std::uint32_t>(words))...);
      return std::isnan(result) ? lowBits(31) : std::bit_cast<std::uint32_t>(result);
    });
  return elementwise<Arity>(s, 64, [=](auto... words) {
    Word result = 0;
    for (int shift = 0; shift < type.bits * type.count; shift += type.bits) {
      const double value = adjust.clamp(function(adjust.read(type, words >> shift)...));
      result |= adjust.flush(type, type.encode(value)) << shift;
    }
    return result;
  });
}

Step extreme(Statement &s) {
  auto ofTwo = [least = s.opcode == "min", keepsNan = s.take("NaN")](auto a, auto b) {
    if (std::isnan(a) || std::isnan(b))
      return std::isnan(a) == keepsNan ? a : b;
    return (a == b ? std::signbit(a) : a < b) == least ? a : b;
  };
  if (s.operandCount() == 4) // From sm_100 on.
    return arithmetic<3>(s, [=](auto a, auto b, auto c) { return ofTwo(ofTwo(a, b), c); });
  return arithmetic<2>(s, ofTwo);
}

Step compare(Statement &s) {
  const Type type = s.takeType();
  const Adjustments adjust(s);
  // In this order, a test's index plus one has a bit each for less, equal, greater and unordered.
  const int accepted = 1 + s.takeOneOf({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu",
                                        "gtu", "neu", "geu"})
                               .value_or(0);
  return perLane([=, to = s.list(0, type.count), left = s[1], right = s[2]](Warp &warp, int lane) {
    for (int i = 0; i < type.count; ++i) {
      const double a = adjust.read(type, warp[left][lane] >> (i * type.bits));
      const double b = adjust.read(type, warp[right][lane] >> (i * type.bits));
      warp[to[i]][lane] = accepted >> (a < b ? 0 : a == b ? 1 : a > b ? 2 : 3) & 1;
    }
  });
}

Word toInteger(const Type &type, double value) {
  const bool isSigned = type.kind == Type::Signed;
  const Word largest = lowBits(type.bits - (isSigned ? 1 : 0));
  const double end = std::ldexp(isSigned ? 0.5 : 1, type.bits);
  if (std::isnan(value))
    return type.bits == 64 ? Word{1} << 63 : 0;
  if (value >= end)
    return largest;
  return value >= 0 ? static_cast<Word>(value) : isSigned ? -static_cast<Word>(std::min(-value, end)) : 0;
}

double fromInteger(const Type &type, Word word) {
  const bool negative = type.less(word, 0);
  Word magnitude = negative ? -type.extend(word) : type.extend(word);
  // Bits that a double cannot hold are folded into one, so that the value is rounded only once.
  if (magnitude >> 53 != 0 && (magnitude & lowBits(11)) != 0)
    magnitude = (magnitude & ~lowBits(11)) | Word{1} << 11;
  return static_cast<double>(magnitude) * (negative ? -1 : 1);
}

} // namespace

Decoded decodeConversion(Statement &s) {
  if (s.opcode != "cvt")
    return std::nullopt;
  const Type to = s.takeType(), from = s.takeType();
  const Adjustments adjust(s);
  // A result that is narrower than its register is extended.
  if (to.kind != Type::Float && from.kind != Type::Float)
    return elementwise<1>(s, 64, [=](Word a) {
      const Word value = from.extend(a);
      const bool fits = to.extend(value) == value && to.less(value, 0) == from.less(value, 0);
      return fits || !adjust.saturates ? to.extend(value) : toInteger(to, fromInteger(from, a));
    });
  if (to == kF32 && from.kind == Type::Float && from != kF32 && !adjust.any())
    return elementwise<1>(s, 32, [=](Word a) { return std::bit_cast<std::uint32_t>(from.decode(a)); });
  const std::optional<int> integral = s.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  const auto rounding = static_cast<Rounding>(s.takeOneOf({"rn", "rz", "rm", "rp"}).value_or(0));
  auto convert = [=, finite = s.take("satfinite")](Word word) {
    double value = from.kind != Type::Float ? fromInteger(from, word)
                   : from == kF32           ? adjust.read(from, word)
                                            : from.decode(word);
    if (integral)
      value = roundToInteger(value, static_cast<Rounding>(*integral));
    return to.kind == Type::Float ? to.encode(adjust.clamp(value), rounding, finite) : toInteger(to, value);
  };
  if (to.count == 1)
    return elementwise<1>(s, 64, convert);
  if (from.count == 1)
    return elementwise<2>(s, 32,
                          [=](Word high, Word low) { return convert(high) << to.bits | convert(low); });
  if (from.bits != 8)
    fail("pairs of this type are not modelled");
  // FP8 kernels on CUDA cores do little else, so this one gets a table.
  std::array<std::uint32_t, 256> widened{};
  for (Word byte = 0; byte < widened.size(); ++byte)
    widened[byte] = convert(byte);
  return elementwise<1>(
      s, 32, [=](Word pair) { return widened[pair >> 8 & 0xFF] << to.bits | widened[pair & 0xFF]; });
}

Decoded decodeFloat(Statement &s) {
  if (!s.hasFloatType())
    return std::nullopt;
  const std::string_view op = s.opcode;
  if (op == "add")
    return arithmetic<2>(s, std::plus());
  if (op == "sub")
    return arithmetic<2>(s, std::minus());
  if (op == "mul")
    return arithmetic<2>(s, std::multiplies());
  if (op == "div")
    return arithmetic<2>(s, std::divides());
  if (op == "fma" || op == "mad")
    return arithmetic<3>(s, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  if (op == "neg")
    return arithmetic<1>(s, std::negate());
  if (op == "abs")
    return arithmetic<1>(s, [](auto a) { return std::abs(a); });
  if (op == "copysign")
    return arithmetic<2>(s, [](auto sign, auto magnitude) { return std::copysign(magnitude, sign); });
  if (op == "min" || op == "max")
    return extreme(s);
  if (op == "rcp")
    return arithmetic<1>(s, [](auto a) { return 1 / a; });
  if (op == "sqrt")
    return arithmetic<1>(s, [](auto a) { return std::sqrt(a); });
  if (op == "rsqrt")
    return arithmetic<1>(s, [](auto a) { return 1 / std::sqrt(a); });
  if (op == "ex2")
    return arithmetic<1>(s, [](auto a) { return std::exp2(a); });
  if (op == "lg2")
    return arithmetic<1>(s, [](auto a) { return std::log2(a); });
  if (op == "tanh")
    return arithmetic<1>(s, [](auto a) { return std::tanh(a); });
  if (op == "setp")
    return compare(s);
  return std::nullopt;
}

} // namespace moejit::simulator
