#pragma once

#include "compiler/frontend/syntax.h"
#include "moejit/parameters.h"

#include "mlir/IR/Value.h"
#include "llvm/ADT/StringMap.h"

#include <fmt/format.h>
#include <stdexcept>

namespace moejit::compiler {

struct Object;
struct Builtin;
struct Module;

/// A function or a record's class, and the module whose names it sees.
struct Definition {
  const Node *node;
  Module *module;
};

/// An object that is made of others. Each kind's comment gives its items.
struct Group {
  enum Kind : std::uint8_t {
    Tuple,
    Span,       ///< start, length
    Range,      ///< start, stop, step
    Persistent, ///< start, stop, step
    Window,     ///< tensor, the indices so far...
    TensorType, ///< dtype, extents...
    Whole,      ///< none: it is the index `:`
    Unset,      ///< none: it is what a name holds after run-time control flow that may not have set it
    Slice,      ///< start, stop, step; each may be None
    Record,     ///< class, fields...
    Method,     ///< function, record
  };
  Kind kind;
  std::vector<Object> items;
};

/// What an expression evaluates to. An `mlir::Value` is known at run time; all else is known now.
struct Object : std::variant<std::monostate, bool, int64_t, double, std::string, DType, mlir::Value, Group,
                             Definition, const Builtin *, Module *> {
  using variant::variant;

  static Object of(const Constant &constant);

  template <typename T>
  const T *get() const {
    return std::get_if<T>(static_cast<const variant *>(this));
  }
  bool isNone() const { return get<std::monostate>() != nullptr; }
  bool isNumber() const { return get<bool>() || get<int64_t>() || get<double>(); }
  /// The items of a group of this kind, else null.
  const std::vector<Object> *items(Group::Kind kind) const;
  /// The run-time value, else a null one.
  mlir::Value value() const { return get<mlir::Value>() ? *get<mlir::Value>() : mlir::Value(); }
  std::optional<Constant> constant() const;
  /// The class of a record, else null.
  const Definition *recordClass() const;
  /// What a tuple or a record holds, else nothing.
  llvm::ArrayRef<Object> parts() const;
  /// A tuple or a record like this one, with `change` applied to each of its parts.
  Object withParts(llvm::function_ref<Object(const Object &)> change) const;

  // Each of these rejects any other object, and calls it `what`.
  int64_t integer(std::string_view what) const;
  int64_t extent(std::string_view what) const;
  DType dtype(std::string_view what) const;
  bool truth(std::string_view what) const;
  const std::vector<Object> &tuple(std::string_view what) const;

  /// For error messages: a constant's value, or the type of anything else.
  std::string describe() const;
};

using Scope = llvm::StringMap<Object>;

/// Names that are reached with a dot: those of a file's top level, of a folder, or of `target`.
struct Module {
  std::string name;
  Scope names = {};
  bool isFolder = false;
};

inline Object tupleOf(std::vector<Object> items) { return Group{Group::Tuple, std::move(items)}; }

/// A broken rule. The evaluator adds the place.
struct Rejection : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args &&...args) {
  throw Rejection(fmt::format(format, std::forward<Args>(args)...));
}

/// Python's operators on constants.
Object foldBinary(std::string_view symbol, const Object &left, const Object &right);

} // namespace moejit::compiler
