// tile-opt: `mlir-opt` for the tile compiler. It takes a template (.tile) as well as MLIR.

#include "compiler/analysis.h"
#include "compiler/diagnostics.h"
#include "compiler/frontend/evaluator.h"
#include "compiler/lowering/lower_to_nvvm.h"
#include "compiler/passes/passes.h"
#include "moejit/error.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;
using namespace moejit;
using namespace moejit::compiler;
namespace cl = llvm::cl;

namespace {

/// What tile-opt adds to the flags of `mlir-opt`.
struct Flags {
  cl::OptionCategory category{"tile-opt options"};
  cl::list<std::string> definitions{"D", cl::Prefix, cl::value_desc("NAME=VALUE"),
                                    cl::desc("Set a template's parameter"), cl::cat(category)};
  cl::opt<std::string> architecture{"arch", cl::desc("The GPU architecture, if not sm_90a"),
                                    cl::cat(category)};
  cl::opt<bool> emitPtx{"emit-ptx", cl::desc("End with lower-to-nvvm, and print PTX"), cl::cat(category)};
};

/// A pass, since `MlirOptMain` hands the module to nothing else.
class PrintPtx final : public PassWrapper<PrintPtx, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrintPtx)

  explicit PrintPtx(raw_ostream &output) : output(output) {}

  StringRef getName() const override { return "PrintPtx"; }

  void runOnOperation() override {
    FailureOr<std::string> ptx;
    if (succeeded(checkTarget(getOperation())))
      ptx = emitPtx(getOperation(), targetOf(getOperation()));
    if (failed(ptx))
      signalPassFailure();
    output << ptx.value_or("");
  }

private:
  raw_ostream &output;
};

/// `--pass-pipeline` replaces all that a pass manager holds. So a pass that must come first goes in
/// afterwards.
LogicalResult prepend(PassManager &passes, std::unique_ptr<Pass> first) {
  std::string others;
  llvm::raw_string_ostream stream(others);
  llvm::interleave(passes.getPasses(), stream, [&](Pass &pass) { pass.printAsTextualPipeline(stream); }, ",");
  passes.clear();
  passes.addNestedPass<tile::KernelOp>(std::move(first));
  return parsePassPipeline(others, passes);
}

/// Prints errors as users of the library get them.
void reportInTemplateWords(MLIRContext &context, const Template &source) {
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([&source](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
      return failure();
    llvm::outs() << "error: " << describe(source, diagnostic) << "\n";
    return success();
  });
}

class Driver {
public:
  Driver(const Flags &flags, DialectRegistry &registry, StringRef input, raw_ostream &output)
      : flags(flags), registry(registry), input(input), output(output) {}

  LogicalResult run(std::unique_ptr<llvm::MemoryBuffer> buffer) {
    if (isTemplate() && asked.shouldVerifyDiagnostics())
      throw ArgumentError("--verify-diagnostics needs MLIR; a template's errors go to the standard output");
    if (!isTemplate() && !flags.definitions.empty())
      throw ArgumentError("-D needs a template, whose name ends in .tile");
    if (flags.emitPtx && asked.shouldEmitBytecode())
      throw ArgumentError("--emit-ptx and --emit-bytecode exclude each other");
    if (!isTemplate())
      return optimize(std::move(buffer), asked);

    // MLIR's marker is no comment in a template, and would only interrupt a list of errors.
    auto unlessDefault = [](StringRef marker, StringRef other) {
      return marker == kDefaultSplitMarker ? other : marker;
    };
    auto runPart = [&](std::unique_ptr<llvm::MemoryBuffer> part, raw_ostream &) {
      return runTemplate(part->getBuffer());
    };
    return splitAndProcessBuffer(std::move(buffer), runPart, output,
                                 unlessDefault(asked.inputSplitMarker(), "# -----"),
                                 unlessDefault(asked.outputSplitMarker(), ""));
  }

private:
  bool isTemplate() const { return input.ends_with(".tile"); }

  const Target &target() const {
    return flags.architecture.empty() ? kHopper : targetNamed(flags.architecture);
  }

  /// Runs the front end. Unlike text, bytecode keeps the order of each value's uses.
  std::string bytecodeOf(const Template &source) const {
    Parameters parameters;
    for (const StringRef definition : flags.definitions)
      parameters[definition.split('=').first.str()] = parseConstant(definition.split('=').second);
    MLIRContext context(MLIRContext::Threading::DISABLED);
    context.loadDialect<tile::TileDialect>();
    context.printOpOnDiagnostic(false);
    auto print = [](const std::string &line) { llvm::errs() << line << "\n"; };
    const OwningOpRef<ModuleOp> module = Evaluator(source, parameters, target(), print).build(context);

    std::string bytecode;
    llvm::raw_string_ostream stream(bytecode);
    const ErrorCollector errors(&context, source);
    errors.check(writeBytecodeToFile(*module, stream));
    return bytecode;
  }

  LogicalResult runTemplate(StringRef text) try {
    const Template source(llvm::sys::path::filename(input).str(), text.str(),
                          Template::folder(llvm::sys::path::parent_path(input).str()));
    return optimize(llvm::MemoryBuffer::getMemBufferCopy(bytecodeOf(source), input),
                    MlirOptMainConfig(asked).splitInputFile(""), &source);
  } catch (const Error &error) {
    llvm::outs() << "error: " << error.what() << "\n";
    return failure();
  }

  LogicalResult optimize(std::unique_ptr<llvm::MemoryBuffer> buffer, MlirOptMainConfig config,
                         const Template *source = nullptr) {
    const SetTargetOptions options{std::string(target().name)};
    config.setPassPipelineSetupFn([&](PassManager &passes) {
      if (source)
        reportInTemplateWords(*passes.getContext(), *source);
      if (failed(asked.setupPassPipeline(passes)) ||
          (!flags.architecture.empty() && failed(prepend(passes, createSetTarget(options)))))
        return failure();
      if (flags.emitPtx) {
        passes.addPass(createLowerToNvvm());
        passes.addPass(std::make_unique<PrintPtx>(output));
      }
      return success();
    });
    return MlirOptMain(flags.emitPtx ? llvm::nulls() : output, std::move(buffer), registry, config);
  }

  const Flags &flags;
  DialectRegistry &registry;
  StringRef input;
  raw_ostream &output;
  const MlirOptMainConfig asked = MlirOptMainConfig::createFromCLOptions();
};

} // namespace

int main(int argc, char **argv) try {
  const llvm::InitLLVM process(argc, argv);
  DialectRegistry registry;
  registry.insert<tile::TileDialect, arith::ArithDialect, math::MathDialect, scf::SCFDialect>();
  registerLoweringDialects(registry);
  registerTransformsPasses();
  registerCompilerPasses();
  Flags flags;
  const auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "Runs the tile compiler's passes on a template (.tile) or on MLIR, and prints the result.",
      registry);

  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> buffer = openInputFile(input, &error);
  const std::unique_ptr<llvm::ToolOutputFile> file = buffer ? openOutputFile(output, &error) : nullptr;
  if (!file)
    throw Error(error);
  // Through one stream, results and errors keep their order.
  raw_ostream &stream = output == "-" ? llvm::outs() : file->os();
  if (failed(Driver(flags, registry, input, stream).run(std::move(buffer))))
    return EXIT_FAILURE;
  file->keep();
  return EXIT_SUCCESS;
} catch (const std::exception &error) {
  llvm::errs() << "error: " << error.what() << "\n";
  return EXIT_FAILURE;
}
