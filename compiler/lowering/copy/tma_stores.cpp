// Bulk stores of boxes, by TMA.

#include "compiler/lowering/copy/boxes.h"
#include "compiler/lowering/copy/bulk_stores.h"
#include "compiler/lowering/lowering.h"

#include <fmt/format.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

class TmaStores final : public BulkStores {
public:
  bool accepts(StoreOp op) const override {
    return op.getBulk() && isBox(op.getWindow().getDefiningOp<WindowOp>());
  }

  std::optional<Signature::TensorMap> tensorMapOf(WindowOp window) const override {
    return slabMapOf(window);
  }
  int64_t accessesOf(StoreOp op) const override { return formatOf(op).slabs(); }

private:
  SharedFormat formatOf(StoreOp op) const override { return SharedFormat(op.getWindow().getType()); }

  void startCopies(RoleLowering &role, StoreOp op, Offset from) const override {
    Instructions &emit = role.emit;
    auto window = op.getWindow().getDefiningOp<WindowOp>();
    auto copySlab = [&](int64_t offset, const Registers &coordinates) {
      Registers operands{emit.flatten(from + offset), role.state.parameterOf(slabMapOf(window))};
      llvm::append_range(operands, coordinates);
      emit.ptx(fmt::format("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group [$1, {}], [$0];",
                           coordinates.size(), operandList(2, coordinates.size())),
               operands);
    };
    onceIfInside(role, window, [&] { visitSlabs(role, window, copySlab); });
  }
};

constexpr TmaStores kTmaStores;

} // namespace

const StoreStrategy &tmaStoreStrategy() { return kTmaStores; }

} // namespace moejit::compiler
