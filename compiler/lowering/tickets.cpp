// Persistent loops whose items are taken by ticket.
//
// All roles of a program must see the same items. So one thread takes the tickets, and passes them on through
// a queue in each block's shared memory, whose slots have a "full" and an "empty" barrier as a ring's do.
// That thread is a producer's if there is one, since producers are the first to need the next item. It takes
// a ticket only then, so that a slow program leaves as much as it can to the others.

#include "compiler/analysis.h"
#include "compiler/lowering/lowering.h"
#include "compiler/ordering/attributes.h"
#include "compiler/tensor_memory.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

SmallVector<RoleOp> rolesWithTickets(KernelOp kernel) {
  return llvm::filter_to_vector(kernel.getOps<RoleOp>(), holds<TicketsOp>);
}

Offset queueOf(const KernelState &state) {
  return state.address(state.kernel, kBarriersAttr) + controlBytes(state.kernel);
}

} // namespace

void initTicketQueue(Instructions &emit, KernelState &state) {
  int64_t warps = 0;
  for (RoleOp role : rolesWithTickets(state.kernel))
    warps +=
        static_cast<int64_t>(role.getThreads() * (role.isConsumer() ? state.kernel.getTeams() : 1)) / kWarp;
  for (int64_t i = 0; warps > 0 && i < TicketQueue::kSlots; ++i) {
    const Offset slot = queueOf(state) + (i * TicketQueue::kSlotBytes);
    emit.initBarrier(slot + TicketQueue::kFull, 1);
    emit.initBarrier(slot + TicketQueue::kEmpty, warps * state.signature.cluster);
  }
}

void RoleLowering::takeTicket(TicketsOp tickets, Value count, Offset slot, Value phase) {
  const int64_t blocks = state.signature.cluster;
  if (state.signature.startsEarly)
    emit.awaitPreviousLaunch();
  // Each item is followed by one ticket, so there are `count` of them.
  const Value last = emit.add(count, -1);
  Value ticket;
  visitGlobal(tickets.getCounter(), {}, nullptr, [&](int64_t, int64_t, Value pointer, Value valid) {
    ticket = emit.countUpTo(pointer, last, valid);
  });
  // Whatever the counter holds, the result is an item or `count`.
  const Value first = emit.add(arith::MinUIOp::create(emit, ticket, last), emit.programCount(blocks > 1));
  const Value item = arith::MinUIOp::create(emit, first, count);

  emit.wait(slot + TicketQueue::kEmpty, emit.bitXor(phase, emit.i32(1)), state.watchdog);
  if (blocks == 1) {
    emit.storeShared(slot + TicketQueue::kItem, item);
    emit.arrive(slot + TicketQueue::kFull, nullptr);
    return;
  }
  for (int64_t rank = 0; rank < blocks; ++rank) {
    emit.signalPeer(slot + TicketQueue::kFull, emit.i32(rank), nullptr, sizeof(int32_t));
    emit.storeAtPeer(slot + TicketQueue::kItem, item, slot + TicketQueue::kFull, emit.i32(rank));
  }
}

/// The item after the program's `round`th.
Value RoleLowering::nextItem(TicketsOp tickets, Value count, Value round) {
  const bool clustered = state.signature.cluster > 1;
  const Offset queue = queueOf(state);
  const Offset slot{
      emit.add(queue.base, emit.mul(emit.rem(round, TicketQueue::kSlots), TicketQueue::kSlotBytes)),
      queue.constant};
  const Value phase = emit.rem(emit.div(round, TicketQueue::kSlots), 2);
  const SmallVector<RoleOp> roles = rolesWithTickets(state.kernel);
  if (role == roles[roles.size() > 1 ? 1 : 0]) {
    const Value place = emit.add(emit.add(thread, team), clustered ? emit.clusterRank() : emit.i32(0));
    emit.when(emit.equals(place, 0), [&] { takeTicket(tickets, count, slot, phase); });
    emit.syncWarp();
  }

  emit.wait(slot + TicketQueue::kFull, phase, state.watchdog, /*acrossCluster=*/clustered);
  // The shuffle waits for the load, so the slot is not freed before that has ended.
  const Value item = emit.uniform(emit.loadShared(slot + TicketQueue::kItem, emit.getI32Type(), 1)[0]);
  emit.syncWarp();
  const Value firstLane = emit.equals(emit.rem(thread, kWarp), 0);
  if (clustered)
    emit.signalPeer(slot + TicketQueue::kEmpty, emit.i32(0), firstLane);
  else
    emit.arrive(slot + TicketQueue::kEmpty, firstLane);
  return item;
}

/// Every team follows all items. Where they are dealt out, it runs those of every `teams`th round.
LogicalResult RoleLowering::lowerTicketLoop(scf::ForOp loop, TicketsOp tickets) {
  constexpr size_t kItem = 0, kRound = 1, kCarried = 2;
  const Value count = scalar(loop.getUpperBound());
  Registers initial{scalar(loop.getLowerBound()), emit.i32(0)};
  initial.append(gather(loop.getInitArgs()));
  auto lowered = scf::WhileOp::create(emit, ValueRange(initial).getTypes(), initial, nullptr, nullptr);

  const OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToStart(lowered.getBeforeBody());
  const ValueRange tested = lowered.getBeforeArguments(), current = lowered.getAfterArguments();
  scf::ConditionOp::create(emit, arith::CmpIOp::create(emit, arith::CmpIPredicate::slt, tested[kItem], count),
                           tested);

  emit.setInsertionPointToStart(lowered.getAfterBody());
  const auto teams = static_cast<int64_t>(loop->hasAttr(kDealtOutAttr) ? state.kernel.getTeams() : 1);
  const ValueRange carried = current.drop_front(kCarried);
  const Value isOwn = arith::CmpIOp::create(emit, arith::CmpIPredicate::eq, emit.rem(current[kRound], teams),
                                            emit.rem(team, teams));
  auto own = scf::IfOp::create(emit, carried.getTypes(), isOwn, /*addThenBlock=*/true, /*addElseBlock=*/true);
  Registers next{nextItem(tickets, count, current[kRound]), emit.add(current[kRound], 1)};
  llvm::append_range(next, own.getResults());
  scf::YieldOp::create(emit, next);

  emit.setInsertionPointToStart(own.elseBlock());
  scf::YieldOp::create(emit, carried);
  emit.setInsertionPointToStart(own.thenBlock());
  registers[loop.getInductionVar()] = {current[kItem]};
  scatter(loop.getRegionIterArgs(), carried);
  scatter(loop.getResults(), lowered.getResults().drop_front(kCarried));
  return lowerBlock(*loop.getBody());
}

} // namespace moejit::compiler
