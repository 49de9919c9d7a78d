// The compiler as the rest of the project sees it. No MLIR or LLVM type appears here.

#pragma once

#include "compiler/signature.h"
#include "compiler/target.h"
#include "compiler/template.h"

#include <memory>

namespace moejit::compiler {

struct Options {
  /// Makes a kernel trap when it waits seconds for a barrier.
  bool watchdog = false;
  /// Registers per producing thread where threads copy, which the consumers then lack.
  int gatherRegisters = 56;
  /// Receives each stage's output, with a suffix for its file such as "2-specialize-roles.mlir".
  std::function<void(std::string_view suffix, std::string_view text)> dump;
};

struct Compiled {
  Signature signature;
  std::string ptx;
};

/// Throws TemplateError.
Compiled compile(const Template &source, const Parameters &parameters, const Target &target,
                 const Options &options = {});

/// Throws what `compile` would for layouts or shared memory, in a small part of the time. `print` gets what
/// the template prints while compiling.
void check(const Template &source, const Parameters &parameters, const Target &target,
           const Printer &print = {});

/// Every name that a template can use without defining it, with the names of its parameters if it is a
/// function.
std::map<std::string, std::vector<std::string>> languageNames();

/// Changes whenever the compiler's source or its LLVM does.
std::string_view fingerprint();

/// 64 hex digits that stand for some bytes.
std::string digest(std::string_view bytes);

/// Runs a template on the CPU, one block after another.
class Interpreter {
public:
  /// Refuses what `compile` does, except for a print of a tile.
  Interpreter(const std::shared_ptr<const Template> &source, const Parameters &parameters,
              const Target &target);
  Interpreter(const Interpreter &) = delete;
  Interpreter &operator=(const Interpreter &) = delete;
  ~Interpreter();

  const Signature &signature() const;
  /// The arguments must fit the signature. An index out of bounds throws TemplateError.
  void run(std::span<const KernelArgument> arguments, int programs, const Printer &print = {}) const;

private:
  struct Program;
  std::unique_ptr<Program> program;
};

} // namespace moejit::compiler
