// Where a kernel keeps what in tensor memory: 128 lanes by up to 512 columns of 32 bits.

#pragma once

#include "dialect/tile.h"

namespace moejit::compiler {

inline constexpr int64_t kTensorLanes = 128, kTensorColumns = 512;

/// A block's columns hold, in order, the ring of products and then each team's own part. Such a part has the
/// accumulators of the products that the team starts itself, and then the buffers of their operands.
struct TensorMemoryMap {
  /// Null for a kernel that does not use tensor memory.
  static std::optional<TensorMemoryMap> of(mlir::Operation *kernelOrInside);
  void attachTo(tile::KernelOp kernel) const;

  int64_t teamColumns() const { return accumulatorColumns + (operandBuffers * operandColumns); }
  int64_t ringColumns() const { return slots * slotColumns; }

  int64_t columns = 0; ///< That a block allocates.
  int64_t slots = 0, slotColumns = 0;
  int64_t accumulatorColumns = 0, operandBuffers = 0, operandColumns = 0;
  /// The most rows of one instruction. With 64 the tensor cores are half idle, but a result is laid out as on
  /// other targets.
  int64_t instructionRows = kTensorLanes;
};

/// A matrix whose rows lie along the lanes. Each 128 rows take a block of columns.
struct TensorMatrix {
  static TensorMatrix ofAccumulator(mlir::Type type);

  int64_t blockColumns() const;
  int64_t columns() const;

  int64_t rows, words;
};

/// The scales of one operand. A word holds four groups of a row. Row r lies in lane r % 32 of every quarter,
/// and r / 32 columns after the first row.
struct TensorScales {
  static constexpr int64_t kGroupsPerWord = 4;

  /// For null, there are none.
  explicit TensorScales(mlir::Value scales);

  int64_t columnsPerWord() const;
  int64_t columns() const { return words * columnsPerWord(); }

  int64_t rows = 0, words = 0;
};

/// What the threads write to an operand buffer for a product: its left operand if that is in registers, and
/// then both operands' scales.
struct TensorOperands {
  explicit TensorOperands(tile::DotOp dot);

  int64_t lhsScalesColumn() const { return lhs.columns(); }
  int64_t rhsScalesColumn() const { return lhsScalesColumn() + lhsScales.columns(); }
  int64_t columns() const;

  TensorMatrix lhs;
  TensorScales lhsScales, rhsScales;
};

/// The rows of one instruction that adds to an accumulator of this type, in the kernel around an op.
int64_t instructionRowsFor(mlir::Operation *op, mlir::Type sums);

/// How the consumers hold a product of this type, in the kernel around an op. Null if they cannot share it.
std::optional<tile::Layout> productLayout(mlir::Operation *op, mlir::Type sums);

/// The bytes of a kernel's `Control`, with what follows it for tensor memory.
int64_t controlBytes(tile::KernelOp kernel);

} // namespace moejit::compiler
