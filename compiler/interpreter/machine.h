#pragma once

#include "compiler/template.h"
#include "dialect/tile.h"
#include "moejit/parameters.h"

#include <bit>

namespace moejit::compiler {

/// One element: an integer, sign-extended, or the f32 that equals a float of any dtype. A true bool is 1.
struct Cell {
  int64_t integer = 0;

  static Cell of(float value) { return {std::bit_cast<int32_t>(value)}; }
  float real() const { return std::bit_cast<float>(static_cast<int32_t>(integer)); }
};

/// A scalar's or a tile's elements, in row-major order.
using Cells = std::vector<Cell>;

/// An element from its bits in memory, and back.
Cell decode(DType dtype, int64_t bits);
int64_t encode(DType dtype, Cell cell);

/// Runs an op that only computes: arithmetic, products, reductions and changes of shape.
Cells compute(mlir::Operation *op, llvm::ArrayRef<const Cells *> operands);

Cell combine(tile::Combiner combiner, bool floats, Cell a, Cell b);

/// A mistake that a run has come upon.
struct Fault : std::runtime_error {
  Fault(mlir::Operation *op, const std::string &message)
      : std::runtime_error(message), location(op->getLoc()) {}

  mlir::Location location;
};

[[noreturn]] inline void fault(mlir::Operation *op, const std::string &message) { throw Fault(op, message); }

/// The line that a print gives for these values of its operands.
std::string lineOf(tile::PrintOp op, llvm::ArrayRef<const Cells *> operands);

/// Runs a kernel as the front end built it. Throws Fault.
void interpret(tile::KernelOp kernel, std::span<const KernelArgument> arguments, int programs,
               const Printer &print);

} // namespace moejit::compiler
