#pragma once

#include "compiler/diagnostics.h"
#include "compiler/dtypes.h"
#include "compiler/frontend/object.h"

namespace moejit::compiler {

/// Turns the language's operators, conversions and indexing into ops.
class Builder : public mlir::ImplicitLocOpBuilder {
public:
  Builder(mlir::MLIRContext *context, const Template &source)
      : ImplicitLocOpBuilder(mlir::UnknownLoc::get(context), context), errors(context, source) {}

  /// Creates an op and verifies it at once, so that no later step meets an invalid one.
  template <typename Op, typename... Args>
  Op make(Args &&...args) {
    Op op = Op::create(*this, std::forward<Args>(args)...);
    verify(op);
    return op;
  }

  /// A scalar or a tile in registers. A number takes the type of `like` if there is one, else i32 or f32.
  mlir::Value registers(const Object &object, mlir::Type like = {});
  /// A tile, wherever it is.
  mlir::Value tile(const Object &object, std::string_view what);
  mlir::Value scalar(const Object &object, DType dtype, std::string_view what);
  /// The op for a partly or fully indexed tensor. Axes without an index are taken whole.
  mlir::Value window(const Object &object);

  mlir::Value broadcast(mlir::Value value, llvm::ArrayRef<int64_t> shape);
  mlir::Value reshape(mlir::Value value, llvm::ArrayRef<int64_t> shape);
  mlir::Value transpose(const Object &matrix);
  mlir::Value convert(const Object &object, DType dtype);
  mlir::Value select(const Object &condition, const Object &left, const Object &right);
  mlir::Value multiplyAdd(const Object &left, const Object &right, const Object &addend);
  mlir::Value permuteBytes(const Object &low, const Object &high, const Object &selector);
  mlir::Value binary(std::string_view symbol, const Object &left, const Object &right);
  mlir::Value unary(std::string_view symbol, const Object &operand);
  mlir::Value index(mlir::Value source, llvm::ArrayRef<Object> indices);

  /// Bytes as another type of bytes. Any other value is left as it is.
  mlir::Value castBytes(mlir::Value value, mlir::Type element);
  /// From the type that a value has in memory to the one that it has in registers, and back.
  mlir::Value fromMemory(mlir::Value value);
  mlir::Value toMemory(mlir::Value value);

  void verify(mlir::Operation *op);
  const ErrorCollector errors;

private:
  mlir::Value constant(const Object &number, mlir::Type type);
  /// Two operands with one type and one shape.
  std::pair<mlir::Value, mlir::Value> unify(std::string_view symbol, const Object &left, const Object &right);
  mlir::Value cut(mlir::Value source, llvm::ArrayRef<Object> starts, llvm::ArrayRef<int64_t> sizes);

  int64_t opCount = 0;
};

} // namespace moejit::compiler
