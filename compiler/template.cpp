#include "compiler/template.h"

#include "moejit/error.h"

#include <algorithm>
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

bool anyMentions(const std::vector<Node> &nodes, std::string_view name) {
  return std::ranges::any_of(nodes, [&](const Node &node) {
    return (node.kind == Node::Name && node.text == name) || anyMentions(node.children, name);
  });
}

/// Imports start in the folder of their own file, and each leading dot after the first goes up by one.
std::filesystem::path pathOf(const Node &import) {
  std::string name = import.text;
  const std::size_t dots = std::min(name.find_first_not_of('.'), name.size());
  std::filesystem::path path = std::filesystem::path(import.file).parent_path();
  for (std::size_t up = 1; up < dots; ++up)
    path /= "..";
  std::ranges::replace(name, '.', '/');
  return path / name.substr(dots);
}

std::string fileOf(const std::filesystem::path &module) {
  return module.lexically_normal().string() + ".tile";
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
  std::vector<Node> &statements = topLevels[name];
  for (Node &statement : parse(name, text).children)
    if (statement.isImport())
      std::ranges::move(resolve(std::move(statement), importer), std::back_inserter(statements));
    else
      statements.push_back(std::move(statement));
}

bool Template::addImported(const std::string &file, const Node &import, const Importer &importer) {
  if (texts.contains(file))
    return true;
  const std::optional<std::string> text = importer ? importer(file) : std::nullopt;
  if (text && texts.size() > kMaxFiles)
    rejectSyntax(import.file, import.line, fmt::format("a template imports at most {} files", kMaxFiles));
  if (text)
    add(file, *text, importer);
  return text.has_value();
}

std::vector<Node> Template::resolve(Node import, const Importer &importer) {
  const std::filesystem::path module = pathOf(import);
  const bool isFolder = import.text.ends_with('.');
  const std::string file = fileOf(module);
  if (!isFolder && addImported(file, import, importer)) {
    import.text = file;
    return {std::move(import)};
  }
  if (import.kind != Node::ImportFrom)
    rejectSyntax(import.file, import.line,
                 isFolder ? "* imports from a file, not a folder"
                          : fmt::format("cannot find {} to import", file));

  std::vector<Node> imports;
  for (const Node &name : import.children) {
    const std::string inFolder = fileOf(module / name[0].text);
    if (!addImported(inFolder, import, importer))
      rejectSyntax(import.file, name.line,
                   fmt::format("cannot find {}{} to import", isFolder ? "" : file + " or ", inFolder));
    imports.push_back({Node::Import,
                       import.file,
                       name.line,
                       inFolder,
                       {{Node::Name, import.file, name.line, name.text, {}}}});
  }
  return imports;
}

bool Template::mentions(std::string_view name) const {
  return std::ranges::any_of(topLevels, [&](const auto &entry) { return anyMentions(entry.second, name); });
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

const Constant &Declarations::exportLike(std::string_view name, const Constant &example) const {
  if (!violation.empty())
    throw TemplateError(violation);
  const auto found = exports.find(name);
  if (found == exports.end() || found->second.index() != example.index())
    throw TemplateError(
        fmt::format("the template must export {}, with a value such as {}", name, toString(example)));
  return found->second;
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
