// Instructions on integers, bits and predicates.

#include "tests/simulator/statement.h"

namespace moejit::simulator {
namespace {

constexpr Type kU32{Type::Unsigned, 32};

Word highProduct(const Type &type, Word a, Word b) {
  auto widen = [&](Word word) {
    const Word value = type.extend(word);
    return type.kind == Type::Signed ? static_cast<__uint128_t>(static_cast<std::int64_t>(value)) : value;
  };
  return widen(a) * widen(b) >> type.bits;
}

Step multiply(Statement &s) {
  const Type type = s.takeType();
  auto build = [&](int bits, auto product) {
    return s.opcode == "mul"
               ? elementwise<2>(s, bits, product)
               : elementwise<3>(s, bits, [=](Word a, Word b, Word c) { return product(a, b) + c; });
  };
  if (s.take("wide"))
    return build(2 * type.bits, [=](Word a, Word b) { return type.extend(a) * type.extend(b); });
  if (s.take("hi"))
    return build(type.bits, [=](Word a, Word b) { return highProduct(type, a, b); });
  s.require({"lo"});
  return build(type.bits, std::multiplies<Word>());
}

Step divide(Statement &s) {
  const Type type = s.takeType();
  return elementwise<2>(s, type.bits, [type, remainder = s.opcode == "rem"](Word a, Word b) {
    a = type.extend(a);
    b = type.extend(b);
    if (b == 0)
      return kPoison; // PTX leaves it unspecified, and does not trap.
    const bool flipA = type.less(a, 0), flipB = type.less(b, 0);
    const Word magnitude = (flipA ? -a : a) / (flipB ? -b : b);
    const Word quotient = flipA != flipB ? -magnitude : magnitude;
    return remainder ? a - (quotient * b) : quotient;
  });
}

Step compare(Statement &s) {
  const Type type = s.takeType();
  const std::optional<int> test = s.takeOneOf({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"});
  // A bit each for less, equal and greater.
  const int accepted = std::array{2, 5, 1, 3, 4, 6, 1, 3, 4, 6}[test.value_or(0)];
  return elementwise<2>(s, 1,
                        [=](Word a, Word b) { return accepted >> (1 - type.less(a, b) + type.less(b, a)); });
}

Word shiftRight(const Type &type, Word value, Word count) {
  const Word fill = type.less(value, 0) ? ~Word{0} : 0;
  return count >= 64 ? fill : ((type.extend(value) ^ fill) >> count) ^ fill;
}

Word shiftLeft(Word value, Word count) { return count >= 64 ? 0 : value << count; }

Step funnelShift(Statement &s) {
  s.require({"b32"});
  const bool left = s.takeOneOf({"l", "r"}) == 0, clamps = s.takeOneOf({"clamp", "wrap"}) == 0;
  return elementwise<3>(s, 32, [=](Word low, Word high, Word c) {
    const Word count = clamps ? std::min<Word>(kU32.extend(c), 32) : c % 32;
    return (high << 32 | kU32.extend(low)) >> (left ? 32 - count : count);
  });
}

Word extractField(const Type &type, Word value, Word position, Word length) {
  const Word shifted = shiftRight(type, value, position);
  const bool fills =
      type.kind == Type::Signed && length > 0 && (shifted >> std::min<Word>(length - 1, 63) & 1) != 0;
  return fills ? shifted | ~lowBits(length) : shifted & lowBits(length);
}

Word insertField(Word field, Word base, Word position, Word length) {
  const Word mask = shiftLeft(lowBits(length & 0xFF), position & 0xFF);
  return (base & ~mask) | (shiftLeft(field, position & 0xFF) & mask);
}

Word permute(Word a, Word b, Word selectors) {
  const Word bytes = b << 32 | kU32.extend(a);
  Word result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const Word byte = bytes >> (8 * (selectors & 7)) & 0xFF;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 0xFF : byte) << (8 * i);
  }
  return result;
}

Word lookUp(Word a, Word b, Word c, Word table) {
  Word result = 0;
  for (int row = 0; row < 8; ++row)
    if ((table >> row & 1) != 0)
      result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  return result;
}

Word reverse(const Type &type, Word a) {
  Word result = 0;
  for (int i = 0; i < type.bits; ++i)
    result = result << 1 | (a >> i & 1);
  return result;
}

Step dotOfBytes(Statement &s) {
  const Type left{s.takeType().kind, 8}, right{s.takeType().kind, 8};
  return elementwise<3>(s, 32, [=](Word a, Word b, Word total) {
    for (int shift = 0; shift < 32; shift += 8)
      total += left.extend(a >> shift) * right.extend(b >> shift);
    return total;
  });
}

/// For a function of the type and the operands, whose result has that type.
template <size_t Arity, typename Function>
Step typed(Statement &s, Function function) {
  const Type type = s.takeType();
  if (type.count == 1)
    return elementwise<Arity>(s, type.bits, [=](auto... words) { return function(type, words...); });
  return elementwise<Arity>(s, 32, [=](auto... words) {
    return function(type, words >> 16 ...) << 16 | (function(type, words...) & lowBits(16));
  });
}

Decoded decodeArithmetic(Statement &s) {
  const std::string_view op = s.opcode;
  if (op == "add")
    return typed<2>(s, [](const Type &, Word a, Word b) { return a + b; });
  if (op == "sub")
    return elementwise<2>(s, s.takeType().bits, std::minus());
  if (op == "neg")
    return elementwise<1>(s, s.takeType().bits, std::negate());
  if (op == "abs")
    return typed<1>(s, [](const Type &type, Word a) { return type.less(a, 0) ? -a : a; });
  if (op == "min")
    return typed<2>(s, [](const Type &type, Word a, Word b) { return type.less(a, b) ? a : b; });
  if (op == "max")
    return typed<2>(s, [](const Type &type, Word a, Word b) { return type.less(a, b) ? b : a; });
  if (op == "mul" || op == "mad")
    return multiply(s);
  if (op == "div" || op == "rem")
    return divide(s);
  if (op == "dp4a")
    return dotOfBytes(s);
  if (op == "setp")
    return compare(s);
  return std::nullopt;
}

} // namespace

Decoded decodeInteger(Statement &s) {
  const std::string_view op = s.opcode;
  if (op == "and")
    return elementwise<2>(s, s.takeType().bits, std::bit_and());
  if (op == "or")
    return elementwise<2>(s, s.takeType().bits, std::bit_or());
  if (op == "xor")
    return elementwise<2>(s, s.takeType().bits, std::bit_xor());
  if (op == "not")
    return elementwise<1>(s, s.takeType().bits, std::bit_not());
  if (op == "lop3")
    return elementwise<4>(s, s.takeType().bits, lookUp);
  if (op == "prmt")
    return elementwise<3>(s, s.takeType().bits, permute);
  if (op == "shl")
    return typed<2>(s, [](const Type &, Word a, Word b) { return shiftLeft(a, kU32.extend(b)); });
  if (op == "shr")
    return typed<2>(s, [](const Type &type, Word a, Word b) { return shiftRight(type, a, kU32.extend(b)); });
  if (op == "shf")
    return funnelShift(s);
  if (op == "bfe")
    return typed<3>(s, [](const Type &type, Word a, Word b, Word c) {
      return extractField(type, a, b & 0xFF, c & 0xFF);
    });
  if (op == "bfi")
    return elementwise<4>(s, s.takeType().bits, insertField);
  if (op == "brev")
    return typed<1>(s, reverse);
  if (op == "popc")
    return typed<1>(s, [](const Type &type, Word a) { return std::popcount(type.extend(a)); });
  if (op == "clz")
    return typed<1>(s, [](const Type &type, Word a) { return type.bits - std::bit_width(type.extend(a)); });
  return decodeArithmetic(s);
}

} // namespace moejit::simulator
