#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>
#include <optional>

namespace moejit::tile {

using Shape = llvm::SmallVector<int64_t, 4>;

int64_t product(llvm::ArrayRef<int64_t> shape);

/// One digit of a position along an axis.
struct Digit {
  int64_t size;
  /// The digit is `thread / threadStride % size`. With 0, it is a digit of the register index instead.
  int64_t threadStride = 0;

  bool inRegisters() const { return threadStride == 0; }
  bool operator==(const Digit &) const = default;
};

/// Which thread and register hold each element of a tile.
///
/// The rows of a 64-row accumulator are `[8:4, 2, 4:32]`: row = thread / 4 % 8 + 8 * register digit +
/// 16 * (thread / 32 % 4).
///
/// In general, a position along an axis is a mixed-radix number whose digits come from the thread index
/// or the register index. Registers are numbered in row-major order of their positions. Threads that differ
/// only in bits that no digit reads hold copies.
///
/// Thread digits are powers of two. Register digits have any size, so extents such as 160 need no padding.
class Layout {
public:
  using Axis = llvm::SmallVector<Digit, 4>;

  Layout() = default;
  explicit Layout(llvm::ArrayRef<Axis> axes);

  /// Neighbouring threads hold neighbouring runs of up to `run` elements: the layout for memory access.
  static Layout coalesced(llvm::ArrayRef<int64_t> shape, int64_t threads, int64_t run);
  /// The result of a product. Warpgroups split the rows if they can, else the columns.
  static std::optional<Layout> accumulator(int64_t rows, int64_t columns, int64_t warpgroups);
  /// The same for an instruction that makes 128 rows, and leaves 32 neighbours of them within reach of each
  /// warp.
  static std::optional<Layout> tallAccumulator(int64_t rows, int64_t columns, int64_t warpgroups);
  /// The left operand, in registers, of a product with this accumulator.
  Layout leftOperand(int64_t depth, int64_t elementBytes) const;

  llvm::ArrayRef<Axis> axes() const { return digits; }
  Shape shape() const;
  /// Each register's position in thread 0. Other threads add a position of their own to all of these.
  llvm::SmallVector<Shape> registerPositions() const;
  /// The register that is at `position` in thread 0.
  int64_t registerAt(llvm::ArrayRef<int64_t> position) const;
  int64_t registerCount() const;
  /// How many neighbours along `axis` one thread holds.
  int64_t run(unsigned axis) const;
  /// The bits of the thread index that select a position along `axis`, or along any axis.
  int64_t threadBits(unsigned axis) const;
  int64_t threadBits() const;

  Layout transposed() const;
  /// With `axis` replaced, or removed.
  Layout with(unsigned axis, const Axis &replacement) const;
  Layout without(unsigned axis) const;
  /// Null if a new axis would end inside a digit that it does not divide.
  std::optional<Layout> reshaped(llvm::ArrayRef<int64_t> shape) const;
  /// With more or fewer registers along `axis`. Null if the change would cut through a thread digit.
  std::optional<Layout> resized(unsigned axis, int64_t extent) const;
  /// The step at which `axis` can be cut without moving data between threads.
  int64_t period(unsigned axis) const;

  bool operator==(const Layout &) const = default;

private:
  llvm::SmallVector<Axis, 2> digits;
};

llvm::hash_code hash_value(const Layout &layout); // NOLINT(readability-identifier-naming): LLVM's hook

} // namespace moejit::tile
