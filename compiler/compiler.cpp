#include "compiler/compiler.h"

#include "compiler/frontend/evaluator.h"
#include "compiler/interpreter/machine.h"
#include "compiler/lowering/lower_to_nvvm.h"
#include "compiler/ordering/overlap_check.h"
#include "compiler/overlaps.h"
#include "compiler/passes/passes.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/BLAKE3.h"

using namespace mlir;

namespace moejit::compiler {
namespace {

/// A template's IR, with a context of its own so that threads compile side by side.
struct Unit {
  Unit(const Template &source, const Parameters &parameters, const Target &target) {
    context.loadDialect<tile::TileDialect>();
    context.printOpOnDiagnostic(false);
    module = Evaluator(source, parameters, target).build(context);
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
};

tile::KernelOp kernelOf(ModuleOp module) { return *module.getOps<tile::KernelOp>().begin(); }

void dump(const Options &options, size_t stage, std::string_view name, ModuleOp module) {
  if (!options.dump)
    return;
  std::string text;
  llvm::raw_string_ostream(text) << module;
  options.dump(fmt::format("{}-{}.mlir", stage, name), text);
}

void runPasses(ModuleOp module, const Target &target, const Options &options) {
  kernelOf(module).setTarget(StringRef(target.name));
  const ErrorCollector errors(module.getContext());
  dump(options, 0, "source", module);
  for (auto [i, pass] : llvm::enumerate(kPasses)) {
    errors.check(pass.run(kernelOf(module)));
    dump(options, i + 1, pass.name, module);
  }
  errors.check(verify(module));
}

} // namespace

Compiled compile(const Template &source, const Parameters &parameters, const Target &target,
                 const Options &options) {
  Unit unit(source, parameters, target);
  runPasses(*unit.module, target, options);
  const ErrorCollector errors(&unit.context);
  FailureOr<Signature> signature = lowerToNvvm(kernelOf(*unit.module), options);
  errors.check(signature);
  dump(options, kPasses.size() + 1, "lower-to-nvvm", *unit.module);

  std::string llvmIr;
  FailureOr<std::string> ptx = emitPtx(*unit.module, target, options.dump ? &llvmIr : nullptr);
  errors.check(ptx);
  if (options.dump)
    options.dump("ll", llvmIr);
  return {std::move(*signature), std::move(*ptx)};
}

void check(const Template &source, const Parameters &parameters, const Target &target) {
  runPasses(*Unit(source, parameters, target).module, target, {});
}

Signature declaredSignature(const Template &source, const Parameters &parameters, const Target &target) {
  return declaredSignature(kernelOf(*Unit(source, parameters, target).module));
}

bool overlapsAllowManyPrograms(const Template &source, const Parameters &parameters, const Target &target) {
  Unit unit(source, parameters, target);
  const ErrorCollector errors(&unit.context);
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

struct Interpreter::Program : Unit {
  using Unit::Unit;
  Signature signature = declaredSignature(kernelOf(*module));
};

Interpreter::Interpreter(const Template &source, const Parameters &parameters, const Target &target)
    : program(std::make_unique<Program>(source, parameters, target)) {
  runPasses(*OwningOpRef<ModuleOp>(program->module->clone()), target, {});
}

Interpreter::~Interpreter() = default;

const Signature &Interpreter::signature() const { return program->signature; }

void Interpreter::run(std::span<const KernelArgument> arguments, int programs) const {
  interpret(kernelOf(*program->module), arguments, programs);
}

} // namespace moejit::compiler
