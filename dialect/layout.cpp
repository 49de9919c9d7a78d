#include "dialect/layout.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace moejit::tile {
namespace {

/// Drops digits of size 1 and fuses neighbours that count on from each other, so equal layouts compare equal.
Layout::Axis simplify(const Layout::Axis &axis) {
  Layout::Axis result;
  for (const Digit digit : axis) {
    if (digit.size == 1)
      continue;
    if (!result.empty() && result.back().threadStride * result.back().size == digit.threadStride)
      result.back().size *= digit.size;
    else
      result.push_back(digit);
  }
  return result;
}

int64_t extentOf(llvm::ArrayRef<Digit> digits) {
  int64_t extent = 1;
  for (const Digit digit : digits)
    extent *= digit.size;
  return extent;
}

} // namespace

int64_t product(llvm::ArrayRef<int64_t> shape) { return llvm::product_of(shape); }

Layout::Layout(llvm::ArrayRef<Axis> axes) : digits(llvm::map_range(axes, simplify)) {}

Layout Layout::coalesced(llvm::ArrayRef<int64_t> shape, int64_t threads, int64_t run) {
  llvm::SmallVector<Axis> axes(shape.size());
  int64_t used = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t inner = axis + 1 == shape.size() ? std::gcd(shape[axis], run) : 1;
    const int64_t spread = std::gcd(shape[axis] / inner, (threads & -threads) / used);
    axes[axis] = {{inner}, {spread, used}, {shape[axis] / inner / spread}};
    used *= spread;
  }
  return Layout(axes);
}

std::optional<Layout> Layout::accumulator(int64_t rows, int64_t columns, int64_t warpgroups) {
  const int64_t down = std::gcd(rows / 64, warpgroups), across = warpgroups / down;
  if (rows % 64 != 0 || columns % (8 * across) != 0)
    return std::nullopt;
  return Layout({Axis{{8, 4}, {2}, {4 * down, 32}, {rows / 64 / down}},
                 Axis{{2}, {4, 1}, {columns / 8 / across}, {across, 128 * down}}});
}

std::optional<Layout> Layout::tallAccumulator(int64_t rows, int64_t columns, int64_t warpgroups) {
  const std::optional<Layout> usual = accumulator(rows, columns, warpgroups);
  if (!usual || rows % 128 != 0)
    return std::nullopt;
  // Two warpgroups share each warp's 32 rows. A single one takes both halves.
  const int64_t down = std::gcd(rows / 64, warpgroups), pairs = std::max<int64_t>(down / 2, 1);
  return usual->with(0, {{8, 4}, {2}, {2, down > 1 ? 128 : 0}, {4, 32}, {pairs, 256}, {rows / 128 / pairs}});
}

Layout Layout::leftOperand(int64_t depth, int64_t elementBytes) const {
  const int64_t perRegister = 4 / elementBytes;
  return with(1, {{perRegister}, {4, 1}, {depth / 4 / perRegister}});
}

Shape Layout::shape() const { return Shape(llvm::map_range(digits, extentOf)); }

llvm::SmallVector<Shape> Layout::registerPositions() const {
  llvm::SmallVector<Shape> positions{Shape(digits.size())};
  for (size_t axis = digits.size(); axis-- > 0;) {
    int64_t step = 1;
    for (const Digit digit : digits[axis]) {
      const size_t lower = positions.size();
      for (int64_t value = 1; digit.inRegisters() && value < digit.size; ++value)
        for (size_t i = 0; i < lower; ++i) {
          Shape next = positions[i];
          next[axis] += value * step;
          positions.push_back(next);
        }
      step *= digit.size;
    }
  }
  return positions;
}

int64_t Layout::registerAt(llvm::ArrayRef<int64_t> position) const {
  int64_t index = 0, step = 1;
  for (size_t axis = digits.size(); axis-- > 0;) {
    int64_t rest = position[axis];
    for (const Digit digit : digits[axis]) {
      if (digit.inRegisters()) {
        index += rest % digit.size * step;
        step *= digit.size;
      }
      rest /= digit.size;
    }
  }
  return index;
}

int64_t Layout::registerCount() const {
  int64_t count = 1;
  for (const Axis &axis : digits)
    for (const Digit digit : axis)
      count *= digit.inRegisters() ? digit.size : 1;
  return count;
}

int64_t Layout::run(unsigned axis) const {
  return !digits[axis].empty() && digits[axis].front().inRegisters() ? digits[axis].front().size : 1;
}

int64_t Layout::threadBits(unsigned axis) const {
  int64_t bits = 0;
  for (const Digit digit : digits[axis])
    bits |= (digit.size - 1) * digit.threadStride;
  return bits;
}

int64_t Layout::threadBits() const {
  int64_t bits = 0;
  for (unsigned axis = 0; axis < digits.size(); ++axis)
    bits |= threadBits(axis);
  return bits;
}

Layout Layout::transposed() const { return Layout({digits[1], digits[0]}); }

Layout Layout::with(unsigned axis, const Axis &replacement) const {
  Layout result = *this;
  result.digits[axis] = simplify(replacement);
  return result;
}

Layout Layout::without(unsigned axis) const {
  Layout result = *this;
  result.digits.erase(result.digits.begin() + axis);
  return result;
}

std::optional<Layout> Layout::reshaped(llvm::ArrayRef<int64_t> shape) const {
  Axis flat;
  for (const Axis &axis : llvm::reverse(digits))
    flat.append(axis);
  flat = simplify(flat);

  llvm::SmallVector<Axis> axes(shape.size());
  Digit *next = flat.begin();
  for (size_t axis = shape.size(); axis-- > 0;)
    for (int64_t rest = shape[axis]; rest > 1;) {
      const int64_t taken = std::min(rest, next->size);
      if (std::max(rest, next->size) % taken != 0)
        return std::nullopt;
      axes[axis].push_back({taken, next->threadStride});
      rest /= taken;
      *next = {next->size / taken, next->threadStride * taken};
      next += next->size == 1 ? 1 : 0;
    }
  return Layout(axes);
}

int64_t Layout::period(unsigned axis) const {
  const llvm::ArrayRef<Digit> all = digits[axis];
  return extentOf(!all.empty() && all.back().inRegisters() ? all.drop_back() : all);
}

std::optional<Layout> Layout::resized(unsigned axis, int64_t extent) const {
  if (extent % period(axis) != 0)
    return std::nullopt;
  Axis result = digits[axis];
  if (!result.empty() && result.back().inRegisters())
    result.pop_back();
  result.push_back({extent / period(axis)});
  return with(axis, result);
}

llvm::hash_code hash_value(const Layout &layout) { // NOLINT(readability-identifier-naming)
  llvm::hash_code code = 0;
  for (const Layout::Axis &axis : layout.axes())
    for (const Digit digit : axis)
      code = llvm::hash_combine(code, axis.size(), digit.size, digit.threadStride);
  return code;
}

} // namespace moejit::tile
