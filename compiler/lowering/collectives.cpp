// Ops in which threads or blocks exchange values.

#include "compiler/lowering/copy/strategy.h"
#include "compiler/lowering/lowering.h"
#include "compiler/lowering/team_barriers.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

Value RoleLowering::combine(Combiner combiner, Value a, Value b) {
  const bool floats = a.getType().isFloat();
  if (combiner == Combiner::Add)
    return floats ? arith::AddFOp::create(emit, a, b) : emit.add(a, b);
  if (combiner == Combiner::Max)
    return floats ? Value(arith::MaxNumFOp::create(emit, a, b)) : arith::MaxSIOp::create(emit, a, b);
  return floats ? Value(arith::MinNumFOp::create(emit, a, b)) : arith::MinSIOp::create(emit, a, b);
}

void RoleLowering::lower(ReduceOp op) {
  const Layout from = layoutOf(op.getSource()), to = layoutOf(op);
  Registers partial(to.registerCount());
  for (auto [position, element] : llvm::zip(from.registerPositions(), registers.at(op.getSource()))) {
    Shape rest = position;
    rest.erase(rest.begin() + op.getAxis());
    Value &total = partial[to.registerAt(rest)];
    total = total ? combine(op.getCombiner(), total, element) : element;
  }
  const int64_t bits = from.threadBits(op.getAxis());
  if (elementOf(op).isInteger(32) && bits % kWarp == kWarp - 1) {
    for (Value &total : partial)
      total = emit.reduceInWarp(op.getCombiner(), total);
  } else {
    for (int64_t lanes = 1; lanes < kWarp; lanes *= 2)
      if ((bits & lanes) != 0)
        for (Value &total : partial)
          total = combine(op.getCombiner(), total, emit.shuffleXor(total, lanes));
  }
  if (hasTeamBarrier(op))
    reduceAcrossWarps(op, partial);
  registers[op] = std::move(partial);
}

void RoleLowering::reduceAcrossWarps(ReduceOp op, Registers &partial) {
  // The buffer is the result with one more axis at the end: the warps that take part.
  const Layout from = layoutOf(op.getSource()), to = layoutOf(op);
  SmallVector<Layout::Axis> axes(to.axes());
  Layout::Axis &acrossWarps = axes.emplace_back();
  for (int64_t bit = kWarp; bit < threads; bit *= 2)
    if ((from.threadBits(op.getAxis()) & bit) != 0)
      acrossWarps.push_back({2, bit});
  const Layout written(axes);
  const Shape shape = written.shape();
  const unsigned last = shape.size() - 1;

  Offset row = buffer(op);
  Shape steps(last);
  for (int64_t axis = static_cast<int64_t>(last) - 1, step = 4 * shape[last]; axis >= 0;
       step *= shape[axis--]) {
    steps[axis] = step;
    row.base = emit.add(row.base, emit.mul(threadPosition(written, axis), step));
  }
  const auto offsets = llvm::map_to_vector(to.registerPositions(), [&](const Shape &position) {
    return std::inner_product(position.begin(), position.end(), steps.begin(), int64_t{0});
  });

  syncRole();
  emit.when(isFirstCopy(written), [&] {
    const Offset own{emit.add(row.base, emit.mul(threadPosition(written, last), 4)), row.constant};
    for (auto [offset, total] : llvm::zip(offsets, partial))
      emit.storeShared(own + offset, total);
  });
  syncRole();
  const int64_t run = std::min<int64_t>(shape[last], 4);
  for (auto [offset, total] : llvm::zip(offsets, partial)) {
    const Type type = std::exchange(total, nullptr).getType();
    for (int64_t i = 0; i < shape[last]; i += run)
      for (const Value part : emit.loadShared(row + offset + (4 * i), type, run))
        total = total ? combine(op.getCombiner(), total, part) : part;
  }
}

void RoleLowering::lower(ClusterSumOp op) {
  const Registers own = registers.at(op.getSource());
  const int64_t blocks = state.signature.cluster, registerBytes = 4 * threads;
  const int64_t tileBytes = registerBytes * std::ssize(own);
  if (!hasTeamBarrier(op)) {
    registers[op] = own;
    return;
  }
  const Offset control = state.address(state.kernel, kBarriersAttr);
  const Offset ready = control + Control::kClusterReady, done = control + Control::kClusterDone;
  const Value phase = emit.get(clusterPhase);
  emit.set(clusterPhase, emit.bitXor(phase, emit.i32(1)));

  // No block writes into a peer before that peer is through with what its buffer held.
  syncRole();
  emit.when(emit.equals(thread, 0), [&] { emit.arriveExpecting(done, blocks * tileBytes); });
  emit.when(emit.below(thread, emit.i32(blocks)), [&] { emit.arriveAtPeer(ready, thread); });
  emit.wait(ready, phase, state.watchdog, /*acrossCluster=*/true);

  const Offset column{emit.add(emit.flatten(buffer(op)), emit.mul(thread, 4))};
  const Offset sent{emit.add(column.base, emit.mul(emit.clusterRank(), tileBytes))};
  for (int64_t rank = 0; rank < blocks; ++rank)
    for (int64_t i = 0; i < std::ssize(own); ++i)
      emit.storeAtPeer(sent + (i * registerBytes), own[i], done, emit.i32(rank));
  emit.wait(done, phase, state.watchdog, /*acrossCluster=*/true);

  Registers totals(own.size());
  for (int64_t i = 0; i < std::ssize(own); ++i)
    for (int64_t rank = 0; rank < blocks; ++rank) {
      const Value part =
          emit.loadShared(column + (rank * tileBytes) + (i * registerBytes), emit.getF32Type(), 1)[0];
      totals[i] = rank == 0 ? part : combine(Combiner::Add, totals[i], part);
    }
  registers[op] = std::move(totals);
}

void RoleLowering::lower(AtomicOp op) {
  for (const StoreStrategy *way : storeStrategies(emit.target))
    way->complete(*this);
  // The barriers extend one thread's release and acquire to the whole role.
  syncRole();
  emit.when(emit.equals(thread, 0), [&] {
    visitGlobal(op.getWindow(), {}, nullptr, [&](int64_t, int64_t, Value pointer, Value valid) {
      emit.storeShared(buffer(op), emit.atomic(op.getCombiner(), pointer, scalar(op.getValue()), valid));
    });
  });
  syncRole();
  registers[op] = emit.loadShared(buffer(op), emit.getI32Type(), 1);
}

} // namespace moejit::compiler
