#include "compiler/lowering/copy/boxes.h"
#include "compiler/lowering/lowering.h"
#include "compiler/lowering/mma/operands.h"
#include "compiler/lowering/mma/strategy.h"
#include "compiler/lowering/team_barriers.h"
#include "compiler/ordering/attributes.h"
#include "compiler/tensor_memory.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

// Barrier 0 is the block's. Each team has one, and each producer the one of its first warp.
constexpr int64_t kFirstTeamBarrier = 1, kFirstProducerBarrier = 4, kAllTeamsBarrier = 8;

Value positionOf(Emitter &emit, Value thread, const Layout::Axis &axis) {
  Value position = emit.i32(0);
  int64_t step = 1;
  for (const Digit digit : axis) {
    if (!digit.inRegisters())
      position =
          emit.add(position, emit.mul(emit.rem(emit.div(thread, digit.threadStride), digit.size), step));
    step *= digit.size;
  }
  return position;
}

} // namespace

RoleLowering::RoleLowering(Instructions &emit, KernelState &state, RoleOp role, Value threadInBlock,
                           Value warp)
    : emit(emit), state(state), threads(role.getThreadsAttr().getInt()), role(role) {
  const int64_t first = role.getFirstAttr().getInt();
  thread = emit.rem(emit.add(threadInBlock, -first), threads);
  this->warp = emit.rem(emit.add(warp, -first / kWarp), threads / kWarp);
  team = role.isConsumer() && state.kernel.getTeams() > 1 ? emit.div(warp, threads / kWarp) : emit.i32(0);
  for (auto [argument, value] : state.scalars)
    registers[argument] = {value};

  // LLVM promotes only the variables of the entry block.
  const OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointAfterValue(state.sharedBase);
  turnPhase = emit.variable(0);
  clusterPhase = emit.variable(0);
  handedOver = emit.variable(0);
  storeCount = emit.variable(0);
  for (RingOp ring : state.kernel.getOps<RingOp>())
    cursors[ring] = {emit.variable(0), emit.variable(0)};
  if (TensorMemoryMap::of(role)) {
    ownProducts = emit.variable(0);
    cursors[Value()] = {emit.variable(0), emit.variable(0)};
  }
}

LogicalResult RoleLowering::run() {
  beginLaunch();
  if (failed(lowerBlock(*role.getBody())))
    return failure();
  endLaunch();
  awaitLastCommits();
  for (const CopyStrategy *way : fetchStrategies(emit.target))
    way->finishRole(*this);
  for (const CopyStrategy *way : storeStrategies(emit.target))
    way->finishRole(*this);
  return success();
}

LogicalResult RoleLowering::lowerBlock(Block &block) {
  for (Operation &op : block) {
    emit.setLoc(op.getLoc());
    if (op.hasAttr(kAfterAllTeamsAttr))
      emit.sync(emit.i32(kAllTeamsBarrier), threads * static_cast<int64_t>(state.kernel.getTeams()));
    if (op.hasAttr(kAfterTeamAttr))
      syncRole();
    const int64_t barriersBefore = barriers;
    if (failed(lowerOp(&op)))
      return failure();
    if (barriers == barriersBefore && hasTeamBarrier(&op))
      return op.emitOpError(
          "lacks the barrier that order-accesses counted on; this is a bug in the compiler");
  }
  return success();
}

LogicalResult RoleLowering::lowerOp(Operation *op) {
  LogicalResult result = success();
  const bool clustered = state.signature.cluster > 1;
  auto define = [&](Value value) { registers[op->getResult(0)] = {value}; };
  llvm::TypeSwitch<Operation *>(op)
      .Case<IotaOp, SplitBitsOp, ReduceOp, CumSumOp, ClusterSumOp, AtomicOp, AssertOp, LoadOp, DrainOp,
            StageOp, ReadOp, ViewOp, FillOp, AcquireOp, ReleaseOp, TakeTurnOp, PassTurnOp, AwaitOp, ReserveOp,
            CommitOp, CollectOp>([&](auto known) { lower(known); })
      .Case<BroadcastOp, TransposeOp, SliceOp, ConcatOp, ByteCastOp>([&](auto) { lowerRearrangement(op); })
      .Case([&](ReshapeOp reshape) {
        inShared(reshape) ? lowerSharedReshape(reshape) : lowerRearrangement(op);
      })
      .Case([&](DotOp dot) { result = lowerDot(dot); })
      .Case([&](PrintOp print) { result = lowerPrint(print); })
      .Case([&](StoreOp store) { storeStrategyOf(store).store(*this, store); })
      .Case(
          [&](PrefetchOp prefetch) { prefetchBoxes(*this, prefetch.getWindow().getDefiningOp<WindowOp>()); })
      .Case([&](scf::ForOp loop) { result = lowerLoop(loop); })
      .Case([&](scf::IfOp branch) { result = lowerBranch(branch); })
      .Case([&](scf::YieldOp yield) { scf::YieldOp::create(emit, gather(yield.getOperands())); })
      .Case<WindowOp, TicketsOp>([](auto) {}) // Their users read their operands.
      .Case([&](DimOp dim) { define(state.globals[argumentOf(dim.getSource())].extents[dim.getAxis()]); })
      .Case([&](ProgramIdOp) { define(emit.programId(clustered)); })
      .Case([&](ProgramCountOp) { define(emit.programCount(clustered)); })
      .Case([&](ClusterRankOp) { define(clustered ? emit.clusterRank() : emit.i32(0)); })
      .Case([&](NoSlotOp) { define(emit.i32(0)); })
      .Case([&](TeamOp) { define(team); })
      .Default([&](Operation *) { result = lowerElementwise(op); });
  return result;
}

LogicalResult RoleLowering::lowerDot(DotOp op) {
  if (failed(checkOperands(*this, op)))
    return failure();
  Registers sums = mmaStrategyOf(op).multiply(*this, op);
  registers[op] = std::move(sums);
  return success();
}

void RoleLowering::lower(DrainOp op) {
  Registers sums = mmaStrategyOf(op).drain(*this, op);
  registers[op] = std::move(sums);
}

Registers RoleLowering::gather(ValueRange sources) {
  Registers flat;
  for (const Value source : sources)
    flat.append(registers.at(source));
  return flat;
}

void RoleLowering::scatter(ValueRange targets, ValueRange flat) {
  for (const Value target : targets) {
    const int64_t count = layoutOf(target).registerCount();
    registers[target] = Registers(flat.take_front(count));
    flat = flat.drop_front(count);
  }
}

LogicalResult RoleLowering::lowerBodies(Operation *from, Operation *to) {
  const OpBuilder::InsertionGuard guard(emit);
  for (auto [source, target] : llvm::zip(from->getRegions(), to->getRegions())) {
    if (source.empty())
      continue;
    emit.setInsertionPointToStart(&target.front());
    if (failed(lowerBlock(source.front())))
      return failure();
  }
  scatter(from->getResults(), to->getResults());
  return success();
}

LogicalResult RoleLowering::lowerLoop(scf::ForOp loop) {
  if (auto tickets = loop.getStep().getDefiningOp<TicketsOp>())
    return lowerTicketLoop(loop, tickets);
  if (loop->hasAttr(kWhileAttr))
    return lowerWhile(loop);
  auto lowered = scf::ForOp::create(emit, scalar(loop.getLowerBound()), scalar(loop.getUpperBound()),
                                    scalar(loop.getStep()), gather(loop.getInitArgs()), [](auto &&...) {});
  scatter(loop.getBody()->getArguments(), lowered.getBody()->getArguments());
  return lowerBodies(loop, lowered);
}

LogicalResult RoleLowering::lowerWhile(scf::ForOp loop) {
  const Registers initial = gather(loop.getInitArgs());
  auto test = [](OpBuilder &builder, Location location, ValueRange carried) {
    scf::ConditionOp::create(builder, location, carried.front(), carried);
  };
  auto lowered = scf::WhileOp::create(emit, ValueRange(initial).getTypes(), initial, test, nullptr);
  scatter(loop.getResults(), lowered.getResults());
  scatter(loop.getRegionIterArgs(), lowered.getAfterArguments());
  const OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToStart(lowered.getAfterBody());
  return lowerBlock(*loop.getBody());
}

LogicalResult RoleLowering::lowerBranch(scf::IfOp branch) {
  SmallVector<Type> types;
  for (const Value result : branch.getResults())
    types.append(layoutOf(result).registerCount(), emit.registerType(result.getType()));
  return lowerBodies(branch,
                     scf::IfOp::create(emit, types, scalar(branch.getCondition()), /*addThenBlock=*/true,
                                       /*addElseBlock=*/!branch.getElseRegion().empty()));
}

Value RoleLowering::threadPosition(const Layout &layout, unsigned axis) {
  return positionOf(emit, thread, layout.axes()[axis]);
}

Value RoleLowering::warpPosition(const Layout &layout, unsigned axis) {
  return positionOf(emit, emit.mul(warp, kWarp), layout.axes()[axis]);
}

Value RoleLowering::isFirstCopy(const Layout &layout) {
  const int64_t unused = (threads - 1) & ~layout.threadBits();
  return unused == 0 ? Value() : emit.equals(emit.bitAnd(thread, unused), 0);
}

void RoleLowering::syncRole() {
  const int64_t producer = kFirstProducerBarrier + (role.getFirstAttr().getInt() % kWarpgroup / kWarp);
  emit.sync(role.isConsumer() ? emit.add(team, kFirstTeamBarrier) : emit.i32(producer), threads);
  ++barriers;
}

} // namespace moejit::compiler
