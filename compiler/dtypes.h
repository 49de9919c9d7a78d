#pragma once

#include "dialect/tile.h"
#include "moejit/tensor.h"

namespace moejit::compiler {

inline mlir::Type typeOf(DType dtype, mlir::MLIRContext *context) {
  switch (dtype) {
  case DType::Bool:
    return mlir::IntegerType::get(context, 1);
  case DType::F16:
    return mlir::Float16Type::get(context);
  case DType::BF16:
    return mlir::BFloat16Type::get(context);
  case DType::F32:
    return mlir::Float32Type::get(context);
  case DType::E4M3:
    return mlir::Float8E4M3FNType::get(context);
  case DType::U8:
    return mlir::IntegerType::get(context, 8, mlir::IntegerType::Unsigned);
  default:
    return mlir::IntegerType::get(context, 8 * sizeOf(dtype));
  }
}

/// The type of an element in global or shared memory, where a bool takes a byte.
inline mlir::Type storedTypeOf(DType dtype, mlir::MLIRContext *context) {
  return dtype == DType::Bool ? mlir::IntegerType::get(context, 8, mlir::IntegerType::Signed)
                              : typeOf(dtype, context);
}

/// The dtype of a scalar, or of the elements of a tile, window or tensor.
inline DType dtypeOf(mlir::Type type) {
  const mlir::Type element = tile::elementOf(type);
  if (element.isFloat())
    return element.isF32()    ? DType::F32
           : element.isF16()  ? DType::F16
           : element.isBF16() ? DType::BF16
                              : DType::E4M3;
  if (!element.isSignlessInteger())
    return element.isUnsignedInteger() ? DType::U8 : DType::Bool;
  const unsigned bits = element.getIntOrFloatBitWidth();
  return bits == 32 ? DType::I32 : bits == 64 ? DType::I64 : bits == 8 ? DType::I8 : DType::Bool;
}

} // namespace moejit::compiler
