#pragma once

#include "compiler/frontend/syntax.h"
#include "moejit/parameters.h"

#include <functional>
#include <optional>

namespace moejit::compiler {

/// A parsed template with all that it imports. It is immutable, so threads can share it.
class Template {
public:
  /// Gives the text of a file, by the name that an import asks for.
  using Importer = std::function<std::optional<std::string>(const std::string &file)>;

  /// Throws TemplateError on bad syntax or a missing import.
  Template(const std::string &file, const std::string &text, const Importer &importer = {});
  Template(const Template &) = delete;
  Template &operator=(const Template &) = delete;

  /// An importer of the files in a folder.
  static Importer folder(const std::string &path);

  const std::string &file() const { return mainFile; }
  /// Every file's text, by name.
  const std::map<std::string, std::string> &sources() const { return texts; }
  /// Every file's top-level statements in the order that they run, without the imports.
  const std::vector<Node> &statements() const { return program; }

private:
  void add(const std::string &file, const std::string &text, const Importer &importer);

  std::string mainFile;
  std::map<std::string, std::string> texts;
  std::vector<Node> program;
};

/// What a template's top level says for some parameters. Finding it out builds no IR.
struct Declarations {
  struct Tunable {
    std::string name;
    std::vector<Constant> choices;
  };
  std::vector<Tunable> tunables;
  /// Why the template refuses these parameters. Empty if it takes them.
  std::string violation;
};

/// A tunable that `parameters` leaves out takes its first choice.
Declarations inspect(const Template &source, const Parameters &parameters);

/// A constant as a template would write it.
std::string toString(const Constant &constant);

/// The constant that a command line means by `text`: a number, True, False, a dtype, else a string.
Constant parseConstant(std::string_view text);

std::optional<DType> dtypeNamed(std::string_view name);

inline constexpr std::string_view kPreludeFile = "prelude.tile";

} // namespace moejit::compiler
