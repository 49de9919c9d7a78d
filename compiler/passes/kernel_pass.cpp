#include "compiler/passes/kernel_pass.h"

#include "compiler/analysis.h"
#include "compiler/lowering/copy/strategy.h"
#include "moejit/error.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

/// Whether `test` holds for every op that uses a ring.
bool allRingUsers(KernelOp kernel, function_ref<bool(Operation *)> test) {
  return llvm::all_of(kernel.getOps<RingOp>(),
                      [&](RingOp ring) { return llvm::all_of(ring->getUsers(), test); });
}

bool hasCopies(KernelOp kernel) {
  if (kernel.walk([](Operation *op) { return WalkResult(success(hasWayToRun(op))); }).wasInterrupted())
    return false;
  return allRingUsers(kernel, [](Operation *user) {
    return !isa<FetchOp, FillOp>(user) || llvm::all_of(user->getOperands().drop_front(), fetchStrategyOf);
  });
}

/// `assign-layouts` gives every tile a layout, so the first tile tells.
bool hasLayouts(KernelOp kernel) {
  RankedTensorType first;
  kernel.walk([&](Operation *op) {
    const auto tile = llvm::find_if(op->getResults(), inRegisters);
    if (tile == op->result_end())
      return WalkResult::advance();
    first = cast<RankedTensorType>((*tile).getType());
    return WalkResult::interrupt();
  });
  return !first || isa_and_present<LayoutAttr>(first.getEncoding());
}

bool releasesSlots(KernelOp kernel) {
  return allRingUsers(kernel, [](Operation *user) {
    auto acquire = dyn_cast<AcquireOp>(user);
    return !acquire || !acquire.getSlot().use_empty();
  });
}

/// Empty if nothing is missing.
StringRef whatIsMissing(KernelOp kernel, Stage needed) {
  const bool specialized = !kernel.getOps<RoleOp>().empty();
  if (needed < Stage::Specialized && specialized)
    return "a kernel that has no roles yet";
  if (needed >= Stage::Specialized && !specialized)
    return "the roles that specialize-roles gives";
  if (needed >= Stage::CopiesChosen && !hasCopies(kernel))
    return "the ways to copy that choose-copies gives for this target";
  if (needed >= Stage::LaidOut && !hasLayouts(kernel))
    return "the layouts that assign-layouts gives";
  if (needed >= Stage::WaitsPlaced && !releasesSlots(kernel))
    return "the waits that place-waits gives";
  if (needed >= Stage::Allocated && kernel.getSharedBytes() == 0)
    return "the offsets that allocate-shared gives";
  return {};
}

} // namespace

// MLIR is built without exceptions, so none may leave a pass.
LogicalResult checkTarget(Operation *op) try {
  targetOf(op);
  return success();
} catch (const ArgumentError &error) {
  return op->emitError(error.what());
}

LogicalResult checkStage(KernelOp kernel, Stage needed, StringRef pass) {
  if (failed(checkTarget(kernel)))
    return failure();
  if (const StringRef missing = whatIsMissing(kernel, needed); !missing.empty())
    return kernel.emitError() << pass << " needs " << missing;
  return success();
}

} // namespace moejit::compiler
