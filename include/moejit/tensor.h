#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

namespace moejit {

enum class DType : std::uint8_t { Bool, I8, I32, I64, F16, BF16, F32, E4M3, U8 };

/// The name that the tile language gives the type, such as "bf16".
constexpr std::string_view nameOf(DType dtype) {
  constexpr std::array kNames{"bool", "i8", "i32", "i64", "f16", "bf16", "f32", "e4m3", "u8"};
  return kNames.at(static_cast<std::size_t>(dtype));
}

/// Bytes per element.
constexpr int sizeOf(DType dtype) {
  constexpr std::array kSizes{1, 1, 4, 8, 2, 2, 4, 1, 1};
  return kSizes.at(static_cast<std::size_t>(dtype));
}

/// The device of host memory, whose kernels run in the interpreter. GPUs are CUDA ordinals, from 0.
inline constexpr int kCpu = -1;

/// A `cudaStream_t` or `CUstream`. Null is the default stream.
using Stream = void *;

/// A view of memory that the caller owns.
struct Tensor {
  static constexpr int kMaxRank = 5;

  Tensor() = default;
  /// A contiguous, row-major view. Assign to `strides` for any other.
  Tensor(void *data, DType dtype, std::span<const std::int64_t> shape, int device);
  Tensor(void *data, DType dtype, std::initializer_list<std::int64_t> shape, int device)
      : Tensor(data, dtype, std::span(shape.begin(), shape.size()), device) {}

  void *data = nullptr;
  DType dtype = DType::F32;
  int device = kCpu;
  int rank = 0;
  std::array<std::int64_t, kMaxRank> shape{};
  std::array<std::int64_t, kMaxRank> strides{}; ///< In elements.
};

} // namespace moejit
