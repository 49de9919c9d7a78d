#include "tests/simulator/descriptors.h"

#include "tests/simulator/memory.h"

namespace moejit::simulator {
namespace {

Word field(Word bits, int first) { return (bits >> first & lowBits(14)) * kChunkBytes; }

} // namespace

Descriptor::Descriptor(Word bits, Word width)
    : start(field(bits, 0)), leading(field(bits, 16)), stride(field(bits, 32)), width(width) {
  if (width > kChunkBytes && (bits >> 49 & 7) != 0) // It shifts only a swizzle.
    fail("a descriptor's base offset is not modelled");
}

Descriptor Descriptor::ofWgmma(Word bits) {
  return {bits, std::array<Word, 4>{16, 128, 64, 32}.at(bits >> 62)};
}

Descriptor Descriptor::ofTcgen05(Word bits) {
  // Bits 46 to 48 are 1, and those between the fields are 0. An odd swizzle is for 32-bit elements, or
  // invalid.
  constexpr Word kFixedBits = 0x3FF1'C000'C000'C000, kVersion = Word{1} << 46;
  if ((bits & kFixedBits) != kVersion)
    fail("the shared memory descriptor {:#018x} has wrong fixed bits: {:#018x}", bits,
         (bits & kFixedBits) ^ kVersion);
  return ofWgmma(bits);
}

Lines Descriptor::readByDepth(const ReadChunk &read, size_t first, size_t count, size_t bytes) const {
  const Word nextChunk = width == kChunkBytes ? leading : kChunkBytes;
  Lines lines(count);
  for (size_t i = 0; i < count; ++i) {
    const Word line = start + ((first + i) / 8 * stride) + (i % 8 * width);
    for (size_t chunk = 0; chunk < bytes / kChunkBytes; ++chunk)
      std::memcpy(&lines[i][kChunkBytes * chunk], read(swizzle(line + (chunk * nextChunk), width)),
                  kChunkBytes);
  }
  return lines;
}

Lines Descriptor::readAcross(const ReadChunk &read, size_t count, size_t elementBytes) const {
  // Without a swizzle, the two strides trade their meanings.
  const auto [nextLines, nextDepths] =
      width == kChunkBytes ? std::pair(stride, leading) : std::pair(leading, stride);
  Lines lines(count);
  for (size_t k = 0; k < kDepthBytes / elementBytes; ++k)
    for (size_t i = 0; i < count; ++i) {
      const Word across = i * elementBytes;
      const Word address = swizzle(start + (across / width * nextLines) + (across % width) +
                                       (k / 8 * nextDepths) + (k % 8 * width),
                                   width);
      std::memcpy(&lines[i][k * elementBytes],
                  read(address - (address % kChunkBytes)) + (address % kChunkBytes), elementBytes);
    }
  return lines;
}

} // namespace moejit::simulator
