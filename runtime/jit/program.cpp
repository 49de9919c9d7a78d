#include "runtime/jit/program.h"

#include "compiler/checkpoint.h"
#include "moejit/error.h"
#include "runtime/jit/gpu_runner.h"
#include "runtime/support/checkpoint.h"
#include "runtime/support/messages.h"
#include "runtime/support/parallel.h"

#include <atomic>
#include <fmt/format.h>

namespace moejit::runtime {
namespace {

std::atomic<std::int64_t> compiled;
thread_local int compileScopes = 0;
std::atomic<std::unique_ptr<Runner> (*)(Program &)> replacement;

class InterpretedTemplate final : public Runner {
public:
  InterpretedTemplate(const std::shared_ptr<const compiler::Template> &source, const Parameters &parameters,
                      const compiler::Target &target)
      : interpreter(source, parameters, target) {}

  const compiler::Signature &signature() const override { return interpreter.signature(); }
  int residentPrograms() const override { return kInterpretedPrograms; }
  void run(Arguments arguments, int programs, Stream /*stream*/) const override {
    compiler::interpreterCheckpoint = checkpoint;
    interpreter.run(arguments, programs, printLine);
  }

private:
  compiler::Interpreter interpreter;
};

class TileProgram final : public Program {
public:
  TileProgram(std::shared_ptr<const compiler::Template> source, Parameters parameters,
              const compiler::Target &target)
      : Program(source->file(), allText(*source), std::move(parameters), target), source(std::move(source)) {}

private:
  static std::string allText(const compiler::Template &source) {
    std::string text;
    for (const auto &[module, pieces] : source.sources())
      for (const compiler::Source &piece : pieces)
        text += fmt::format("{} {} {} {}\n{}", module, piece.file, piece.firstLine, piece.text.size(),
                            piece.text);
    return text;
  }

  /// Only the assembler knows which role runs short of registers, so a spill makes it try other shares.
  Binary build(const compiler::Options &options) const override {
    Binary best = buildWith(options);
    compiler::Options trial{.watchdog = options.watchdog, .dump = {}};
    int bestShare = trial.gatherRegisters;
    for (const int share : {40, 72}) {
      constexpr int kHopelessBytes = 128;
      const int spilled = spilledBytes(best.log);
      if (spilled == 0 || spilled > kHopelessBytes || best.signature.tensorMaps.empty())
        break;
      trial.gatherRegisters = share;
      if (Binary other = buildWith(trial); spilledBytes(other.log) < spilled) {
        best = std::move(other);
        bestShare = share;
      }
    }
    return options.dump && bestShare != options.gatherRegisters
               ? buildWith({options.watchdog, bestShare, options.dump})
               : best;
  }

  Binary buildWith(const compiler::Options &options) const {
    compiler::Compiled result = compiler::compile(*source, parameters(), target(), options);
    if (options.dump)
      options.dump("ptx", result.ptx);
    return {assemble(result.ptx, target().host), std::move(result.signature), {}};
  }

  std::unique_ptr<Runner> interpret() const override {
    return std::make_unique<InterpretedTemplate>(source, parameters(), target());
  }

  std::shared_ptr<const compiler::Template> source;
};

} // namespace

Program::Program(const std::string &file, std::string_view source, Parameters parameters,
                 const compiler::Target &target)
    : fileName(fs::path(file).filename()), values(std::move(parameters)), architecture(target),
      watchdog(isSet("MOEJIT_WATCHDOG")),
      title(fmt::format("{} for {} {}", fileName, target.name, describe(values))),
      digest(compiler::digest(
          fmt::format("{} {}\n{}\n{}\n{}", toolchain(), target.host, watchdog, title, source))) {}

Binary Program::compile(const Dump &dump) const {
  if (compileScopes == 0 && isSet("MOEJIT_STRICT"))
    throw Error(fmt::format("MOEJIT_STRICT is set, but no warm-up has compiled {}", title));
  Binary result = build({.watchdog = watchdog, .dump = dump});
  result.title = title;
  ++compiled;
  if (dump) {
    dump("cubin", result.cubin);
    dump("log", title + "\n" + result.log);
  }
  return result;
}

const Binary &Program::binary() {
  const std::scoped_lock lock(mutex);
  if (!built)
    built = findCached(digest);
  if (!built)
    storeCached(digest, built.emplace(compile()));
  return *built;
}

const Runner &Program::on(int device) {
  const std::scoped_lock lock(mutex);
  std::unique_ptr<Runner> &runner = runners[device];
  if (!runner)
    runner = device != kCpu ? loadOnGpu(binary(), device)
             : replacement  ? replacement.load()(*this)
                            : interpret();
  return *runner;
}

void replaceInterpreter(std::unique_ptr<Runner> (*load)(Program &)) { replacement = load; }

std::shared_ptr<Program> share(std::shared_ptr<Program> program) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Program>> live;
  const std::scoped_lock lock(mutex);
  std::erase_if(live, [](const auto &entry) { return entry.second.expired(); });
  std::weak_ptr<Program> &slot = live[program->key()];
  if (auto existing = slot.lock())
    return existing;
  slot = program;
  return program;
}

std::shared_ptr<Program> tileProgram(std::shared_ptr<const compiler::Template> source, Parameters parameters,
                                     const compiler::Target &target) {
  return share(std::make_shared<TileProgram>(std::move(source), std::move(parameters), target));
}

CompileScope::CompileScope() { ++compileScopes; }
CompileScope::~CompileScope() { --compileScopes; }

void compileTogether(std::span<const std::shared_ptr<Program>> programs) {
  ParallelJobs(programs.size(), static_cast<int>(programs.size()), [&, scopes = compileScopes](size_t i) {
    compileScopes = scopes;
    programs[i]->binary();
  }).awaitAll();
}

std::int64_t compileCount() { return compiled; }

std::string describe(const Parameters &parameters) {
  std::string text;
  for (const auto &[name, value] : parameters)
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, compiler::toString(value));
  return text;
}

} // namespace moejit::runtime
