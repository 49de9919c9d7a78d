#pragma once

#include "compiler/frontend/builder.h"

namespace moejit::compiler {

/// A call of a builtin, with its arguments in the order of its parameters. One left out is None.
struct Call {
  std::string_view name;
  llvm::ArrayRef<Object> arguments;
  Builder *builder; ///< Null at a template's top level.
  /// Those that name no parameter, for a builtin that takes any.
  llvm::ArrayRef<std::pair<std::string, Object>> keywords = {};
  /// Null while nobody reads what the template prints.
  Printer print = {};

  const Object &operator[](size_t i) const { return arguments[i]; }
  /// The builder. Rejects a call outside a kernel.
  Builder &ir() const;
};

struct Builtin {
  /// The builtin's head, in the language's own syntax, such as "load(window, mask=None)".
  std::string_view head;
  Object (*run)(const Call &);
  bool takesAnyKeyword = false;

  /// The head, parsed into a definition.
  const Node &definition() const;
};

/// What a name means if the template does not define it.
std::optional<Object> predefined(std::string_view name);
std::vector<std::string> predefinedNames();

/// Any binary operator, on constants or at run time.
Object applyBinary(const Call &call);

} // namespace moejit::compiler
