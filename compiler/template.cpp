#include "compiler/template.h"

#include <charconv>
#include <filesystem>
#include <fmt/format.h>
#include <fstream>

namespace moejit::compiler {
namespace {

constexpr std::size_t kMaxFiles = 100;
constexpr std::size_t kMaxBytes = 1 << 20;

constexpr std::pair<std::string_view, std::string_view> kPrelude[] = {
#include "compiler/prelude.inc"
};

template <typename Number>
std::optional<Number> parseNumber(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

} // namespace

Template::Template(const std::string &file, const std::string &text, const Importer &importer)
    : mainFile(file) {
  if (file == kPreludeFile)
    rejectSyntax(file, 1, "this file name belongs to the language's prelude");
  add(std::string(kPreludeFile), std::string(kPrelude[0].second), {});
  add(file, text, importer);
}

void Template::add(const std::string &file, const std::string &text, const Importer &importer) {
  std::size_t bytes = text.size();
  for (const auto &[other, its] : texts)
    bytes += other == kPreludeFile ? 0 : its.size();
  if (bytes > kMaxBytes)
    rejectSyntax(file, 1,
                 fmt::format("a template has at most {} bytes, with all that it imports", kMaxBytes));
  const std::string &name = texts.emplace(file, text).first->first;
  for (Node &statement : parse(name, text).children) {
    const std::string imported = statement.text + ".tile";
    if (statement.kind != Node::Import) {
      program.push_back(std::move(statement));
    } else if (!texts.contains(imported)) {
      const std::optional<std::string> found = importer ? importer(imported) : std::nullopt;
      if (!found)
        rejectSyntax(name, statement.line, fmt::format("cannot find {} to import", imported));
      if (texts.size() > kMaxFiles)
        rejectSyntax(name, statement.line, fmt::format("a template imports at most {} files", kMaxFiles));
      add(imported, *found, importer);
    }
  }
}

Template::Importer Template::folder(const std::string &path) {
  return [path](const std::string &file) -> std::optional<std::string> {
    const std::filesystem::path full = std::filesystem::path(path) / file;
    std::error_code error;
    // A pipe or a device might never end.
    if (std::filesystem::is_other(full, error))
      rejectSyntax(file, 1, "this is not a regular file");
    std::ifstream stream(full, std::ios::binary);
    if (!stream || std::filesystem::is_directory(full, error))
      return std::nullopt;
    // One byte too many is enough to have it refused.
    std::string text(kMaxBytes + 1, '\0');
    text.resize(stream.read(text.data(), std::ssize(text)).gcount());
    return text;
  };
}

std::string toString(const Constant &constant) {
  struct Printer {
    std::string operator()(bool value) const { return value ? "True" : "False"; }
    std::string operator()(std::int64_t value) const { return std::to_string(value); }
    std::string operator()(double value) const { return fmt::format("{:#}", value); }
    std::string operator()(const std::string &value) const { return '"' + value + '"'; }
    std::string operator()(DType value) const { return std::string(nameOf(value)); }
  };
  return std::visit(Printer(), constant);
}

std::optional<DType> dtypeNamed(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(DType::E4M3); ++i)
    if (nameOf(static_cast<DType>(i)) == name)
      return static_cast<DType>(i);
  return std::nullopt;
}

Constant parseConstant(std::string_view text) {
  if (const auto integer = parseNumber<std::int64_t>(text))
    return *integer;
  if (const auto real = parseNumber<double>(text))
    return *real;
  if (const auto dtype = dtypeNamed(text))
    return *dtype;
  if (text == "True" || text == "False")
    return text == "True";
  return std::string(text);
}

} // namespace moejit::compiler
