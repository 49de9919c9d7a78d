#include "runtime/kernels/comparison.h"

#include "compiler/floats.h"
#include "runtime/support/tensors.h"

#include <cmath>
#include <cstring>
#include <fmt/ranges.h>
#include <optional>

namespace moejit::runtime {
namespace {

template <typename Number>
Number bitsAt(const std::byte *place) {
  Number number;
  std::memcpy(&number, place, sizeof number);
  return number;
}

/// A long double holds every i64.
long double valueAt(const std::byte *place, DType dtype) {
  switch (dtype) {
  case DType::Bool:
  case DType::U8:
    return bitsAt<std::uint8_t>(place);
  case DType::I8:
    return bitsAt<std::int8_t>(place);
  case DType::I32:
    return bitsAt<std::int32_t>(place);
  case DType::I64:
    return static_cast<long double>(bitsAt<std::int64_t>(place));
  case DType::F32:
    return bitsAt<float>(place);
  default:
    return compiler::decodeFloat(dtype, sizeOf(dtype) == 1 ? bitsAt<std::uint8_t>(place)
                                                           : bitsAt<std::uint16_t>(place));
  }
}

/// Of the finite elements in some rows.
double rootMeanSquare(const Tensor &tensor, const std::byte *data, std::span<const std::int64_t> rows) {
  double sum = 0, count = 0;
  for (const std::int64_t row : rows)
    for (std::int64_t byte = row; byte < row + rowBytes(tensor); byte += sizeOf(tensor.dtype))
      if (const auto value = static_cast<double>(valueAt(data + byte, tensor.dtype)); std::isfinite(value)) {
        sum += value * value;
        ++count;
      }
  return std::sqrt(sum / std::max(count, 1.0));
}

std::vector<std::int64_t> positionOf(const Tensor &tensor, std::int64_t element) {
  std::vector<std::int64_t> position(tensor.rank);
  for (int axis = tensor.rank - 1; axis >= 0; element /= tensor.shape[axis--])
    position[axis] = element % tensor.shape[axis];
  return position;
}

} // namespace

std::vector<std::int64_t> rowOffsets(const Tensor &tensor) {
  std::vector<std::int64_t> offsets{0};
  for (int axis = 0; axis + 1 < tensor.rank; ++axis) {
    std::vector<std::int64_t> finer;
    for (const std::int64_t offset : offsets)
      for (std::int64_t i = 0; i < tensor.shape[axis]; ++i)
        finer.push_back(offset + (i * strideBytes(tensor, axis)));
    offsets = std::move(finer);
  }
  return offsets;
}

std::int64_t rowBytes(const Tensor &tensor) { return shapeOf(tensor).back() * sizeOf(tensor.dtype); }

double defaultTolerance(DType dtype) {
  switch (dtype) {
  case DType::E4M3:
    return 0x1p-3;
  case DType::BF16:
    return 0x1p-6;
  case DType::F16:
    return 0x1p-8;
  case DType::F32:
    return 0x1p-10;
  default:
    return 0;
  }
}

std::string firstDifference(const Tensor &tensor, const std::byte *actual, const std::byte *expected,
                            double tolerance) {
  const std::vector<std::int64_t> rows = rowOffsets(tensor);
  const std::int64_t width = shapeOf(tensor).back(), bytes = sizeOf(tensor.dtype);
  std::optional<double> typicalOfTensor; // Most elements are settled without it.
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    std::optional<double> typical;
    for (std::int64_t column = 0; column < width; ++column) {
      const std::int64_t offset = rows[row] + (column * bytes);
      if (std::equal(actual + offset, actual + offset + bytes, expected + offset))
        continue;
      const long double got = valueAt(actual + offset, tensor.dtype),
                        wanted = valueAt(expected + offset, tensor.dtype);
      auto isWithin = [&](double size) {
        return std::isfinite(wanted) ? std::abs(got - wanted) <= tolerance * (std::abs(wanted) + size)
                                     : std::isnan(wanted) && std::isnan(got);
      };
      if (isWithin(0))
        continue;
      if (!typicalOfTensor)
        typicalOfTensor = rootMeanSquare(tensor, expected, rows);
      if (isWithin(*typicalOfTensor))
        continue;
      if (!typical)
        typical = rootMeanSquare(tensor, expected, std::span(rows).subspan(row, 1));
      if (!isWithin(*typical))
        return fmt::format("{} is {:.7g} instead of {:.7g}", positionOf(tensor, (row * width) + column), got,
                           wanted);
    }
  }
  return "";
}

} // namespace moejit::runtime
