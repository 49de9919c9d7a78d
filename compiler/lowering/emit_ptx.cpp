#include "compiler/lowering/line_info.h"
#include "compiler/lowering/lower_to_nvvm.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Rewrite/PatternApplicator.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/CSE.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

namespace moejit::compiler {
namespace {

/// The template has already inlined, unrolled and vectorised all that should be, and the assembler optimises
/// again. So this only promotes variables, simplifies, and hoists.
constexpr llvm::StringLiteral kOptimisations =
    "function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,loop-mssa(loop-rotate,licm),"
    "early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,adce)";

std::unique_ptr<llvm::TargetMachine> createMachine(const Target &target) {
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  static const llvm::Target *const kTarget = [&] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string error;
    return llvm::TargetRegistry::lookupTarget(triple, error);
  }();
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Fast;
  return std::unique_ptr<llvm::TargetMachine>(kTarget->createTargetMachine(
      triple, target.chip, "+ptx" + std::to_string(target.ptxVersion), options, std::nullopt));
}

/// Each loop or branch splits its block, and moves all that follows. MLIR's pass starts with the first, which
/// takes quadratic time and memory, so this starts with the last.
void lowerToBranches(mlir::ModuleOp module) {
  mlir::MLIRContext *context = module.getContext();
  context->loadDialect<mlir::cf::ControlFlowDialect>();
  mlir::RewritePatternSet patterns(context);
  mlir::populateSCFToControlFlowConversionPatterns(patterns);
  const mlir::FrozenRewritePatternSet frozen(std::move(patterns));
  mlir::PatternApplicator applicator(frozen);
  applicator.applyDefaultCostModel();
  std::vector<mlir::Operation *> structured;
  module.walk([&](mlir::RegionBranchOpInterface op) { structured.push_back(op); });
  mlir::PatternRewriter rewriter(context);
  for (mlir::Operation *op : llvm::reverse(structured))
    std::ignore = applicator.matchAndRewrite(op, rewriter); // The translation reports any that is left.
}

/// A whole warp must reach such an instruction together, so LLVM may not copy it into the arms of a branch.
void markConvergent(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction))
        if (const auto *text = llvm::dyn_cast<llvm::InlineAsm>(call->getCalledOperand());
            text && text->getAsmString().contains(".sync"))
          call->setConvergent();
}

void optimise(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, kOptimisations));
  passes.run(module, modules);
}

} // namespace

void registerLoweringDialects(mlir::DialectRegistry &registry) {
  registry.insert<mlir::cf::ControlFlowDialect>();
  // Each translation brings its dialect along.
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
  mlir::registerNVVMDialectTranslation(registry);
}

mlir::FailureOr<std::string> emitPtx(mlir::ModuleOp module, const Target &target, std::string *llvmIr) {
  mlir::MLIRContext &context = *module.getContext();
  mlir::DialectRegistry registry;
  registerLoweringDialects(registry);
  context.appendDialectRegistry(registry);
  mlir::IRRewriter rewriter(&context);
  mlir::DominanceInfo dominance;
  mlir::eliminateCommonSubExpressions(rewriter, dominance, module);
  lowerToBranches(module);
  mlir::PassManager passes(&context);
  passes.enableVerifier(false);
  passes.addPass(mlir::createArithToLLVMConversionPass());
  passes.addPass(mlir::createConvertControlFlowToLLVMPass());
  if (mlir::failed(passes.run(module)))
    return mlir::failure();

  addLineInfo(module);
  llvm::LLVMContext llvmContext;
  const std::unique_ptr<llvm::Module> translated = mlir::translateModuleToLLVMIR(module, llvmContext);
  if (!translated)
    return mlir::failure();
  const std::unique_ptr<llvm::TargetMachine> machine = createMachine(target);
  translated->setTargetTriple(machine->getTargetTriple());
  translated->setDataLayout(machine->createDataLayout());
  markConvergent(*translated);
  optimise(*translated, *machine);
  if (llvmIr)
    llvm::raw_string_ostream(*llvmIr) << *translated;

  llvm::SmallString<0> ptx;
  llvm::raw_svector_ostream stream(ptx);
  llvm::legacy::PassManager codegen;
  if (machine->addPassesToEmitFile(codegen, stream, nullptr, llvm::CodeGenFileType::AssemblyFile))
    return module.emitError("this LLVM cannot generate PTX");
  codegen.run(*translated);
  return std::string(ptx);
}

} // namespace moejit::compiler
