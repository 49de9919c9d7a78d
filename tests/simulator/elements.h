// The numbers that the tensor cores multiply.

#pragma once

#include "tests/simulator/code.h"

#include <span>

namespace moejit::simulator {

/// Every product instruction takes this many bytes from a row of A, and from a column of B.
inline constexpr size_t kDepthBytes = 32;
using Line = std::array<std::uint8_t, kDepthBytes>;
using Lines = std::vector<Line>;

/// An operand's element type, as the value of each code. Floats hold 8-bit integers and their sums exactly.
class Element {
public:
  /// By PTX's name, such as "bf16", "e2m1" or "ue8m0".
  explicit Element(std::string_view name);

  /// Elements in a line.
  size_t depth() const { return 8 * kDepthBytes / bits; }
  float valueOf(Word code) const { return values[code & lowBits(bits)]; }
  float at(const Line &line, size_t k) const {
    return valueOf(bits == 16 ? line[2 * k] | line[(2 * k) + 1] << 8 : line[k * bits / 8] >> (k * bits % 8));
  }
  std::vector<float> valuesOf(const Line &line) const;

private:
  size_t bits;
  const float *values;
};

/// The scales that one instruction applies to a line: `count` bytes of a word, each for an equal part of it.
struct ScaleBytes {
  /// Fails unless the instruction may start at byte `first`.
  ScaleBytes(Element type, size_t count, size_t first);

  /// The sum of the products of two lines, where each part of both is scaled.
  static float dot(std::span<const float> a, std::span<const float> aScales, std::span<const float> b,
                   std::span<const float> bScales);
  std::vector<float> of(Word word) const;

  Element type;
  size_t count, first;
};

} // namespace moejit::simulator
