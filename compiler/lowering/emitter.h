#pragma once

#include "dialect/tile.h"

namespace moejit::compiler {

using Registers = llvm::SmallVector<mlir::Value>;

/// NVPTX's address spaces.
inline constexpr unsigned kGlobalSpace = 1, kSharedSpace = 3;

/// An integer or address whose constant part is kept apart, so that it can become an instruction's immediate.
struct Offset {
  mlir::Value base;
  int64_t constant = 0;

  Offset operator+(int64_t more) const { return {base, constant + more}; }
};

/// Builds one thread's code from `arith`, `scf` and LLVM ops.
class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  using Value = mlir::Value;

  /// The type of a register that holds an element. Every kind of byte is an i8.
  mlir::Type registerType(mlir::Type type);

  Value i32(int64_t value);
  Value i64(int64_t value);
  Value zero(mlir::Type type);
  Value flatten(Offset offset) { return add(offset.base, offset.constant); }

  // Arithmetic on i32 that is never negative, or is meant to wrap.
  Value add(Value a, Value b);
  Value add(Value a, int64_t b) { return b == 0 ? a : add(a, i32(b)); }
  Value mul(Value a, int64_t b);
  Value div(Value a, int64_t b);
  Value rem(Value a, int64_t b);
  Value bitAnd(Value a, int64_t b) { return both(a, i32(b)); }
  Value bitXor(Value a, Value b);
  Value below(Value a, Value b);
  Value equals(Value a, int64_t b);
  /// Bitwise and. A null operand stands for true.
  Value both(Value a, Value b);
  Value select(Value condition, Value a, Value b);

  /// Emits `body` under a condition. A null condition is true.
  void when(Value condition, llvm::function_ref<void()> body);

  /// The bits of some registers as 32-bit words, or as one narrower integer.
  Registers pack(llvm::ArrayRef<Value> elements);
  Registers unpack(llvm::ArrayRef<Value> words, mlir::Type element);
  Value vectorOf(llvm::ArrayRef<Value> elements);
  Registers elementsOf(Value vector);

  /// A thread's own i32, which LLVM turns into a register.
  Value variable(int64_t initial);
  Value get(Value variable);
  void set(Value variable, Value value);

  /// Shared memory is addressed by i32.
  Value sharedPointer(Offset address);
  Registers loadShared(Offset address, mlir::Type element, int64_t count);
  void storeShared(Offset address, llvm::ArrayRef<Value> elements);
  Value advance(Value pointer, Value bytes);
};

} // namespace moejit::compiler
