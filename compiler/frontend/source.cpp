#include "compiler/frontend/source.h"

#include "moejit/error.h"

#include "llvm/Support/JSON.h"

#include <fmt/format.h>

namespace moejit::compiler {
namespace {

constexpr size_t kMostCalls = 11;
/// Of a line, this many bytes are shown on each side of the column.
constexpr size_t kContextBytes = 120;

/// Python refuses a message that is not UTF-8, and ends one at a null.
std::string printable(llvm::StringRef bytes) {
  std::string text = llvm::json::isUTF8(bytes) ? bytes.str() : llvm::json::fixUTF8(bytes);
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' '; }, ' ');
  return text;
}

std::string quote(const Place &place) {
  llvm::StringRef rest = place.source->text;
  for (int line = place.source->firstLine; line < place.line; ++line)
    rest = rest.split('\n').second;
  const llvm::StringRef line = rest.split('\n').first.rtrim();
  if (place.column == 0 || line.empty())
    return "";
  const std::string before = printable(line.take_front(place.column - 1).take_back(kContextBytes).ltrim());
  const auto characters = std::ranges::count_if(before, [](char c) { return (c & 0xC0) != 0x80; });
  return fmt::format("\n    {}{}\n    {:{}}^", before,
                     printable(line.substr(place.column - 1, kContextBytes)), "", characters);
}

} // namespace

std::string Place::describe() const {
  return fmt::format("{}:{}{}", source->file, line, column > 0 ? fmt::format(":{}", column) : "");
}

std::string explain(std::span<const Place> places, std::string_view message) {
  if (places.empty())
    return std::string(message);
  std::string text = fmt::format("{}: {}{}", places[0].describe(), message, quote(places[0]));
  // A recursion names its line once.
  for (size_t i = 1, shown = 0; i < places.size() && shown < kMostCalls; ++i)
    if (const std::string call = places[i].describe(); call != places[i - 1].describe()) {
      text += "\n  called from " + call;
      ++shown;
    }
  return text;
}

void rejectAt(const Place &place, std::string_view message) {
  throw TemplateError(explain({&place, 1}, message));
}

} // namespace moejit::compiler
