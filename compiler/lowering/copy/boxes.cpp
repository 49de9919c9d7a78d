#include "compiler/lowering/copy/boxes.h"

#include "compiler/analysis.h"
#include "compiler/lowering/lowering.h"

#include <fmt/format.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

bool isBox(WindowOp window) {
  constexpr int64_t kLongestBox = 256;
  const int64_t bytes = elementBytes(window.getType());
  return llvm::none_of(window.getIndices(), inRegisters) && vectorWidth(window) * bytes == kVectorBytes &&
         SharedFormat(window.getType()).slabWidth / bytes <= kLongestBox &&
         llvm::all_of(window.getSpans().drop_back(), [](int64_t span) { return span <= kLongestBox; });
}

Signature::TensorMap slabMapOf(WindowOp window) {
  const SharedFormat format(window.getType());
  Signature::TensorMap map{
      static_cast<int>(argumentOf(window).getArgNumber()), {}, format.swizzled ? format.slabWidth : 0};
  for (const int64_t span : window.getSpans())
    map.box.push_back(std::max<int64_t>(span, 1));
  map.box.back() = format.slabWidth / elementBytes(window.getType());
  return map;
}

void visitSlabs(RoleLowering &role, WindowOp window, function_ref<void(int64_t, const Registers &)> visit) {
  const SharedFormat format(window.getType());
  Registers coordinates = role.gather(window.getIndices());
  std::ranges::reverse(coordinates);
  for (int64_t offset = 0; offset < format.bytes(); offset += format.slabBytes()) {
    visit(offset, coordinates);
    coordinates[0] = role.emit.add(coordinates[0], format.slabWidth / elementBytes(window.getType()));
  }
}

// TMA leaves out what lies past the end. But it traps at a store that starts below 0, and an empty tensor has
// no map.
void onceIfInside(RoleLowering &role, WindowOp window, function_ref<void()> copy) {
  Instructions &emit = role.emit;
  Value starts = emit.equals(role.warp, 0);
  for (auto [start, extent] :
       llvm::zip(role.gather(window.getIndices()), role.state.globals[argumentOf(window)].extents))
    starts = emit.both(starts, emit.below(start, extent));
  emit.when(starts, [&] { emit.when(emit.elect(), copy); });
}

void prefetchBoxes(RoleLowering &role, WindowOp window) {
  Instructions &emit = role.emit;
  auto prefetchSlab = [&](int64_t /*offset*/, const Registers &coordinates) {
    Registers operands{role.state.parameterOf(slabMapOf(window))};
    llvm::append_range(operands, coordinates);
    emit.ptx(fmt::format("cp.async.bulk.prefetch.tensor.{}d.L2.global [$0, {}];", coordinates.size(),
                         operandList(1, coordinates.size())),
             operands);
  };
  onceIfInside(role, window, [&] { visitSlabs(role, window, prefetchSlab); });
}

int64_t FetchOfBoxes::accessesOf(WindowOp window, int64_t /*threads*/) const {
  return SharedFormat(window.getType()).slabs();
}

void FetchOfBoxes::copyBox(RoleLowering &role, WindowOp window, const Registers &coordinates, Offset to,
                           Offset full, int64_t blocks) const {
  Instructions &emit = role.emit;
  Registers operands{emit.flatten(to), role.state.parameterOf(*tensorMapOf(window)), emit.flatten(full)};
  llvm::append_range(operands, coordinates);
  std::string multicast, receivers;
  if (blocks > 1) {
    multicast = ".multicast::cluster";
    receivers = fmt::format(", ${}", operands.size());
    operands.push_back(arith::ConstantIntOp::create(emit, (1 << blocks) - 1, 16));
  }
  const auto [hint, policy] = emit.addEvictFirst(operands, isEvictedFirst(window));
  // The form that names the block's own memory came with PTX 8.6.
  emit.ptx(fmt::format("cp.async.bulk.tensor.{}d.shared::{}.global.mbarrier::complete_tx::bytes{}{} [$0], "
                       "[$1, {}], [$2]{}{};",
                       coordinates.size(), emit.target.ptxVersion >= 86 && blocks == 1 ? "cta" : "cluster",
                       multicast, hint, operandList(3, coordinates.size()), receivers, policy),
           operands);
}

} // namespace moejit::compiler
