// tile-opt: runs the compiler's stages one at a time, on a template or on MLIR text.

#include "compiler/analysis.h"
#include "compiler/frontend/evaluator.h"
#include "compiler/lowering/lower_to_nvvm.h"
#include "compiler/passes/passes.h"
#include "moejit/error.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Support/ToolUtilities.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SourceMgr.h"

#include <CLI/CLI.hpp>

using namespace mlir;
using namespace moejit;
using namespace moejit::compiler;

namespace {

struct Request {
  std::string input, architecture;
  std::vector<std::string> definitions;
  std::array<bool, kPasses.size()> passes{};
  bool allPasses = false, lower = false, ptx = false, split = false, verifyDiagnostics = false;
};

LogicalResult transform(ModuleOp module, const Request &request) {
  const bool lowers = request.lower || request.ptx;
  const Target *target = &kHopper;
  for (tile::KernelOp kernel : llvm::make_early_inc_range(module.getOps<tile::KernelOp>())) {
    if (!request.architecture.empty())
      kernel.setTarget(StringRef(request.architecture));
    target = &targetOf(kernel);
    for (auto [pass, asked] : llvm::zip(kPasses, request.passes))
      if ((asked || request.allPasses || lowers) && (failed(pass.run(kernel)) || failed(verify(kernel))))
        return failure();
    if (lowers && (failed(lowerToNvvm(kernel, Options())) || failed(verify(module))))
      return failure();
  }
  if (!request.ptx) {
    llvm::outs() << module << "\n";
    return success();
  }
  const FailureOr<std::string> ptx = emitPtx(module, *target);
  llvm::outs() << ptx.value_or("");
  return ptx;
}

LogicalResult runTemplate(MLIRContext &context, StringRef text, const Request &request) {
  Parameters parameters;
  for (const StringRef definition : request.definitions)
    parameters[definition.split('=').first.str()] = parseConstant(definition.split('=').second);
  try {
    const Template source(llvm::sys::path::filename(request.input).str(), text.str(),
                          Template::folder(llvm::sys::path::parent_path(request.input).str()));
    const OwningOpRef<ModuleOp> module =
        Evaluator(source, parameters,
                  request.architecture.empty() ? kHopper : targetNamed(request.architecture))
            .build(context);
    const ErrorCollector errors(&context);
    errors.check(transform(*module, request));
    return success();
  } catch (const Error &error) {
    llvm::outs() << "error: " << error.what() << "\n";
    return failure();
  }
}

LogicalResult run(std::unique_ptr<llvm::MemoryBuffer> buffer, const Request &request) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<tile::TileDialect>();
  context.printOpOnDiagnostic(false);
  if (request.input.ends_with(".tile"))
    return runTemplate(context, buffer->getBuffer(), request);

  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(buffer), SMLoc());
  auto parseAndTransform = [&] {
    const auto module = parseSourceFile<ModuleOp>(sources, &context);
    return module ? transform(*module, request) : failure();
  };
  if (!request.verifyDiagnostics) {
    const SourceMgrDiagnosticHandler printer(sources, &context);
    return parseAndTransform();
  }
  SourceMgrDiagnosticVerifierHandler verifier(sources, &context);
  std::ignore = parseAndTransform();
  return verifier.verify();
}

} // namespace

int main(int argc, char **argv) try {
  Request request;
  CLI::App app(
      "Runs the tile compiler's stages on a template (.tile) or on MLIR text, and prints the result.");
  app.add_option("input", request.input)->required()->check(CLI::ExistingFile);
  app.add_option("-D", request.definitions, "NAME=VALUE for a template's parameter")->allow_extra_args(false);
  app.add_option("--arch", request.architecture, "The GPU architecture, if not sm_90a");
  for (auto [pass, asked] : llvm::zip(kPasses, request.passes))
    app.add_flag("--" + pass.name.str(), asked)->group("Passes, which run in this order");
  app.add_flag("--all-passes", request.allPasses, "Run every pass");
  app.add_flag("--lower-to-nvvm", request.lower, "Run every pass, then lower");
  app.add_flag("--emit-ptx", request.ptx, "Run every pass, lower, and print PTX");
  app.add_flag("--split-input-file", request.split, "Take each part between '// -----' or '# -----' alone");
  app.add_flag("--verify-diagnostics", request.verifyDiagnostics,
               "Compare errors with MLIR's expected-error comments");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError &error) {
    std::ostringstream help;
    const int status = app.exit(error, help);
    llvm::outs() << help.str(); // Unlike std::cout, it fails the program if it cannot be written.
    return status;
  }

  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = openInputFile(request.input, &error);
  if (!input)
    throw Error(error);
  const StringRef marker = !request.split ? "" : request.input.ends_with(".tile") ? "# -----" : "// -----";
  auto handle = [&](std::unique_ptr<llvm::MemoryBuffer> part, raw_ostream &) {
    return run(std::move(part), request);
  };
  return failed(splitAndProcessBuffer(std::move(input), handle, llvm::outs(), marker)) ? 1 : 0;
} catch (const std::exception &error) {
  llvm::errs() << "error: " << error.what() << "\n";
  return 1;
}
