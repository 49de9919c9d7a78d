#include "compiler/diagnostics.h"

#include "compiler/template.h"
#include "moejit/error.h"

#include "mlir/IR/BuiltinAttributes.h"

#include <fmt/format.h>

namespace moejit::compiler {

std::string locate(mlir::Location location, std::string_view message) {
  constexpr int kMaxLines = 12;
  std::string text;
  int lines = 0;
  location->walk([&](mlir::Location part) {
    auto line = mlir::dyn_cast<mlir::FileLineColLoc>(part);
    if (line && line.getFilename().str() != kPreludeFile && lines < kMaxLines) {
      const std::string place = fmt::format("{}:{}", line.getFilename().str(), line.getLine());
      text += lines++ == 0 ? fmt::format("{}: {}", place, message) : "\n  called from " + place;
    }
    return mlir::WalkResult::advance();
  });
  return text.empty() ? std::string(message) : text;
}

std::string describe(const mlir::Diagnostic &diagnostic) {
  // "'tile.dot' op needs ..." becomes "dot needs ...".
  std::string message = diagnostic.str();
  if (const size_t end = message.find("' op "); message.starts_with('\'') && end != std::string::npos)
    message = message.replace(end, 4, "").substr(message.find('.') + 1);
  std::string text = locate(diagnostic.getLocation(), message);
  for (const mlir::Diagnostic &note : diagnostic.getNotes())
    text += "\n" + locate(note.getLocation(), note.str());
  return text;
}

ErrorCollector::ErrorCollector(mlir::MLIRContext *context)
    : handler(context, [this](mlir::Diagnostic &diagnostic) {
        if (text.empty() && diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error)
          text = describe(diagnostic);
      }) {}

void ErrorCollector::check(mlir::LogicalResult result) const {
  if (mlir::failed(result))
    throw TemplateError(text);
}

} // namespace moejit::compiler
