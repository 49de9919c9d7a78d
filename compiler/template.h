#pragma once

#include "compiler/frontend/syntax.h"
#include "compiler/target.h"
#include "moejit/parameters.h"

#include <functional>
#include <optional>

namespace moejit::compiler {

/// A parsed template with all that it imports. It is immutable, so threads can share it.
class Template {
public:
  /// Gives the text of a file, by its path from the folder that the main file's name starts in.
  using Importer = std::function<std::optional<std::string>(const std::string &file)>;

  /// By the name that imports use, such as "gemm.tile": the pieces of a module's top level, in order.
  using Modules = std::map<std::string, std::vector<Source>>;

  /// Throws TemplateError on bad syntax or a missing import.
  Template(const std::string &file, const std::string &text, const Importer &importer = {});
  /// `file` names the one of the modules that has the kernel.
  Template(const std::string &file, const Modules &modules);
  Template(const Template &) = delete;
  Template &operator=(const Template &) = delete;

  /// An importer of the files in a folder.
  static Importer folder(const std::string &path);

  const std::string &file() const { return mainFile; }
  const Modules &sources() const { return texts; }
  /// All of the code without its comments and places.
  std::string syntax() const;
  /// None for a line of the prelude, which users cannot see.
  std::optional<Place> placeAt(std::string_view file, int line, int column) const;
  /// A file's top level. Its imports name files, and no longer modules.
  const std::vector<Node> &statements(const std::string &file) const { return topLevels.at(file); }
  /// Whether any of the files uses a name.
  bool mentions(std::string_view name) const;

private:
  using Finder = std::function<std::optional<std::vector<Source>>(const std::string &file)>;

  void addMain(std::vector<Source> pieces, const Finder &find);
  void add(const std::string &file, std::vector<Source> pieces, const Finder &find);
  /// Adds the file unless it is there already. False if it does not exist.
  bool addImported(const std::string &file, const Node &import, const Finder &find);
  /// Statements that name the files of an import.
  std::vector<Node> resolve(const std::string &importer, Node import, const Finder &find);

  std::string mainFile;
  Modules texts;
  std::map<std::string, std::vector<Node>> topLevels;
};

/// What a template's top level says for some parameters. Finding it out builds no IR.
struct Declarations {
  std::vector<Tunable> tunables;
  /// What `export` gives the host.
  Parameters exports;
  /// Why the template refuses these parameters. Empty if it takes them.
  std::string violation;

  /// Throws TemplateError with the violation if there is one, or if no constant of this type is exported.
  template <typename T>
  T exported(std::string_view name) const {
    return std::get<T>(exportLike(name, T()));
  }

private:
  const Constant &exportLike(std::string_view name, const Constant &example) const;
};

/// Takes each line that a template prints, without its end.
using Printer = std::function<void(const std::string &line)>;

/// A tunable that `parameters` leaves out takes its first choice.
Declarations inspect(const Template &source, const Parameters &parameters, const Target &target);

/// A constant as a template would write it.
std::string toString(const Constant &constant);

/// The constant that a command line means by `text`: a number, True, False, a dtype, else a string.
Constant parseConstant(std::string_view text);

std::optional<DType> dtypeNamed(std::string_view name);

inline constexpr std::string_view kPreludeFile = "prelude.tile";

} // namespace moejit::compiler
