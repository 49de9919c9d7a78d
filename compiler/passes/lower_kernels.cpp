#include "compiler/analysis.h"
#include "compiler/lowering/lower_to_nvvm.h"
#include "compiler/passes/passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_LOWERTONVVM
#include "compiler/passes.h.inc"

namespace {

struct LowerToNvvm final : impl::LowerToNvvmBase<LowerToNvvm> {
  void getDependentDialects(DialectRegistry &registry) const override { registerLoweringDialects(registry); }

  void runOnOperation() override {
    for (const KernelOp kernel : llvm::make_early_inc_range(getOperation().getOps<KernelOp>()))
      if (failed(lower(kernel))) {
        signalPassFailure();
        return;
      }
  }

  LogicalResult lower(KernelOp kernel) {
    if (kernel.getOps<RoleOp>().empty()) {
      OpPassManager passes(KernelOp::getOperationName());
      addKernelPasses(passes);
      if (failed(runPipeline(passes, kernel)))
        return failure();
    }
    if (failed(checkStage(kernel, Stage::Allocated, getArgument())))
      return failure();

    const auto target = StringAttr::get(&getContext(), targetOf(kernel).name);
    if (const auto others = getOperation()->getAttrOfType<StringAttr>(kTargetAttr);
        others && others != target)
      return kernel.emitError() << "this kernel is for " << target << ", but its module is for " << others;
    getOperation()->setAttr(kTargetAttr, target);
    return lowerToNvvm(kernel, Options());
  }
};

} // namespace
} // namespace moejit::compiler
