#include "tests/simulator/elements.h"

#include <cmath>
#include <numeric>

namespace moejit::simulator {
namespace {

template <typename Function>
std::vector<float> tabulate(int bits, Function valueOf) {
  std::vector<float> values(size_t{1} << bits);
  for (Word code = 0; code < values.size(); ++code)
    values[code] = static_cast<float>(valueOf(code));
  return values;
}

std::vector<float> tabulate(const Type &type) {
  return tabulate(type.bits, [&](Word code) {
    return type.kind == Type::Float ? type.decode(code)
                                    : static_cast<float>(static_cast<int>(type.extend(code)));
  });
}

const std::vector<float> &tableOf(std::string_view name) {
  static const std::map<std::string_view, std::vector<float>> kTables{
      {"f16", tabulate(kF16)},
      {"bf16", tabulate(kBf16)},
      {"e4m3", tabulate(kE4m3)},
      {"s8", tabulate({Type::Signed, 8})},
      {"u8", tabulate({Type::Unsigned, 8})},
      {"e2m1", {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6}},
      // Its top bit must be 0.
      {"ue4m3", tabulate(8, [](Word code) { return code < 0x80 ? kE4m3.decode(code) : NAN; })},
      {"ue8m0", tabulate(8, [](Word code) {
         return code < 0xFF ? std::ldexp(1.0F, static_cast<int>(code) - 127) : NAN;
       })}};
  const auto found = kTables.find(name);
  if (found == kTables.end())
    fail("products of {} are not modelled", name);
  return found->second;
}

} // namespace

Element::Element(std::string_view name)
    : bits(std::countr_zero(tableOf(name).size())), values(tableOf(name).data()) {}

std::vector<float> Element::valuesOf(const Line &line) const {
  std::vector<float> all(depth());
  for (size_t k = 0; k < all.size(); ++k)
    all[k] = at(line, k);
  return all;
}

ScaleBytes::ScaleBytes(Element type, size_t count, size_t first) : type(type), count(count), first(first) {
  if (first % count != 0 || first >= 4)
    fail("{} scales cannot start at byte {} of a word", count, first);
}

std::vector<float> ScaleBytes::of(Word word) const {
  std::vector<float> scales(count);
  for (size_t i = 0; i < count; ++i)
    scales[i] = type.valueOf(word >> 8 * (first + i));
  return scales;
}

float ScaleBytes::dot(std::span<const float> a, std::span<const float> aScales, std::span<const float> b,
                      std::span<const float> bScales) {
  const size_t length = a.size() / aScales.size();
  double total = 0;
  for (size_t i = 0; i < aScales.size(); ++i) {
    const std::span part = a.subspan(i * length, length);
    total += static_cast<double>(aScales[i]) * bScales[i] *
             std::transform_reduce(part.begin(), part.end(), b.subspan(i * length).begin(), 0.0F);
  }
  return static_cast<float>(total);
}

} // namespace moejit::simulator
