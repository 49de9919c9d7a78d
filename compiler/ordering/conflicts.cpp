#include "compiler/ordering/conflicts.h"

#include "compiler/ordering/attributes.h"
#include "compiler/ordering/disjointness.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

/// Atomics of one kind leave the same in either order, and only their old values could tell.
static bool commute(Operation *a, Operation *b) {
  auto kindOf = [](Operation *op) {
    if (auto atomic = dyn_cast<AtomicOp>(op); atomic && op->use_empty())
      return std::optional(atomic.getCombiner());
    auto store = dyn_cast<StoreOp>(op);
    return store ? store.getCombiner() : std::nullopt;
  };
  return kindOf(a) && kindOf(a) == kindOf(b);
}

Conflicts::Conflicts(KernelOp kernel) {
  for (const BlockArgument argument : kernel.getBody()->getArguments())
    overlaps[{argument.getArgNumber(), argument.getArgNumber()}] = true;
  if (const auto declared = kernel->getAttrOfType<ArrayAttr>(kOverlapsAttr))
    for (const auto overlap : declared.getAsRange<DenseI32ArrayAttr>())
      overlaps[{overlap[0], overlap[1]}] = overlaps[{overlap[1], overlap[0]}] = overlap[2] != 0;
  const auto written = llvm::map_to_vector(kernel.getBody()->getArguments(), isWritten);
  for (const auto &[first, second] : llvm::make_first_range(overlaps))
    if (written[first])
      changed.insert(second);
}

Accesses Conflicts::accessesIn(Operation *op) const {
  Accesses accesses;
  op->walk([&](Operation *inner) {
    if (isa<LoadOp, StoreOp, AtomicOp, FetchOp>(inner))
      for (const Value operand : inner->getOperands())
        if (auto window = operand.getDefiningOp<WindowOp>();
            window && changed.contains(argumentOf(window).getArgNumber()))
          accesses.push_back({inner, window});
  });
  return accesses;
}

bool Conflicts::conflict(Access a, Access b, function_ref<bool(WindowOp, WindowOp)> disjoint) const {
  if (!a.writes() && !b.writes())
    return false;
  const unsigned first = argumentOf(a.window).getArgNumber(), second = argumentOf(b.window).getArgNumber();
  if (first == second && isa<StoreOp>(a.op) && isa<StoreOp>(b.op) &&
      (a.op->hasAttr(kUniqueAttr) || b.op->hasAttr(kUniqueAttr)))
    return false;
  if (first == second && commute(a.op, b.op))
    return false;
  const auto overlap = overlaps.find({first, second});
  // Indices tell elements apart only in the same view.
  return overlap != overlaps.end() && (!overlap->second || !disjoint(a.window, b.window));
}

bool Conflicts::any(ArrayRef<Access> a, ArrayRef<Access> b, function_ref<bool(WindowOp, WindowOp)> disjoint) {
  return llvm::any_of(b, [&](Access second) {
    return llvm::any_of(a,
                        [&](Access first) { return --pairsLeft < 0 || conflict(first, second, disjoint); });
  });
}

bool Conflicts::inOneIteration(ArrayRef<Access> a, ArrayRef<Access> b) {
  return any(a, b, [&](WindowOp x, WindowOp y) { return disjointInOneIteration(forms, x, y); });
}

bool Conflicts::acrossIterations(ArrayRef<Access> a, ArrayRef<Access> b, scf::ForOp loop) {
  return any(a, b, [&](WindowOp x, WindowOp y) { return disjointAcrossIterations(forms, x, y, loop); });
}

bool Conflicts::acrossPrograms(ArrayRef<Access> a, ArrayRef<Access> b) {
  return any(a, b, [&](WindowOp x, WindowOp y) { return disjointAcrossPrograms(forms, x, y); });
}

bool Conflicts::acrossRanks(ArrayRef<Access> a, ArrayRef<Access> b) {
  return any(a, b, [&](WindowOp x, WindowOp y) { return disjointAcrossRanks(forms, x, y); });
}

} // namespace moejit::compiler
