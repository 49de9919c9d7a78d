// A producer and its consumers are two slices of one program. Both keep the control flow around the fetches,
// so they meet the slots in the same order, and the ring stays full from one loop into the next.

#include "compiler/analysis.h"
#include "compiler/lowering/copy/strategy.h"
#include "compiler/lowering/mma/strategy.h"
#include "compiler/ordering/attributes.h"
#include "compiler/passes/passes.h"
#include "dialect/dependence.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_SPECIALIZEROLES
#include "compiler/passes.h.inc"

namespace {

constexpr int64_t kMaxThreads = 1024, kMaxRings = 4;

/// What fills the rings that share a producer.
struct Producer {
  void add(FetchOp fetch) {
    needed.requireForProducer(fetch);
    for (const Value window : fetch.getWindows())
      gathers |= fetchStrategyOf(window)->isByThreads();
  }

  Dependence needed;
  bool gathers = false;
};

/// Copies the ops of a dependence into a role.
class Slicer {
public:
  Slicer(const Dependence &needed, RoleOp role) : needed(needed), role(role), builder(role.getRegion()) {}

  void copy(Block &block) {
    for (Operation &op : block) {
      if (!needed.contains(&op) || isa<RingOp>(op))
        continue;
      if (auto loop = dyn_cast<scf::ForOp>(op))
        copyLoop(loop);
      else if (auto branch = dyn_cast<scf::IfOp>(op))
        copyBranch(branch);
      else if (auto fetch = dyn_cast<FetchOp>(op))
        copyFetch(fetch);
      else if (auto collect = dyn_cast<CollectOp>(op); collect && collect.isFromIssuer())
        mapping.map(collect.getResult(), CollectOp::create(builder, op.getLoc(), collect.getType(), Value()));
      else
        builder.clone(op, mapping);
    }
  }

private:
  /// Those of `values` whose counterpart among the results of `op` is needed.
  SmallVector<Value> kept(Operation *op, ValueRange values) const {
    SmallVector<Value> result;
    for (auto [value, counterpart] : llvm::zip(values, op->getResults()))
      if (needed.contains(counterpart))
        result.push_back(value);
    return result;
  }

  SmallVector<Value> mapped(ValueRange values) const {
    return llvm::map_to_vector(values, [&](Value value) { return mapping.lookupOrDefault(value); });
  }

  void copyBodies(Operation *from, Operation *to) {
    for (auto [source, target] : llvm::zip(from->getRegions(), to->getRegions())) {
      if (source.empty())
        continue;
      builder.setInsertionPointToEnd(&target.front());
      copy(source.front());
      scf::YieldOp::create(builder, from->getLoc(), mapped(kept(from, source.front().back().getOperands())));
    }
    builder.setInsertionPointAfter(to);
    mapping.map(kept(from, from->getResults()), to->getResults());
  }

  void copyLoop(scf::ForOp loop) {
    const SmallVector<Value> bounds = mapped(loop->getOperands().take_front(3));
    auto clone = scf::ForOp::create(builder, loop.getLoc(), bounds[0], bounds[1], bounds[2],
                                    mapped(kept(loop, loop.getInitArgs())), [](auto &&...) {});
    clone->setDiscardableAttrs(loop->getDiscardableAttrDictionary());
    mapping.map(loop.getInductionVar(), clone.getInductionVar());
    mapping.map(kept(loop, loop.getRegionIterArgs()), clone.getRegionIterArgs());
    copyBodies(loop, clone);
  }

  void copyBranch(scf::IfOp branch) {
    const SmallVector<Value> results = kept(branch, branch.getResults());
    copyBodies(branch,
               scf::IfOp::create(builder, branch.getLoc(), ValueRange(results).getTypes(),
                                 mapping.lookupOrDefault(branch.getCondition()), /*addThenBlock=*/true,
                                 /*addElseBlock=*/!branch.getElseRegion().empty()));
  }

  void copyFetch(FetchOp fetch) {
    if (role.isProducer()) {
      FillOp::create(builder, fetch.getLoc(), fetch.getRing(), mapped(fetch.getWindows()));
      return;
    }
    auto isOwnProduct = [&](Operation *reader) { return isa<DotOp>(reader) && needed.contains(reader); };
    bool fence = false;
    for (auto [window, tile] : llvm::zip(fetch.getWindows(), fetch.getTiles()))
      fence |= fetchStrategyOf(window)->isByThreads() && anyReader(tile, isOwnProduct) &&
               mmaStrategyOf(fetch).readsThroughAsyncProxy();
    auto acquire = AcquireOp::create(builder, fetch.getLoc(), SlotType::get(fetch.getContext()),
                                     fetch.getResultTypes(), fetch.getRing(), fence);
    mapping.map(fetch.getTiles(), acquire.getTiles());
  }

  const Dependence &needed;
  RoleOp role;
  OpBuilder builder;
  IRMapping mapping;
};

/// A role that reads any slot of a ring counts all of them.
void requireWholeRings(KernelOp kernel, Dependence &needed) {
  for (RingOp ring : kernel.getOps<RingOp>())
    if (llvm::any_of(ring->getUsers(),
                     [&](Operation *user) { return isa<FetchOp>(user) && needed.contains(user); }))
      for (Operation *fetch : llvm::make_filter_range(ring->getUsers(), llvm::IsaPred<FetchOp>))
        needed.require(fetch);
}

/// Whether an op takes a slot of operands or of products.
bool takesSlot(Operation *op) {
  return holds<AcquireOp>(op) ||
         anyWithin<CollectOp>(op, [](CollectOp collect) { return collect.isFromIssuer(); });
}

/// Deals the items of each persistent loop out to the teams.
LogicalResult takeTurns(RoleOp consumer, int64_t teams) {
  bool fetched = false;
  for (Operation &op : *consumer.getBody()) {
    if (!takesSlot(&op) && !holds<StoreOp, AtomicOp, ClusterSumOp, PrintOp>(&op))
      continue;
    auto loop = dyn_cast<scf::ForOp>(op);
    if (!loop || !loop->hasAttr(kPersistentAttr) || loop.getNumResults() > 0 || holds<ClusterSumOp>(loop))
      return op.emitError(
          "with several teams, all work must stand in persistent loops that carry no value and "
          "hold no cluster_sum");
    ImplicitLocOpBuilder builder(loop.getLoc(), loop);
    if (loop.getStep().getDefiningOp<TicketsOp>()) {
      loop->setAttr(kDealtOutAttr, builder.getUnitAttr());
    } else {
      const Value skipped = arith::MulIOp::create(builder, TeamOp::create(builder), loop.getStep());
      loop.setLowerBound(arith::AddIOp::create(builder, loop.getLowerBound(), skipped));
      loop.setStep(
          arith::MulIOp::create(builder, loop.getStep(), arith::ConstantIntOp::create(builder, teams, 32)));
    }

    const auto acquiring = llvm::filter_to_vector(llvm::make_pointer_range(*loop.getBody()), takesSlot);
    if (acquiring.empty())
      continue;
    if (std::exchange(fetched, true))
      return loop.emitError("with several teams, all fetches must stand in one persistent loop");
    builder.setInsertionPoint(acquiring.front());
    TakeTurnOp::create(builder);
    builder.setInsertionPointAfter(acquiring.back());
    PassTurnOp::create(builder);
  }
  return success();
}

struct SpecializeRoles final : impl::SpecializeRolesBase<SpecializeRoles> {
  LogicalResult runOnKernel(KernelOp kernel) override;
};

LogicalResult SpecializeRoles::runOnKernel(KernelOp kernel) {
  Block &body = *kernel.getBody();
  const auto original = llvm::to_vector(llvm::make_pointer_range(body));
  auto addRole = [&](const Dependence &needed, int64_t threads, int64_t first, bool isIssuer = false) {
    auto builder = OpBuilder::atBlockEnd(&body);
    auto role = RoleOp::create(builder, kernel.getLoc(), threads, first, isIssuer);
    role.getRegion().emplaceBlock();
    Slicer(needed, role).copy(body);
    return role;
  };

  // The producers share one warpgroup. One thread drives TMA; gathers take what is left.
  llvm::MapVector<RingOp, Producer> producers;
  kernel.walk([&](FetchOp fetch) { producers[fetch.getRing().getDefiningOp<RingOp>().leader()].add(fetch); });
  const int64_t gathering = llvm::count_if(producers, [](const auto &entry) { return entry.second.gathers; });
  const auto rings = llvm::count_if(body.getOps<RingOp>(), [](RingOp ring) { return !ring->use_empty(); });
  if (rings > kMaxRings)
    return kernel.emitError() << "a kernel has at most " << kMaxRings << " rings, but this has " << rings;
  const auto consumers = static_cast<int64_t>(kernel.getWarpgroups()) * kWarpgroup;
  int64_t next = consumers * static_cast<int64_t>(kernel.getTeams());
  const int64_t threads = next + (producers.empty() ? 0 : kWarpgroup);
  const Target &target = targetOf(kernel);
  if (threads > kMaxThreads || threads * static_cast<int64_t>(kernel.getBlocksPerSm()) > target.threadsPerSm)
    return kernel.emitError() << "a block has at most " << kMaxThreads << " threads and an SM "
                              << target.threadsPerSm << ", but this asks for " << kernel.getBlocksPerSm()
                              << " blocks of " << threads;
  if (kernel.getCluster() > 1 && !target.clusters)
    return kernel.emitError() << StringRef(target.name) << " has no clusters, but this asks for "
                              << kernel.getCluster() << " blocks in each";

  Dependence issuing, effects;
  kernel.walk([&](CommitOp commit) { issuing.require(commit.getOperation()); });
  requireWholeRings(kernel, issuing);
  kernel.walk([&](Operation *op) {
    if (isa<StoreOp, AtomicOp, ClusterSumOp, FetchOp, CollectOp, PrefetchOp, AwaitOp, PrintOp, AssertOp>(
            op) &&
        !(isa<FetchOp>(op) && issuing.contains(op)))
      effects.require(op);
  });
  requireWholeRings(kernel, effects);
  const RoleOp consumer = addRole(effects, consumers, 0);

  const int64_t issuers = issuing.ops().empty() ? 0 : 1;
  const int64_t spareWarps = (kWarpgroup / kWarp) - (std::ssize(producers) - gathering) - issuers;
  for (const Producer &producer : llvm::make_second_range(producers)) {
    const uint64_t warps = producer.gathers ? spareWarps / gathering : 1;
    const int64_t size = kWarp * static_cast<int64_t>(std::bit_floor(warps));
    addRole(producer.needed, size, std::exchange(next, next + size));
  }
  if (issuers > 0)
    addRole(issuing, kWarp, next, /*isIssuer=*/true);

  // The roles now say who fills which ring, and a ring without fetches can go.
  for (RingOp ring : body.getOps<RingOp>())
    ring.getBesideMutable().clear();
  for (Operation *op : llvm::reverse(original))
    if (op->use_empty())
      op->erase();
  return kernel.getTeams() > 1 ? takeTurns(consumer, static_cast<int64_t>(kernel.getTeams())) : success();
}

} // namespace
} // namespace moejit::compiler
