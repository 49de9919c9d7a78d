#pragma once

#include "moejit/tensor.h"

#include <memory>
#include <optional>
#include <vector>

namespace moejit::tuner {

/// The nearest value that a dtype of floats or bytes holds.
float rounded(DType dtype, float value);

/// A contiguous tensor that owns its memory, on a GPU or the CPU. A GPU's context must be current.
class Buffer {
public:
  Buffer() = default;
  Buffer(DType dtype, std::span<const std::int64_t> shape, int device);
  Buffer(DType dtype, std::initializer_list<std::int64_t> shape, int device)
      : Buffer(dtype, std::span(shape.begin(), shape.size()), device) {}

  const Tensor &tensor() const { return view; }
  /// None for a buffer that was made without a shape.
  std::optional<Tensor> ifAny() const { return memory ? std::optional(view) : std::nullopt; }
  std::int64_t bytes() const;

  /// Fills it with `pattern`, over and over.
  void fill(std::span<const std::byte> pattern) const;
  /// Fills it with floats, rounded to its dtype, over and over.
  void fillFloats(std::span<const float> pattern) const;
  /// Sets every bit, which makes NaNs.
  void poison() const;
  /// The bits of some rows of a matrix of 16-bit floats.
  std::vector<std::uint16_t> readRows(std::int64_t first, std::int64_t count) const;

private:
  Tensor view;
  std::shared_ptr<void> memory;
};

} // namespace moejit::tuner
