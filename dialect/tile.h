#pragma once

#include "dialect/layout.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"

#include "dialect/dialect.h.inc"
#include "dialect/enum.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/attrdef.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/typedef.h.inc"
#define GET_OP_CLASSES
#include "dialect/op.h.inc"

namespace moejit::tile {

inline constexpr int64_t kWarp = 32;
inline constexpr int64_t kWarpgroup = 128;

/// Marks the `scf.for` whose iterations are spread over the grid.
inline constexpr llvm::StringLiteral kPersistentAttr = "tile.persistent";
/// Marks an `scf.for` that also ends as soon as its first carried value, an `i1`, is false.
inline constexpr llvm::StringLiteral kWhileAttr = "tile.while";

/// The shape of a tile, window or global tensor. Empty for a scalar.
llvm::ArrayRef<int64_t> shapeOf(mlir::Type type);
inline llvm::ArrayRef<int64_t> shapeOf(mlir::Value value) { return shapeOf(value.getType()); }

/// The element type of a tile, window or global tensor. A scalar's own type.
mlir::Type elementOf(mlir::Type type);
inline mlir::Type elementOf(mlir::Value value) { return elementOf(value.getType()); }

/// Bytes per element.
int64_t elementBytes(mlir::Type type);

/// The type in which a product adds up operands of a type.
mlir::Type sumOf(mlir::Type element);

/// A tile in registers, or the element type itself for an empty shape.
mlir::Type registersOf(llvm::ArrayRef<int64_t> shape, mlir::Type element);

inline bool inRegisters(mlir::Value value) { return mlir::isa<mlir::RankedTensorType>(value.getType()); }
inline bool inShared(mlir::Value value) { return mlir::isa<SharedType>(value.getType()); }
inline bool inTensorMemory(mlir::Value value) { return mlir::isa<AccumulatorType>(value.getType()); }

/// The layout of a tile in registers, after `assign-layouts`. A scalar's has no axes.
Layout layoutOf(mlir::Value value);

/// The kernel argument behind a global tensor or a window.
mlir::BlockArgument argumentOf(mlir::Value value);

/// Whether the kernel stores to the argument behind a global tensor or a window.
bool isWritten(mlir::Value value);
/// Whether what that argument holds at the launch may matter to the kernel.
bool isRead(mlir::Value value);

/// Whether a kernel waits for the previous launch by itself, and so may start before that ends.
bool startsEarly(KernelOp kernel);

/// Which role runs an op. Before `specialize-roles`, none does.
bool isInConsumer(mlir::Operation *op);
bool isInProducer(mlir::Operation *op);
bool isInIssuer(mlir::Operation *op);

} // namespace moejit::tile
