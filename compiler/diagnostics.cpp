#include "compiler/diagnostics.h"

#include "compiler/dtypes.h"
#include "moejit/error.h"

#include <fmt/ranges.h>

using namespace mlir;

namespace moejit::compiler {
namespace {

/// From the innermost to the outermost, without those of the prelude.
SmallVector<FileLineColLoc> linesOf(Location location) {
  SmallVector<FileLineColLoc> lines;
  location->walk([&](Location part) {
    if (auto line = dyn_cast<FileLineColLoc>(part); line && line.getFilename() != StringRef(kPreludeFile))
      lines.push_back(line);
    return WalkResult::advance();
  });
  return lines;
}

std::string wordsOf(const Diagnostic &diagnostic) {
  std::string message;
  llvm::raw_string_ostream stream(message);
  for (const DiagnosticArgument &argument : diagnostic.getArguments())
    if (argument.getKind() == DiagnosticArgument::DiagnosticArgumentKind::Type)
      stream << describe(argument.getAsType());
    else
      stream << argument;
  // "'tile.dot' op needs ..." becomes "dot needs ...".
  if (const size_t end = message.find("' op "); message.starts_with('\'') && end != std::string::npos)
    return message.replace(end, 4, "").substr(message.find('.') + 1);
  return message;
}

} // namespace

FileLineColLoc lineOf(Location location) {
  const SmallVector<FileLineColLoc> lines = linesOf(location);
  return lines.empty() ? FileLineColLoc() : lines.front();
}

std::string locate(const Template &source, Location location, std::string_view message) {
  std::vector<Place> places;
  for (const FileLineColLoc line : linesOf(location))
    if (const std::optional<Place> place =
            source.placeAt(line.getFilename().getValue(), static_cast<int>(line.getLine()),
                           static_cast<int>(line.getColumn())))
      places.push_back(*place);
  return explain(places, message);
}

std::string describe(Type type) {
  if (!tile::elementOf(type).isIntOrFloat())
    return isa<tile::RingType>(type) ? "a ring" : "a slot";
  const auto extents = llvm::map_to_vector(tile::shapeOf(type), [](int64_t extent) {
    return ShapedType::isDynamic(extent) ? "?" : std::to_string(extent);
  });
  const std::string_view dtype = nameOf(dtypeOf(type));
  return extents.empty() ? std::string(dtype) : fmt::format("{}[{}]", dtype, fmt::join(extents, ", "));
}

std::string describe(const Template &source, const Diagnostic &diagnostic) {
  std::string text = locate(source, diagnostic.getLocation(), wordsOf(diagnostic));
  for (const Diagnostic &note : diagnostic.getNotes())
    text += "\n" + locate(source, note.getLocation(), wordsOf(note));
  return text;
}

ErrorCollector::ErrorCollector(MLIRContext *context, const Template &source)
    : handler(context, [this, &source](Diagnostic &diagnostic) {
        if (text.empty() && diagnostic.getSeverity() == DiagnosticSeverity::Error)
          text = describe(source, diagnostic);
      }) {}

void ErrorCollector::check(LogicalResult result) const {
  if (failed(result))
    throw TemplateError(text);
}

} // namespace moejit::compiler
