// Stores by `st.global`: each thread writes the elements that it holds.

#include "compiler/analysis.h"
#include "compiler/lowering/copy/strategy.h"
#include "compiler/lowering/lowering.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

class PlainStores final : public StoreStrategy {
public:
  bool isAvailable(const Target & /*target*/) const override { return true; }
  bool accepts(StoreOp op) const override { return !op.getBulk() && !op.getCombiner(); }

  int64_t accessesOf(StoreOp op) const override {
    return accessesPerThread(op.getWindow(), layoutOf(op.getValue()), op.getMask());
  }

  void store(RoleLowering &role, StoreOp op) const override {
    const Layout layout = layoutOf(op.getValue());
    const ArrayRef<Value> elements = role.registers.at(op.getValue());
    const Value first = role.isFirstCopy(layout);
    role.visitGlobal(op.getWindow(), layout, op.getMask(),
                     [&](int64_t i, int64_t count, Value pointer, Value valid) {
                       role.emit.storeGlobal(pointer, elements.slice(i, count), role.emit.both(valid, first));
                     });
  }
};

constexpr PlainStores kPlainStores;

} // namespace

const StoreStrategy &plainStoreStrategy() { return kPlainStores; }

} // namespace moejit::compiler
