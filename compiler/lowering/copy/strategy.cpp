#include "compiler/lowering/copy/strategy.h"

#include "compiler/analysis.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

template <typename Strategy>
SmallVector<const Strategy *> available(const Target &target, std::initializer_list<const Strategy *> all) {
  SmallVector<const Strategy *> ways(all);
  llvm::erase_if(ways, [&](const Strategy *way) { return !way->isAvailable(target); });
  return ways;
}

} // namespace

SmallVector<const FetchStrategy *> fetchStrategies(const Target &target) {
  return available(target, {&multicastStrategy(), &tmaStrategy(), &cpAsyncStrategy(), &plainLoadStrategy()});
}

SmallVector<const StoreStrategy *> storeStrategies(const Target &target) {
  return available(target,
                   {&tmaStoreStrategy(), &bulkRowStrategy(), &plainStoreStrategy(), &atomicStoreStrategy()});
}

const FetchStrategy *fetchStrategyOf(Value window) {
  Operation *op = window.getDefiningOp();
  if (const auto name = op->getAttrOfType<StringAttr>(kCopyAttr))
    for (const FetchStrategy *way : fetchStrategies(targetOf(op)))
      if (way->name() == name.getValue())
        return way;
  return nullptr;
}

bool hasWayToRun(Operation *op) {
  if (auto prefetch = dyn_cast<PrefetchOp>(op))
    return tmaStrategy().isAvailable(targetOf(op)) &&
           tmaStrategy().accepts(prefetch.getWindow().getDefiningOp<WindowOp>());
  auto store = dyn_cast<StoreOp>(op);
  return !store ||
         llvm::any_of(storeStrategies(targetOf(op)), [&](auto *way) { return way->accepts(store); });
}

const StoreStrategy &storeStrategyOf(StoreOp op) {
  const auto ways = storeStrategies(targetOf(op));
  return **llvm::find_if(ways, [&](const StoreStrategy *way) { return way->accepts(op); });
}

bool isGathered(RingOp ring) {
  return llvm::any_of(ring->getUsers(), [](Operation *user) {
    auto fill = dyn_cast<FillOp>(user);
    return fill && llvm::any_of(fill.getWindows(),
                                [](Value window) { return fetchStrategyOf(window)->isByThreads(); });
  });
}

} // namespace moejit::compiler
