#include "compiler/compiler.h"

#include "compiler/frontend/evaluator.h"
#include "compiler/interpreter/machine.h"
#include "compiler/lowering/lower_to_nvvm.h"
#include "compiler/ordering/overlap_check.h"
#include "compiler/overlaps.h"
#include "compiler/passes/passes.h"
#include "moejit/error.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/BLAKE3.h"

using namespace mlir;

namespace moejit::compiler {
namespace {

/// A template's IR, with a context of its own so that threads compile side by side.
struct Unit {
  Unit(const Template &source, const Parameters &parameters, const Target &target,
       const Printer &print = {}) {
    context.loadDialect<tile::TileDialect>();
    context.printOpOnDiagnostic(false);
    module = Evaluator(source, parameters, target, print).build(context);
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
};

tile::KernelOp kernelOf(ModuleOp module) { return *module.getOps<tile::KernelOp>().begin(); }

/// Numbers the stages of a compile, and hands the IR after each to `Options::dump`.
class StageDump {
public:
  explicit StageDump(const Options &options) : options(options) {}

  void record(std::string_view stage, Operation *module) {
    if (!options.dump)
      return;
    auto &[suffix, text] = recorded.emplace_back(fmt::format("{}-{}.mlir", stages++, stage), "");
    llvm::raw_string_ostream(text) << *module;
  }

  /// Apart from `record`, because `Options::dump` may throw and MLIR's pass manager is built without
  /// exceptions.
  void deliver() {
    for (const auto &[suffix, text] : std::exchange(recorded, {}))
      options.dump(suffix, text);
  }

private:
  const Options &options;
  int stages = 0;
  std::vector<std::pair<std::string, std::string>> recorded;
};

class RecordAfterEachPass final : public PassInstrumentation {
public:
  explicit RecordAfterEachPass(StageDump &dump) : dump(dump) {}

  void runAfterPass(Pass *pass, Operation *kernel) override {
    dump.record(pass->getArgument(), kernel->getParentOp());
  }

private:
  StageDump &dump;
};

void runPasses(ModuleOp module, const Template &source, const Target &target, StageDump *dump = nullptr) {
  kernelOf(module).setTarget(StringRef(target.name));
  const ErrorCollector errors(module.getContext(), source);
  auto passes = PassManager::on<tile::KernelOp>(module.getContext());
  addKernelPasses(passes);
  passes.enableVerifier(false); // It runs once, below. `tile-opt` runs it after every pass.
  if (dump) {
    dump->record("source", module);
    passes.addInstrumentation(std::make_unique<RecordAfterEachPass>(*dump));
  }
  const LogicalResult result = passes.run(kernelOf(module));
  if (dump)
    dump->deliver();
  errors.check(result);
  errors.check(verify(module));
}

} // namespace

Compiled compile(const Template &source, const Parameters &parameters, const Target &target,
                 const Options &options) {
  Unit unit(source, parameters, target);
  StageDump dump(options);
  runPasses(*unit.module, source, target, &dump);
  const ErrorCollector errors(&unit.context, source);
  FailureOr<Signature> signature = lowerToNvvm(kernelOf(*unit.module), options);
  errors.check(signature);
  dump.record("lower-to-nvvm", *unit.module);
  dump.deliver();

  std::string llvmIr;
  FailureOr<std::string> ptx = emitPtx(*unit.module, target, options.dump ? &llvmIr : nullptr);
  errors.check(ptx);
  if (options.dump)
    options.dump("ll", llvmIr);
  return {std::move(*signature), std::move(*ptx)};
}

void check(const Template &source, const Parameters &parameters, const Target &target, const Printer &print) {
  runPasses(*Unit(source, parameters, target, print).module, source, target);
}

std::map<std::string, std::vector<std::string>> languageNames() {
  std::map<std::string, std::vector<std::string>> names{{"target", {}}};
  auto add = [&](const Node &definition) {
    std::vector<std::string> &parameters = names[definition.text];
    std::ranges::transform(definition[0].children, std::back_inserter(parameters), &Node::text);
  };
  for (const std::string &name : predefinedNames())
    if (const Object object = predefined(name).value_or(Object()); object.get<const Builtin *>())
      add((*object.get<const Builtin *>())->definition());
    else
      names.try_emplace(name);
  const Template empty("empty.tile", "");
  for (const Node &statement : empty.statements(std::string(kPreludeFile)))
    if (statement.kind == Node::Def)
      add(statement);
    else
      names.try_emplace(statement[0].text);
  std::erase_if(names, [](const auto &entry) { return entry.first.starts_with('_'); });
  return names;
}

Signature declaredSignature(const Template &source, const Parameters &parameters, const Target &target) {
  return declaredSignature(kernelOf(*Unit(source, parameters, target).module));
}

std::vector<bool> argumentsRead(const Template &source, const Parameters &parameters, const Target &target) {
  const Unit unit(source, parameters, target);
  const auto read = llvm::map_range(kernelOf(*unit.module).getBody()->getArguments(), tile::isRead);
  return {read.begin(), read.end()};
}

bool overlapsAllowManyPrograms(const Template &source, const Parameters &parameters, const Target &target) {
  Unit unit(source, parameters, target);
  const ErrorCollector errors(&unit.context, source);
  const FailureOr<bool> allowed = checkOverlaps(kernelOf(*unit.module));
  errors.check(allowed);
  return *allowed;
}

std::string_view fingerprint() {
  return "LLVM " LLVM_VERSION_STRING " "
#include "compiler/fingerprint.inc"
      ;
}

std::string digest(std::string_view bytes) {
  return llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(bytes)), /*LowerCase=*/true);
}

struct Interpreter::Program {
  std::shared_ptr<const Template> source;
  Unit unit;
  Signature signature{};
};

Interpreter::Interpreter(const std::shared_ptr<const Template> &source, const Parameters &parameters,
                         const Target &target)
    : program(new Program{source, {*source, parameters, target}}) {
  // A copy is lowered, for the rules and the alignments that only the lowering knows.
  const OwningOpRef<ModuleOp> copy = program->unit.module->clone();
  copy.get().walk([](tile::PrintOp print) {
    if (llvm::any_of(print.getValues(), tile::inRegisters))
      print.erase();
  });
  runPasses(*copy, *source, target);
  const ErrorCollector errors(&program->unit.context, *source);
  FailureOr<Signature> signature = lowerToNvvm(kernelOf(*copy), Options());
  errors.check(signature);
  program->signature = std::move(*signature);
}

Interpreter::~Interpreter() = default;

const Signature &Interpreter::signature() const { return program->signature; }

void Interpreter::run(std::span<const KernelArgument> arguments, int programs, const Printer &print) const
    try {
  interpret(kernelOf(*program->unit.module), arguments, programs, print);
} catch (const Fault &fault) {
  throw TemplateError(locate(*program->source, fault.location, fault.what()));
}

} // namespace moejit::compiler
