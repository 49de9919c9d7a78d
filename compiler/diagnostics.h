#pragma once

#include "mlir/IR/Diagnostics.h"

#include <string>

namespace moejit::compiler {

/// "file:line: message", then the calls that led there. Lines of the prelude are left out: users cannot see
/// them.
std::string locate(mlir::Location location, std::string_view message);

/// A diagnostic and its notes, in the words of the template.
std::string describe(const mlir::Diagnostic &diagnostic);

/// While it lives, collects the context's errors in the words of the template.
class ErrorCollector {
public:
  explicit ErrorCollector(mlir::MLIRContext *context);

  /// Throws the collected error as a TemplateError if `result` is a failure.
  void check(mlir::LogicalResult result) const;

private:
  std::string text;
  mlir::ScopedDiagnosticHandler handler;
};

} // namespace moejit::compiler
