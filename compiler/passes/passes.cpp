#include "compiler/passes/passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace moejit::compiler {
namespace {

#define GEN_PASS_REGISTRATION
#include "compiler/passes.h.inc"

} // namespace

void addKernelPasses(OpPassManager &passes) {
  passes.addPass(createFoldTransposes());
  passes.addPass(createChooseCopies());
  passes.addPass(createPlaceAccumulators());
  passes.addPass(createSpecializeRoles());
  passes.addPass(createAssignLayouts());
  passes.addPass(createSinkIntoBranches());
  passes.addPass(createLimitWork());
  passes.addPass(createPlaceWaits());
  passes.addPass(createOverlapSteps());
  passes.addPass(createOrderAccesses());
  passes.addPass(createAllocateShared());
}

void registerCompilerPasses() {
  registerTilePasses();
  PassPipelineRegistration<>("all-passes", "Run every pass before the lowering", addKernelPasses);
}

} // namespace moejit::compiler
