#include "compiler/analysis.h"
#include "compiler/lowering/copy/strategy.h"
#include "compiler/passes/passes.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_CHOOSECOPIES
#include "compiler/passes.h.inc"

namespace {

struct ChooseCopies final : impl::ChooseCopiesBase<ChooseCopies> {
  LogicalResult runOnKernel(KernelOp kernel) override;
};

LogicalResult ChooseCopies::runOnKernel(KernelOp kernel) {
  const auto ways = fetchStrategies(targetOf(kernel));
  kernel.walk([&](WindowOp window) {
    if (llvm::none_of(window->getUsers(), llvm::IsaPred<FetchOp>))
      return;
    const FetchStrategy *best = *llvm::find_if(ways, [&](auto *way) { return way->accepts(window); });
    window->setAttr(kCopyAttr, StringAttr::get(kernel.getContext(), best->name()));
  });
  return success();
}

} // namespace
} // namespace moejit::compiler
