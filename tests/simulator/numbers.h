// PTX's types, and its floating-point formats.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace moejit::simulator {

/// What one lane holds in a register. Readers ignore the bits above their type's.
using Word = std::uint64_t;

constexpr Word lowBits(Word count) { return count >= 64 ? ~Word{0} : (Word{1} << count) - 1; }

enum class Rounding { Nearest, Zero, Down, Up };

struct Type {
  enum Kind { Unsigned, Signed, Float };

  Kind kind = Unsigned;
  int bits = 0;     ///< Of one element.
  int mantissa = 0; ///< The stored bits of a float's.
  int count = 1;    ///< 2 for a packed pair.

  static std::optional<Type> named(std::string_view name);
  bool operator==(const Type &) const = default;

  int bytes() const { return bits * count / 8; }

  /// Extends an integer to 64 bits.
  Word extend(Word word) const {
    const Word sign = kind == Signed ? Word{1} << (bits - 1) : 0;
    return ((word & lowBits(bits)) ^ sign) - sign;
  }
  bool less(Word a, Word b) const {
    const Word sign = kind == Signed ? Word{1} << 63 : 0;
    return (extend(a) ^ sign) < (extend(b) ^ sign);
  }

  /// The value of the float in a word's low bits.
  float decode(Word word) const;
  /// With `finite`, what is too large becomes the largest number.
  Word encode(double value, Rounding rounding = Rounding::Nearest, bool finite = false) const;
};

inline constexpr Type kF32{Type::Float, 32, 23}, kF16{Type::Float, 16, 10}, kBf16{Type::Float, 16, 7},
    kE4m3{Type::Float, 8, 3};

double roundToInteger(double value, Rounding rounding);

} // namespace moejit::simulator
