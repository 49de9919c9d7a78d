#include "compiler/analysis.h"
#include "compiler/lowering/lowering.h"

#include <map>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

/// Accesses per thread whose addresses a loop has registers for, at two each.
constexpr int64_t kMostKeptAddresses = 8;

/// Whether each turn of a loop visits the same gathered rows.
bool revisitsGatheredRows(WindowOp window, unsigned axis) {
  const Value index = window.getIndices()[axis];
  auto loop = window->getParentOfType<scf::ForOp>();
  return inRegisters(index) && loop && loop.isDefinedOutsideOfLoop(index);
}

} // namespace

void RoleLowering::visitGlobal(Value windowValue, const Layout &layout, Value mask, GlobalVisitor visit) {
  auto window = windowValue.getDefiningOp<WindowOp>();
  const BlockArgument argument = argumentOf(window);
  const KernelState::Global &global = state.globals[argument];
  const int64_t bytes = elementBytes(window.getType());
  const unsigned last = global.extents.size() - 1;

  int64_t width =
      layout.axes().empty() ? 1 : std::gcd(vectorWidth(window), layout.run(layout.axes().size() - 1));
  const Registers masks = mask ? registers.at(mask) : Registers(layout.registerCount());
  while (
      llvm::any_of(llvm::seq(masks.size()), [&](size_t i) { return masks[i] != masks[i / width * width]; }))
    width /= 2;
  state.requireAlignment(window, width * bytes);

  // By source axis: the tile's axis, if it has one, and this thread's first position in a span.
  SmallVector<unsigned> tileAxes;
  Registers starts;
  for (unsigned axis = 0, kept = 0; axis <= last; kept += window.extent(axis++) > 0 ? 1 : 0) {
    tileAxes.push_back(kept);
    const Value index = window.getIndices()[axis];
    starts.push_back(window.getSpans()[axis] > 0 ? emit.add(scalar(index), threadPosition(layout, kept))
                                                 : scalar(index));
  }
  auto indexAt = [&](unsigned axis, Position position) -> Offset {
    const Value index = window.getIndices()[axis];
    if (inRegisters(index))
      return {registers.at(index)[layoutOf(index).registerAt(position[tileAxes[axis]])]};
    return {starts[axis], window.getSpans()[axis] > 0 ? position[tileAxes[axis]] : 0};
  };

  // Every index that could leave its axis is checked, so no value in any tensor can lead outside one.
  // Negative ones are large as unsigned.
  auto isValid = [&](unsigned axis, Offset index) {
    return staysInside(window, axis) ? Value() : emit.below(emit.flatten(index), global.extents[axis]);
  };
  // LLVM would hoist the addresses of such rows out of the loop. Adding them last keeps only their indices.
  auto comesLast = [&](unsigned axis) {
    return layout.registerCount() > kMostKeptAddresses * width && revisitsGatheredRows(window, axis);
  };
  std::map<Shape, std::pair<Value, Value>> rows;
  std::map<std::pair<Shape, void *>, Value> columnStarts;
  const SmallVector<Shape> positions = layout.registerPositions();
  for (int64_t i = 0; i < std::ssize(positions); i += width) {
    const Position position = positions[i];
    const Shape rowPosition(position.take_front(tileAxes[last]));
    auto &[row, rowValid] = rows[rowPosition];
    if (!row) {
      row = global.pointer;
      for (unsigned axis = 0; axis < last; ++axis) {
        const Value index = emit.flatten(indexAt(axis, position));
        auto wide = [&](Value value) { return emit.createOrFold<arith::ExtUIOp>(emit.getI64Type(), value); };
        if (!comesLast(axis))
          row = emit.advance(row, emit.createOrFold<arith::MulIOp>(wide(index), wide(global.strides[axis])));
        rowValid = emit.both(rowValid, isValid(axis, {index}));
      }
    }
    const Offset column = indexAt(last, position);
    Value &start = columnStarts[{rowPosition, column.base.getAsOpaquePointer()}];
    if (!start) {
      const Value wide = emit.createOrFold<arith::ExtSIOp>(emit.getI64Type(), column.base);
      start = emit.advance(row, emit.createOrFold<arith::MulIOp>(wide, emit.i64(bytes)));
      for (const unsigned axis : llvm::make_filter_range(llvm::seq(last), comesLast))
        start = emit.advanceByRows(start, emit.flatten(indexAt(axis, position)), global.strides[axis]);
    }
    const Value valid = emit.both(rowValid, isValid(last, column));
    visit(i, width, emit.advance(start, emit.i64(column.constant * bytes)), emit.both(valid, masks[i]));
  }
}

void RoleLowering::lower(LoadOp op) {
  Registers loaded;
  visitGlobal(op.getWindow(), layoutOf(op), op.getMask(),
              [&](int64_t, int64_t count, Value pointer, Value valid) {
                loaded.append(emit.loadGlobal(pointer, emit.registerType(op.getType()), count, valid,
                                              isEvictedFirst(op.getWindow())));
              });
  registers[op] = std::move(loaded);
}

} // namespace moejit::compiler
