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
/// What Python calls the prelude and the builtins.
constexpr std::string_view kLanguageModule = "moejit.language";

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
    return ((node.kind == Node::Name || node.kind == Node::Attribute) && node.text == name) ||
           anyMentions(node.children, name);
  });
}

/// Imports start in the folder of their own file, and each leading dot after the first goes up by one.
std::filesystem::path pathOf(const std::string &importer, const Node &import) {
  std::string name = import.text;
  const std::size_t dots = std::min(name.find_first_not_of('.'), name.size());
  std::filesystem::path path = std::filesystem::path(importer).parent_path();
  for (std::size_t up = 1; up < dots; ++up)
    path /= "..";
  std::ranges::replace(name, '.', '/');
  return path / name.substr(dots);
}

std::string fileOf(const std::filesystem::path &module) {
  return module.lexically_normal().string() + ".tile";
}

[[noreturn]] void rejectFile(const std::string &file, std::string_view message) {
  const Source whole{file, ""};
  rejectAt({&whole, 1}, message);
}

void appendSyntax(std::string &text, const Node &node) {
  text += fmt::format("({} {} {}", static_cast<int>(node.kind), node.text.size(), node.text);
  for (const Node &child : node.children)
    appendSyntax(text, child);
  text += ')';
}

} // namespace

Template::Template(const std::string &file, const std::string &text, const Importer &importer)
    : mainFile(file) {
  addMain({{file, text}}, [&](const std::string &name) -> std::optional<std::vector<Source>> {
    if (std::optional<std::string> found = importer ? importer(name) : std::nullopt)
      return std::vector<Source>{{name, std::move(*found)}};
    return std::nullopt;
  });
}

Template::Template(const std::string &file, const Modules &modules) : mainFile(file) {
  addMain(modules.at(file), [&](const std::string &name) {
    return modules.contains(name) ? std::optional(modules.at(name)) : std::nullopt;
  });
}

void Template::addMain(std::vector<Source> pieces, const Finder &find) {
  const std::string prelude(kPreludeFile);
  if (mainFile == prelude)
    rejectFile(mainFile, "this file name belongs to the language's prelude");
  add(prelude, {{prelude, std::string(kPrelude[0].second)}}, find);
  add(mainFile, std::move(pieces), find);
}

void Template::add(const std::string &file, std::vector<Source> pieces, const Finder &find) {
  const std::vector<Source> &own = texts.emplace(file, std::move(pieces)).first->second;
  std::size_t bytes = 0;
  for (const auto &[name, sources] : texts)
    for (const Source &source : sources)
      bytes += name == kPreludeFile ? 0 : source.text.size();
  if (bytes > kMaxBytes)
    rejectFile(file, fmt::format("a template has at most {} bytes, with all that it imports", kMaxBytes));
  std::vector<Node> &statements = topLevels[file];
  for (const Source &source : own)
    for (Node &statement : parse(source).children)
      if (statement.isImport())
        std::ranges::move(resolve(file, std::move(statement), find), std::back_inserter(statements));
      else
        statements.push_back(std::move(statement));
}

bool Template::addImported(const std::string &file, const Node &import, const Finder &find) {
  if (texts.contains(file))
    return true;
  std::optional<std::vector<Source>> pieces = find(file);
  if (!pieces)
    return false;
  if (texts.size() > kMaxFiles)
    rejectAt(import.place, fmt::format("a template imports at most {} files", kMaxFiles));
  add(file, std::move(*pieces), find);
  return true;
}

std::vector<Node> Template::resolve(const std::string &importer, Node import, const Finder &find) {
  const std::filesystem::path module = pathOf(importer, import);
  const bool isFolder = import.text.ends_with('.');
  const std::string file = import.text == kLanguageModule ? std::string(kPreludeFile) : fileOf(module);
  if (!isFolder && addImported(file, import, find)) {
    import.text = file;
    return {std::move(import)};
  }
  if (import.kind != Node::ImportFrom)
    rejectAt(import.place, isFolder ? "* imports from a file, not a folder"
                                    : fmt::format("cannot find {} to import", file));

  std::vector<Node> imports;
  for (const Node &name : import.children) {
    const std::string inFolder = fileOf(module / name[0].text);
    if (!addImported(inFolder, import, find))
      rejectAt(name.place,
               fmt::format("cannot find {}{} to import", isFolder ? "" : file + " or ", inFolder));
    imports.push_back({Node::Import, name.place, inFolder, {{Node::Name, name.place, name.text, {}}}});
  }
  return imports;
}

std::string Template::syntax() const {
  std::string text;
  for (const auto &[file, statements] : topLevels)
    if (file != kPreludeFile)
      appendSyntax(text, {Node::Block, {}, file, statements});
  return text;
}

std::optional<Place> Template::placeAt(std::string_view file, int line, int column) const {
  for (const auto &[name, pieces] : texts)
    for (const Source &piece : pieces)
      if (name != kPreludeFile && piece.file == file && line >= piece.firstLine &&
          line <
              piece.firstLine + std::ranges::count(piece.text, '\n') + (piece.text.ends_with('\n') ? 0 : 1))
        return Place{&piece, line, column};
  return std::nullopt;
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
      rejectFile(file, "this is not a regular file");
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
  struct Writer {
    std::string operator()(bool value) const { return value ? "True" : "False"; }
    std::string operator()(std::int64_t value) const { return std::to_string(value); }
    std::string operator()(double value) const {
      // Stored files are keyed by this text, and fmt's releases disagree on "{:#}": 16.0 or 16.
      const std::string text = fmt::format("{}", value);
      return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
    }
    std::string operator()(const std::string &value) const { return '"' + value + '"'; }
    std::string operator()(DType value) const { return std::string(nameOf(value)); }
  };
  return std::visit(Writer(), constant);
}

std::optional<DType> dtypeNamed(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(DType::U8); ++i)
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
