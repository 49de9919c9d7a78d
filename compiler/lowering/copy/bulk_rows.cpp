// Bulk stores of a matrix, a row at a time. So the rows may be scattered.

#include "compiler/analysis.h"
#include "compiler/lowering/copy/bulk_stores.h"
#include "compiler/lowering/lowering.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

class BulkRows final : public BulkStores {
public:
  bool accepts(StoreOp op) const override {
    auto window = op.getWindow().getDefiningOp<WindowOp>();
    return op.getBulk() && shapeOf(window).size() == 2 &&
           vectorWidth(window) * elementBytes(window.getType()) == kVectorBytes;
  }

  int64_t accessesOf(StoreOp op) const override { return rowStartsOf(op).registerCount(); }

private:
  /// Which thread has the first element of each row.
  static Layout rowStartsOf(StoreOp op) {
    return bulkRowLayout(op.getWindow(), op->getParentOfType<RoleOp>().getThreadsAttr().getInt()).with(1, {});
  }

  /// Such a copy cannot swizzle. With an odd number of 16-byte chunks in a row, a column touches every bank
  /// too.
  SharedFormat formatOf(StoreOp op) const override {
    SharedFormat format(op.getWindow().getType());
    format.swizzled = false;
    format.slabWidth = format.rowBytes | kVectorBytes;
    return format;
  }

  void startCopies(RoleLowering &role, StoreOp op, Offset from) const override {
    Instructions &emit = role.emit;
    auto window = op.getWindow().getDefiningOp<WindowOp>();
    const Layout layout = rowStartsOf(op);
    const int64_t pitch = formatOf(op).slabWidth, bytes = elementBytes(window.getType());
    role.state.requireAlignment(window, kVectorBytes);

    const Value columnsLeft = arith::SubIOp::create(emit, emit.i32(shapeOf(window.getSource()).back()),
                                                    role.gather(window.getIndices().back())[0]);
    const Value size =
        emit.mul(arith::MinUIOp::create(emit, columnsLeft, emit.i32(shapeOf(window)[1])), bytes);
    const Offset own{emit.add(from.base, emit.mul(role.threadPosition(layout, 0), pitch)), from.constant};
    const SmallVector<Shape> positions = layout.registerPositions();
    emit.when(role.isFirstCopy(layout), [&] {
      role.visitGlobal(window, layout, nullptr, [&](int64_t i, int64_t, Value pointer, Value valid) {
        emit.ptx("@$3 cp.async.bulk.global.shared::cta.bulk_group [$0], [$1], $2;",
                 {pointer, emit.flatten(own + (positions[i][0] * pitch)), size, emit.orTrue(valid)});
      });
    });
  }
};

constexpr BulkRows kBulkRows;

} // namespace

const StoreStrategy &bulkRowStrategy() { return kBulkRows; }

} // namespace moejit::compiler
