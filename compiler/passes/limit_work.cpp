// LLVM and the assembler take time by the code of one thread, some 0.2 ms for a plain instruction. The
// weights below say how many of those each op is worth. They come from timing long runs of each kind.

#include "compiler/analysis.h"
#include "compiler/lowering/copy/strategy.h"
#include "compiler/lowering/mma/strategy.h"
#include "compiler/passes/passes.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_LIMITWORK
#include "compiler/passes.h.inc"

namespace {

constexpr int64_t kDefaultLimit = 1 << 16;
constexpr int64_t kAccess = 8, kWait = 24, kBranch = 64, kScalar = 8;

int64_t elementsPerThread(Value value) { return layoutOf(value).registerCount(); }

int64_t copiesOf(FillOp fill) {
  const int64_t threads = fill->getParentOfType<RoleOp>().getThreadsAttr().getInt();
  int64_t copies = 0;
  for (const Value window : fill.getWindows())
    copies += fetchStrategyOf(window)->accessesOf(window.getDefiningOp<WindowOp>(), threads);
  return copies;
}

bool isConstant(Value value) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  return matchPattern(broadcast ? broadcast.getSource() : value, m_Constant());
}

/// Mostly more than 1 because the hardware has no single instruction for it.
int64_t weightPerElement(Operation *op) {
  if (isa<arith::FloorDivSIOp>(op))
    return (isConstant(op->getOperand(1)) ? 2L : 64L) * (elementOf(op->getResult(0)).isInteger(64) ? 4 : 1);
  // LLVM analyses chains of integer products in quadratic time.
  if (isa<arith::MulIOp>(op) && llvm::none_of(op->getOperands(), isConstant))
    return 16;
  if (isa<math::SqrtOp>(op))
    return 32;
  if (isa<arith::DivFOp, math::Log2Op, CumSumOp>(op))
    return 10;
  if (isa<arith::TruncFOp, arith::ExtFOp>(op) && !targetOf(op).fp8 &&
      (isa<Float8E4M3FNType>(elementOf(op->getOperand(0))) ||
       isa<Float8E4M3FNType>(elementOf(op->getResult(0)))))
    return 32;
  return 1;
}

/// Without the ops inside it.
int64_t instructionsOf(Operation *op) {
  int64_t elements = 1;
  for (const ValueRange values : {ValueRange(op->getOperands()), ValueRange(op->getResults())})
    for (const Value value : values)
      elements = std::max(elements, elementsPerThread(value));
  return llvm::TypeSwitch<Operation *, int64_t>(op)
      .Case<arith::ConstantOp, BroadcastOp, ReshapeOp, TransposeOp, SliceOp, ConcatOp, WindowOp, DrainOp>(
          [&](auto) { return 1 + (elements / 16); })
      .Case([&](LoadOp load) {
        return elements + (kAccess * accessesPerThread(load.getWindow(), layoutOf(load), load.getMask()));
      })
      .Case([&](StoreOp store) { return elements + (kAccess * storeStrategyOf(store).accessesOf(store)); })
      .Case([&](FillOp fill) { return kWait + (kAccess * copiesOf(fill)); })
      .Case<AcquireOp, AtomicOp, CommitOp>([](auto) { return kWait; })
      .Case([&](DotOp dot) {
        const int64_t steps = dot.depthBytes() / kMmaDepthBytes, sums = elementsPerThread(dot);
        return (8 * sums) + (steps * mmaStrategyOf(op).instructionsPerStep(sums));
      })
      .Case([&](ReduceOp reduce) {
        const uint64_t acrossThreads = layoutOf(reduce.getSource()).threadBits(reduce.getAxis());
        return elements + (2 * elementsPerThread(reduce) * std::popcount(acrossThreads));
      })
      .Case([&](ClusterSumOp) {
        return kWait +
               (kAccess * elements * static_cast<int64_t>(op->getParentOfType<KernelOp>().getCluster()));
      })
      .Case<scf::ForOp, scf::IfOp>(
          [&](auto) { return kBranch + llvm::sum_of(llvm::map_range(op->getResults(), elementsPerThread)); })
      .Default([&](Operation *) { return std::max(kScalar, elements * weightPerElement(op)); });
}

struct LimitWork final : impl::LimitWorkBase<LimitWork> {
  LogicalResult runOnKernel(KernelOp kernel) override;
};

LogicalResult LimitWork::runOnKernel(KernelOp kernel) {
  const auto raised = kernel->getAttrOfType<IntegerAttr>("max_instructions");
  const int64_t limit = raised ? raised.getInt() : kDefaultLimit;
  int64_t instructions = 0;
  kernel.getBody()->walk([&](Operation *op) { instructions += instructionsOf(op); });
  if (instructions > limit)
    return kernel.emitError() << "a thread's code has at most " << limit
                              << " instructions, but this would have about " << instructions
                              << " and take long to compile; use run-time loops, smaller tiles or more "
                                 "warpgroups, or raise @kernel's max_instructions";
  return success();
}

} // namespace
} // namespace moejit::compiler
