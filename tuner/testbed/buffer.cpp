#include "tuner/testbed/buffer.h"

#include "compiler/floats.h"
#include "runtime/cuda/memory.h"
#include "runtime/support/tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace moejit::tuner {
namespace {

using namespace runtime;

bool isByte(DType dtype) { return dtype == DType::I8 || dtype == DType::U8; }

} // namespace

float rounded(DType dtype, float value) {
  const float least = dtype == DType::I8 ? -128 : 0;
  return isByte(dtype) ? std::clamp(std::nearbyint(value), least, least + 255)
                       : compiler::decodeFloat(dtype, compiler::encodeFloat(dtype, value));
}

Buffer::Buffer(DType dtype, std::span<const std::int64_t> shape, int device)
    : view(nullptr, dtype, shape, device), memory(allocate(bytes(), device)) {
  view.data = memory.get();
}

std::int64_t Buffer::bytes() const { return elementCount(view) * sizeOf(view.dtype); }

void Buffer::fill(std::span<const std::byte> pattern) const {
  auto *data = static_cast<std::byte *>(view.data);
  std::int64_t filled = std::min(std::ssize(pattern), bytes());
  copyMemory(data, pattern.data(), filled, view.device);
  for (; filled < bytes(); filled *= 2)
    copyMemory(data + filled, data, std::min(filled, bytes() - filled), view.device);
}

void Buffer::fillFloats(std::span<const float> pattern) const {
  const size_t size = sizeOf(view.dtype);
  std::vector<std::byte> encoded(std::min<size_t>(pattern.size(), elementCount(view)) * size);
  for (size_t i = 0; i * size < encoded.size(); ++i) {
    const std::uint32_t bits = isByte(view.dtype) ? static_cast<int>(rounded(view.dtype, pattern[i]))
                                                  : compiler::encodeFloat(view.dtype, pattern[i]);
    std::memcpy(&encoded[i * size], &bits, size);
  }
  fill(encoded);
}

void Buffer::poison() const { fillMemory(view.data, 0xFF, bytes(), view.device); }

std::vector<std::uint16_t> Buffer::readRows(std::int64_t first, std::int64_t count) const {
  const std::int64_t width = view.shape[1];
  std::vector<std::uint16_t> bits(count * width);
  copyMemory(bits.data(), static_cast<const std::uint16_t *>(view.data) + first * width, 2 * count * width,
             view.device);
  return bits;
}

} // namespace moejit::tuner
