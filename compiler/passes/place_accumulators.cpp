// A chain of products runs in one of two roles. If all it needs are fetched tiles, the issuer runs it, as far
// ahead of the consumers as the ring of products allows. So one tile's epilogue overlaps the next tile's
// products. Any other chain needs something from the consumers' registers, and one of their threads starts
// it.

#include "compiler/analysis.h"
#include "compiler/passes/chains.h"
#include "compiler/passes/passes.h"
#include "compiler/shared_format.h"
#include "compiler/tensor_memory.h"
#include "dialect/dependence.h"

#include <deque>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_PLACEACCUMULATORS
#include "compiler/passes.h.inc"

namespace {

constexpr int64_t kFewestColumns = 32;
/// More slots than two, or than fill so many columns, would only keep other blocks off the SM.
constexpr int64_t kAmpleRingColumns = 256;

void eraseUnusedOps(KernelOp kernel) {
  SmallVector<Operation *> ops;
  kernel.getBody()->walk([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : llvm::reverse(ops))
    if (op->getNumRegions() == 0 && isOpTriviallyDead(op))
      op->erase();
}

/// The program's ops in order. An op with regions comes after those inside it.
DenseMap<Operation *, int64_t> numberOps(KernelOp kernel) {
  DenseMap<Operation *, int64_t> numbers;
  kernel.walk([&](Operation *op) { numbers.try_emplace(op, numbers.size()); });
  return numbers;
}

/// Moves each collect as late as it can go, so that its sums take registers for the least time. None passes
/// another, control flow or a fetch: waiting for a slot before it frees an accumulator could block the issuer
/// for good.
void sinkCollects(Block *block) {
  std::deque<CollectOp> waiting;
  for (Operation &op : llvm::make_early_inc_range(*block)) {
    const bool stopsAll = op.getNumRegions() > 0 || op.hasTrait<OpTrait::IsTerminator>() || isa<FetchOp>(op);
    auto isNeeded = [&](CollectOp collect) {
      return stopsAll || llvm::is_contained(op.getOperands(), collect.getResult());
    };
    for (; llvm::any_of(waiting, isNeeded); waiting.pop_front())
      waiting.front()->moveBefore(&op);
    if (auto collect = dyn_cast<CollectOp>(op))
      waiting.push_back(collect);
  }
  for (CollectOp unused : waiting) // The kernel's own block has no terminator.
    unused->moveBefore(block, block->end());
}

/// Gives the issuer the chains that it can run, one after another.
void handToIssuer(KernelOp kernel, ArrayRef<ResidentChain> chains) {
  Dependence producers;
  SmallPtrSet<Operation *, 4> leaders;
  kernel.walk([&](FetchOp fetch) {
    producers.requireForProducer(fetch);
    leaders.insert(fetch.getRing().getDefiningOp<RingOp>().leader());
  });
  if (leaders.empty() || std::ssize(leaders) >= kWarpgroup / kWarp) // The issuer needs a warp of theirs.
    return;
  // What producers may read early, so may the issuer.
  auto suitsIssuer = [&](Operation *op) {
    const bool runsAhead = producers.contains(op) || isPure(op) || isa<ReserveOp, scf::ForOp, scf::IfOp>(op);
    return runsAhead && !isa<StageOp>(op) &&
           (op->getNumRegions() > 0 || llvm::none_of(op->getResults(), inRegisters));
  };
  const DenseMap<Operation *, int64_t> numbers = numberOps(kernel);
  int64_t lastEnd = -1;
  for (auto [reserve, collect] : chains) {
    Dependence needed;
    needed.require(collect.getSource());
    if (numbers.at(reserve) < lastEnd || reserve.getInitial() || !llvm::all_of(needed.ops(), suitsIssuer))
      continue;
    lastEnd = numbers.at(collect);
    OpBuilder builder(collect);
    collect.getSourceMutable().assign(CommitOp::create(builder, collect.getLoc(), collect.getSource()));
  }
}

/// First fit among the accumulators that are live. Gives the columns that they take.
int64_t placeOwnAccumulators(KernelOp kernel, ArrayRef<ResidentChain> chains) {
  struct Live {
    int64_t start, end, until;
  };
  const DenseMap<Operation *, int64_t> numbers = numberOps(kernel);
  SmallVector<Live> live;
  int64_t top = 0;
  for (auto [reserve, collect] : chains) {
    if (collect.isFromIssuer())
      continue;
    llvm::erase_if(live, [&](const Live &other) { return other.until < numbers.at(reserve); });
    const int64_t columns = TensorMatrix::ofAccumulator(reserve.getType()).columns();
    int64_t start = 0;
    auto *next = live.begin();
    for (; next != live.end() && start + columns > next->start; ++next)
      start = next->end;
    live.insert(next, {start, start + columns, numbers.at(collect)});
    reserve.setColumn(start);
    top = std::max(top, start + columns);
  }
  return top;
}

/// Counts the products that the consumers start between the end of each of their chains and its collect.
void countPending(ArrayRef<ResidentChain> chains, const DenseSet<Operation *> &ownDots) {
  for (auto [reserve, collect] : chains)
    if (!collect.isFromIssuer())
      collect.setPending(std::count_if(std::next(collect.getSource().getDefiningOp()->getIterator()),
                                       collect->getIterator(),
                                       [&](Operation &op) { return ownDots.contains(&op); }));
}

/// Gives the operands a second buffer and the ring more slots, where there is room. False if there is none
/// for one.
bool fit(TensorMemoryMap &map, KernelOp kernel) {
  const auto teams = static_cast<int64_t>(kernel.getTeams());
  const auto limit = static_cast<int64_t>(std::bit_floor(kTensorColumns / kernel.getBlocksPerSm()));
  auto used = [&] { return map.ringColumns() + (teams * map.teamColumns()); };
  map.operandBuffers = 1;
  map.slots = map.slotColumns > 0 ? 1 : 0;
  if (used() > limit)
    return false;
  if (used() + (teams * map.operandColumns) <= limit)
    map.operandBuffers = 2;
  while (map.slots > 0 && map.slots < TensorControl::kMostSlots && used() + map.slotColumns <= limit &&
         (map.slots < 2 || map.ringColumns() + map.slotColumns <= kAmpleRingColumns))
    ++map.slots;
  map.columns = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(used(), kFewestColumns)));
  return true;
}

/// False if the kernel needs more columns than it has, and is then left in disorder.
bool moveToTensorMemory(KernelOp kernel, bool withIssuer) {
  eraseUnusedOps(kernel);
  const SmallVector<Chain> found = findChains(kernel);
  const SmallVector<ResidentChain> chains = llvm::map_to_vector(found, makeResident);
  if (withIssuer)
    handToIssuer(kernel, chains);
  kernel.walk(sinkCollects);

  TensorMemoryMap map{.accumulatorColumns = placeOwnAccumulators(kernel, chains)};
  DenseSet<Operation *> ownDots;
  for (auto [chain, resident] : llvm::zip(found, chains))
    if (CollectOp(resident.collect).isFromIssuer())
      map.slotColumns = std::max(map.slotColumns, TensorMatrix::ofAccumulator(chain.type()).columns());
    else
      ownDots.insert_range(chain.dots);
  for (Operation *dot : ownDots)
    map.operandColumns = std::max(map.operandColumns, TensorOperands(cast<DotOp>(dot)).columns());
  countPending(chains, ownDots);
  if (!fit(map, kernel))
    return false;
  map.attachTo(kernel);
  return true;
}

struct PlaceAccumulators final : impl::PlaceAccumulatorsBase<PlaceAccumulators> {
  LogicalResult runOnKernel(KernelOp kernel) override;
};

LogicalResult PlaceAccumulators::runOnKernel(KernelOp kernel) {
  const Target &target = targetOf(kernel);
  SmallVector<DotOp> dots;
  kernel.walk([&](DotOp dot) { dots.push_back(dot); });
  const auto *scaled = llvm::find_if(dots, [](DotOp dot) { return dot.isScaled(); });
  if (scaled != dots.end() && !target.blockScales)
    return (*scaled)->emitOpError() << "has scales, which " << StringRef(target.name) << " cannot apply";
  // `assign-layouts` says what is wrong with a product that has no layout.
  if (!target.tcgen05 || dots.empty() ||
      llvm::any_of(dots, [](DotOp dot) { return !productLayout(dot, dot.getType()); }))
    return success();

  const bool lacksInstruction = llvm::any_of(dots, [&](DotOp dot) {
    // A card's check of this code path has no transposed operand, so none may run on it.
    return dot.getTransposedLhs() || dot.getTransposedRhs() ||
           (!target.tcgen05Integers && elementOf(dot).isInteger());
  });
  for (const bool withIssuer : {true, false})
    if (OwningOpRef<KernelOp> trial = kernel.clone();
        !lacksInstruction && moveToTensorMemory(*trial, withIssuer)) {
      kernel.getRegion().takeBody(trial->getRegion());
      kernel->setDiscardableAttrs((*trial)->getDiscardableAttrDictionary());
      return success();
    }
  if (scaled != dots.end())
    return (*scaled)->emitOpError(
        "has scales, so all of the kernel's products must fit in tensor memory; use smaller "
        "tiles, or fewer teams or blocks per SM");
  return success();
}

} // namespace
} // namespace moejit::compiler
