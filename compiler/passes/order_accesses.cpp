// Which thread touches an element differs from one access to the next. So two accesses that conflict keep the
// program's order only if a barrier stands between them, on every path from the first to the second.

#include "compiler/lowering/team_barriers.h"
#include "compiler/ordering/attributes.h"
#include "compiler/ordering/conflicts.h"
#include "compiler/passes/passes.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_ORDERACCESSES
#include "compiler/passes.h.inc"

namespace {

void mark(Operation *op, StringRef attribute) { op->setAttr(attribute, UnitAttr::get(op->getContext())); }

/// The accesses of a piece of code that no barrier parts from the code around it.
struct Exposed {
  Accesses atStart, atEnd;
  bool isOpen = true; ///< Whether some path leads through it without a barrier.
};

Exposed orderWithinTeam(Conflicts &conflicts, Block &block);

Exposed orderWithinTeam(Conflicts &conflicts, Operation *op) {
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    Exposed body = orderWithinTeam(conflicts, *loop.getBody());
    if (conflicts.acrossIterations(body.atEnd, body.atStart, loop)) {
      mark(&loop.getBody()->front(), kAfterTeamAttr);
      body.atStart.clear();
    }
    body.isOpen = true; // The body need not run.
    return body;
  }
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    Exposed either = orderWithinTeam(conflicts, *branch.thenBlock());
    const Exposed other = branch.elseBlock() ? orderWithinTeam(conflicts, *branch.elseBlock()) : Exposed();
    either.atStart.append(other.atStart);
    either.atEnd.append(other.atEnd);
    either.isOpen |= other.isOpen;
    return either;
  }
  if (hasTeamBarrier(op))
    return {{}, {}, false};
  const Accesses own = conflicts.accessesIn(op);
  return {own, own};
}

Exposed orderWithinTeam(Conflicts &conflicts, Block &block) {
  Exposed done;
  auto passBarrier = [&] {
    done.atEnd.clear();
    done.isOpen = false;
  };
  for (Operation &op : block) {
    const Exposed next = orderWithinTeam(conflicts, &op);
    if (op.hasAttr(kAfterAllTeamsAttr))
      passBarrier();
    if (conflicts.inOneIteration(done.atEnd, next.atStart)) {
      mark(&op, kAfterTeamAttr);
      passBarrier();
    }
    if (done.isOpen)
      done.atStart.append(next.atStart);
    if (!next.isOpen)
      passBarrier();
    done.atEnd.append(next.atEnd);
  }
  return done;
}

/// Teams take their turns in the order of the items. So an item's turn, which covers its fetches, is made to
/// cover all that may conflict with another item too. Gives whether the loop has turns.
bool orderItems(Conflicts &conflicts, scf::ForOp loop) {
  const Accesses all = conflicts.accessesIn(loop);
  auto isTurn = llvm::IsaPred<TakeTurnOp, PassTurnOp>;
  const auto inTurn = llvm::filter_to_vector(llvm::make_pointer_range(*loop.getBody()), [&](Operation *op) {
    return isTurn(op) || conflicts.acrossIterations(conflicts.accessesIn(op), all, loop);
  });
  if (inTurn.empty())
    return false;
  ImplicitLocOpBuilder builder(loop.getLoc(), inTurn.front());
  TakeTurnOp::create(builder);
  builder.setInsertionPointAfter(inTurn.back());
  PassTurnOp::create(builder);
  for (Operation *op : llvm::make_filter_range(inTurn, isTurn))
    op->erase();
  return true;
}

/// The teams that have no item in a loop's last round pass the turn on, back to the first team.
void finishRound(scf::ForOp loop) {
  ImplicitLocOpBuilder builder(loop.getLoc(), loop.getContext());
  builder.setInsertionPointAfter(loop);
  const Value minusOne = arith::ConstantIntOp::create(builder, -1, 32);
  const Value count =
      arith::MaxSIOp::create(builder, loop.getUpperBound(), arith::ConstantIntOp::create(builder, 0, 32));
  const Value lastItem = arith::AddIOp::create(builder, count, minusOne);
  auto lastRound = [&](Value firstItem) -> Value {
    return arith::FloorDivSIOp::create(builder, arith::SubIOp::create(builder, lastItem, firstItem),
                                       loop.getStep());
  };
  const Value own = lastRound(loop.getLowerBound()), firstTeams = lastRound(ProgramIdOp::create(builder));
  auto branch = scf::IfOp::create(
      builder, arith::CmpIOp::create(builder, arith::CmpIPredicate::slt, own, firstTeams), false);
  builder.setInsertionPointToStart(branch.thenBlock());
  TakeTurnOp::create(builder);
  PassTurnOp::create(builder);
}

/// Outside their persistent loops, all teams run the same code. So they can meet there.
LogicalResult orderTeams(Conflicts &conflicts, Block &body) {
  Accesses earlier;
  SmallVector<scf::ForOp> withTurns;
  for (Operation &op : body) {
    const Accesses own = conflicts.accessesIn(&op);
    if (conflicts.inOneIteration(earlier, own)) {
      mark(&op, kAfterAllTeamsAttr);
      earlier.clear();
    }
    earlier.append(own);
    // Only a loop that writes or fetches has had its items dealt out.
    const bool writes = llvm::any_of(own, [](Access access) { return access.writes(); });
    if (auto loop = dyn_cast<scf::ForOp>(op);
        loop && (writes || !loop.getOps<TakeTurnOp>().empty()) && orderItems(conflicts, loop))
      withTurns.push_back(loop);
  }
  for (size_t i = 0; i + 1 < withTurns.size(); ++i) {
    if (withTurns[i].getStep().getDefiningOp<TicketsOp>())
      return withTurns[i].emitError("with several teams, a loop with tickets must be the last in which the "
                                    "teams take turns");
    finishRound(withTurns[i]);
  }
  return success();
}

/// Barriers do not order what a bulk store copies in the background. So it blocks if anything may conflict.
void orderBulkStores(Conflicts &conflicts, RoleOp consumer) {
  const Accesses all = conflicts.accessesIn(consumer);
  for (const Access access : all) {
    if (auto store = dyn_cast<StoreOp>(access.op); !store || !store.getBulk())
      continue;
    const Accesses others = llvm::filter_to_vector(all, [&](Access other) { return other.op != access.op; });
    bool conflicting = conflicts.inOneIteration(access, others);
    for (auto loop = access.op->getParentOfType<scf::ForOp>(); loop;
         loop = loop->getParentOfType<scf::ForOp>())
      conflicting = conflicting || conflicts.acrossIterations(access, conflicts.accessesIn(loop), loop);
    if (conflicting)
      mark(access.op, kBlockingAttr);
  }
}

struct OrderAccesses final : impl::OrderAccessesBase<OrderAccesses> {
  LogicalResult runOnKernel(KernelOp kernel) override;
};

LogicalResult OrderAccesses::runOnKernel(KernelOp kernel) {
  Conflicts conflicts(kernel);
  // Producers write nothing, and read nothing that could conflict.
  for (RoleOp role : kernel.getOps<RoleOp>())
    if (role.isConsumer()) {
      if (kernel.getTeams() > 1 && failed(orderTeams(conflicts, *role.getBody())))
        return failure();
      orderWithinTeam(conflicts, *role.getBody());
      orderBulkStores(conflicts, role);
    }
  return success();
}

} // namespace
} // namespace moejit::compiler
