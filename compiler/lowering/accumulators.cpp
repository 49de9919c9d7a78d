// Accumulators in tensor memory, and the barriers that say when their products have ended.
//
// The issuer's accumulators are the slots of a ring, with a "full" and an "empty" barrier as a ring of
// operands has. A team numbers the products that it starts itself, and commits each to one of two barriers in
// turn. So it waits for product n - 2 before it starts product n.

#include "compiler/lowering/accumulators.h"

#include "compiler/lowering/tensor_instructions.h"

#include <fmt/format.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kOwnBarriers = 2, kRowGroup = 16;

TensorMemoryMap mapOf(const KernelState &state) {
  return TensorMemoryMap::of(state.kernel).value_or(TensorMemoryMap());
}

Offset controlOf(const KernelState &state, int64_t offset) {
  return state.address(state.kernel, kBarriersAttr) + offset;
}

struct ProductSlot {
  ProductSlot(Instructions &emit, const KernelState &state, Value index)
      : start(emit.add(state.tensorBase, emit.mul(index, mapOf(state).slotColumns))),
        full{emit.add(state.sharedBase, emit.mul(index, kBarrierBytes)),
             controlOf(state, TensorControl::kProductRing).constant},
        empty(full + (mapOf(state).slots * kBarrierBytes)) {}

  Value start;
  Offset full, empty;
};

/// Calls `visit` for each 16 rows of a product that this warp holds, with their registers in the order of
/// `kSumFragment`.
void forEachFragment(RoleLowering &role, Value sums, Value start,
                     function_ref<void(Offset, ArrayRef<int64_t>)> visit) {
  const Layout layout = layoutOf(sums);
  const int64_t perRowGroup = layout.registerCount() / layout.without(1).registerCount() * 2;
  const Value ownColumns = role.emit.add(start, role.warpPosition(layout, 1));
  forEachRowGroup(role, sums.getType(), TensorMatrix::ofAccumulator(sums.getType()), ownColumns,
                  [&](int64_t row, Offset address) {
                    visit(address, llvm::map_to_vector(llvm::seq(perRowGroup), [&](int64_t i) {
                            return layout.registerAt({row + (i / 2 % 2 * 8), (i / 4 * 8) + (i % 2)});
                          }));
                  });
}

Registers loadSums(RoleLowering &role, Value sums, Value start) {
  Registers result(layoutOf(sums).registerCount());
  fenceAfterSync(role.emit);
  forEachFragment(role, sums, start, [&](Offset address, ArrayRef<int64_t> indices) {
    const Registers loaded =
        loadTensor(role.emit, kSumFragment, address, elementOf(sums), std::ssize(indices));
    for (auto [index, value] : llvm::zip(indices, loaded))
      result[index] = value;
  });
  awaitTensorLoads(role.emit);
  return result;
}

} // namespace

// An instruction of 128 rows has row r in lane r. One of 64 rows takes 16 lanes of each quarter, and the next
// 64 rows take the other 16.
void forEachRowGroup(RoleLowering &role, Type sums, TensorMatrix matrix, Value start,
                     function_ref<void(int64_t, Offset)> visit) {
  Instructions &emit = role.emit;
  const Layout rows = productLayout(role.state.kernel, sums).value_or(Layout()).without(1);
  const bool isTall = instructionRowsFor(role.state.kernel, sums) == kTensorLanes;
  for (const Shape &position : rows.registerPositions()) {
    if (position[0] % kRowGroup != 0)
      continue;
    const Value row = emit.add(role.warpPosition(rows, 0), position[0]),
                inBlock = emit.rem(row, kTensorLanes);
    const Value lane = isTall ? inBlock
                              : emit.add(emit.mul(emit.rem(inBlock, kTensorLanes / 2), 2),
                                         emit.mul(emit.div(inBlock, kTensorLanes / 2), kRowGroup));
    const Value column = emit.mul(emit.div(row, kTensorLanes), matrix.blockColumns());
    visit(position[0], {emit.add(start, emit.add(emit.mul(lane, kLaneStep), column))});
  }
}

void initProductBarriers(Instructions &emit, KernelState &state) {
  const std::optional<TensorMemoryMap> map = TensorMemoryMap::of(state.kernel);
  if (!map)
    return;
  const auto warps = static_cast<int64_t>(state.kernel.getWarpgroups()) * kWarpgroup / kWarp;
  for (int64_t i = 0; i < 2 * map->slots; ++i)
    emit.initBarrier(controlOf(state, TensorControl::kProductRing + (i * kBarrierBytes)),
                     i < map->slots ? 1 : warps);
  for (int64_t i = 0; i < kOwnBarriers * static_cast<int64_t>(state.kernel.getTeams()); ++i)
    emit.initBarrier(controlOf(state, TensorControl::kOwnProducts + (i * kBarrierBytes)), 1);
  emit.storeShared(controlOf(state, TensorControl::kProductPosition), {emit.i32(0), emit.i32(0)});
}

// A dependent launch starts only once every block has come further than this. So its blocks cannot take the
// columns first, and then wait for the block that needs them.
void allocateTensorMemory(Instructions &emit, KernelState &state, Value warp) {
  const std::optional<TensorMemoryMap> map = TensorMemoryMap::of(state.kernel);
  if (!map)
    return;
  emit.when(emit.equals(warp, 1), [&] {
    emit.ptx(fmt::format("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$0], {};", map->columns),
             emit.flatten(controlOf(state, TensorControl::kAddress)));
    emit.ptx("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;", {});
  });
  fenceBeforeSync(emit);
}

void findTensorMemory(Instructions &emit, KernelState &state) {
  if (!TensorMemoryMap::of(state.kernel))
    return;
  fenceAfterSync(emit);
  state.tensorBase =
      emit.uniform(emit.loadShared(controlOf(state, TensorControl::kAddress), emit.getI32Type(), 1)[0]);
}

void freeTensorMemory(Instructions &emit, KernelState &state, Value warp) {
  const std::optional<TensorMemoryMap> map = TensorMemoryMap::of(state.kernel);
  if (!map)
    return;
  fenceBeforeSync(emit);
  emit.sync(emit.i32(0), state.signature.threads);
  emit.when(emit.equals(warp, 1), [&] {
    fenceAfterSync(emit);
    emit.ptx(fmt::format("tcgen05.dealloc.cta_group::1.sync.aligned.b32 $0, {};", map->columns),
             state.tensorBase);
  });
}

Value RoleLowering::teamColumns() {
  const TensorMemoryMap map = mapOf(state);
  return emit.add(emit.add(state.tensorBase, map.ringColumns()), emit.mul(team, map.teamColumns()));
}

Offset RoleLowering::ownBarrier(Value product) {
  const Value index = emit.add(emit.mul(team, kOwnBarriers), emit.rem(product, kOwnBarriers));
  return {emit.add(state.sharedBase, emit.mul(index, kBarrierBytes)),
          controlOf(state, TensorControl::kOwnProducts).constant};
}

void RoleLowering::awaitOwnProducts(int64_t pending) {
  if (pending >= kOwnBarriers || mapOf(state).accumulatorColumns == 0)
    return;
  // Adding a whole period keeps the number positive. Before the first product, this names a phase that counts
  // as over.
  const Value product = emit.add(emit.get(ownProducts), (2 * kOwnBarriers) - 1 - pending);
  emit.wait(ownBarrier(product), emit.rem(emit.div(product, kOwnBarriers), 2), state.watchdog);
}

Value RoleLowering::nextOperandBuffer() {
  const TensorMemoryMap map = mapOf(state);
  awaitOwnProducts(map.operandBuffers - 1);
  fenceAfterSync(emit);
  const Value buffer = emit.rem(emit.get(ownProducts), map.operandBuffers);
  return emit.add(emit.add(teamColumns(), map.accumulatorColumns), emit.mul(buffer, map.operandColumns));
}

void RoleLowering::startOwnProduct(function_ref<void()> start) {
  awaitOwnProducts(kOwnBarriers - 1);
  fenceBeforeSync(emit);
  syncRole();
  const Value product = emit.get(ownProducts);
  emit.inOneThread(warp, [&] {
    fenceAfterSync(emit);
    start();
    commitProducts(emit, ownBarrier(product));
  });
  emit.set(ownProducts, emit.add(product, 1));
}

void RoleLowering::lower(ReserveOp op) {
  Value start;
  if (const std::optional<uint64_t> column = op.getColumn()) {
    start = emit.add(teamColumns(), static_cast<int64_t>(*column));
  } else {
    const Cursor &cursor = cursors[Value()];
    const ProductSlot slot(emit, state, emit.get(cursor.slot));
    emit.wait(slot.empty, emit.bitXor(emit.get(cursor.phase), emit.i32(1)), state.watchdog);
    start = slot.start;
  }
  registers[op] = {emit.add(start, op.getInitial() ? 0 : kEmptyBit)};
  if (!op.getInitial())
    return;

  fenceBeforeSync(emit);
  syncRole(); // Another warpgroup may still be reading an earlier accumulator here.
  fenceAfterSync(emit);
  const Registers &initial = registers.at(op.getInitial());
  forEachFragment(*this, op.getInitial(), start, [&](Offset address, ArrayRef<int64_t> indices) {
    storeTensor(emit, kSumFragment, address,
                llvm::map_to_vector(indices, [&](int64_t i) { return initial[i]; }));
  });
  awaitTensorStores(emit);
}

void RoleLowering::lower(CommitOp /*op*/) {
  const ProductSlot slot(emit, state, advance(cursors[Value()], mapOf(state).slots).slot);
  emit.inOneThread(warp, [&] { commitProducts(emit, slot.full); });
}

void RoleLowering::lower(CollectOp op) {
  if (!op.isFromIssuer()) {
    awaitOwnProducts(static_cast<int64_t>(op.getPending()));
    Registers sums = loadSums(*this, op, scalar(op.getSource()));
    registers[op] = std::move(sums);
    return;
  }
  const auto [index, phase] = advance(cursors[Value()], mapOf(state).slots);
  const ProductSlot slot(emit, state, index);
  emit.wait(slot.full, phase, state.watchdog);
  Registers sums = loadSums(*this, op, slot.start);
  registers[op] = std::move(sums);
  fenceBeforeSync(emit);
  emit.syncWarp(); // One lane speaks for the loads of all.
  emit.arrive(slot.empty, emit.equals(emit.rem(thread, kWarp), 0));
}

} // namespace moejit::compiler
