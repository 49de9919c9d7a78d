#pragma once

#include "compiler/compiler.h"
#include "runtime/jit/cache.h"
#include "runtime/jit/runner.h"

#include <mutex>

namespace moejit::runtime {

/// A kernel's source with its parameters fixed. Threads may share it.
class Program {
public:
  using Dump = decltype(compiler::Options::dump);

  Program(const Program &) = delete;
  Program &operator=(const Program &) = delete;
  virtual ~Program() = default;

  /// The source's file name, without its folder.
  const std::string &file() const { return fileName; }
  const compiler::Target &target() const { return architecture; }
  /// A digest of the source, the parameters, the target and the toolchain.
  const std::string &key() const { return digest; }

  /// Compiles, whatever the cache holds. Needs no GPU.
  Binary compile(const Dump &dump = {}) const;
  /// The machine code from memory, else from disk, else compiled and stored in both.
  const Binary &binary();
  const Runner &on(int device);

protected:
  Program(const std::string &file, std::string_view source, Parameters parameters,
          const compiler::Target &target);

  virtual Binary build(const compiler::Options &options) const = 0;
  virtual std::unique_ptr<Runner> interpret() const = 0;
  const Parameters &parameters() const { return values; }

private:
  std::string fileName;
  Parameters values;
  const compiler::Target &architecture;
  bool watchdog;
  std::string title, digest;

  std::recursive_mutex mutex;
  std::optional<Binary> built;
  std::map<int, std::unique_ptr<Runner>> runners;
};

/// Makes CPU tensors run in what `load` gives instead of the interpreter, for programs not yet loaded. The
/// tests' simulator of PTX comes in here.
void replaceInterpreter(std::unique_ptr<Runner> (*load)(Program &));

/// A live program with the same key if there is one, else this one. So a kernel is loaded once.
std::shared_ptr<Program> share(std::shared_ptr<Program> program);

std::shared_ptr<Program> tileProgram(std::shared_ptr<const compiler::Template> source, Parameters parameters,
                                     const compiler::Target &target);

/// With MOEJIT_STRICT set, kernels compile only for a thread on which one of these lives.
class CompileScope {
public:
  CompileScope();
  CompileScope(const CompileScope &) = delete;
  CompileScope &operator=(const CompileScope &) = delete;
  ~CompileScope();
};

/// Calls `binary` of each, side by side.
void compileTogether(std::span<const std::shared_ptr<Program>> programs);

/// How many kernels this process has compiled.
std::int64_t compileCount();

/// Such as "BLOCK_M=16 SWAP=True".
std::string describe(const Parameters &parameters);

} // namespace moejit::runtime
