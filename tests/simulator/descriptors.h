// The matrix descriptors of `wgmma` and `tcgen05`, which say where an operand lies in shared memory.

#pragma once

#include "tests/simulator/elements.h"

namespace moejit::simulator {

class Descriptor {
public:
  /// Gives the 16 bytes at an address.
  using ReadChunk = std::function<const std::byte *(Word)>;

  static Descriptor ofWgmma(Word bits);
  static Descriptor ofTcgen05(Word bits);

  /// Lines whose depth is contiguous: `count` of them from `first` on, with `bytes` of each.
  Lines readByDepth(const ReadChunk &read, size_t first, size_t count, size_t bytes = kDepthBytes) const;
  /// Lines that are transposed: their elements of `elementBytes` are contiguous across the lines.
  Lines readAcross(const ReadChunk &read, size_t count, size_t elementBytes) const;

private:
  Descriptor(Word bits, Word width);

  Word start, leading, stride;
  Word width; ///< Of the swizzle, in bytes; 16 for none.
};

} // namespace moejit::simulator
