#pragma once

#include "compiler/template.h"

#include "mlir/IR/Diagnostics.h"

#include <string>

namespace moejit::compiler {

/// The innermost line of a location that is not the prelude's. Null if there is none.
mlir::FileLineColLoc lineOf(mlir::Location location);

/// A message as `explain` gives it.
std::string locate(const Template &source, mlir::Location location, std::string_view message);

/// A type in the language's words, such as "f32[64, 8]".
std::string describe(mlir::Type type);

/// A diagnostic and its notes, in the words of the template.
std::string describe(const Template &source, const mlir::Diagnostic &diagnostic);

/// While it lives, collects the context's errors in the words of the template.
class ErrorCollector {
public:
  ErrorCollector(mlir::MLIRContext *context, const Template &source);

  /// Throws the collected error as a TemplateError if `result` is a failure.
  void check(mlir::LogicalResult result) const;

private:
  std::string text;
  mlir::ScopedDiagnosticHandler handler;
};

} // namespace moejit::compiler
