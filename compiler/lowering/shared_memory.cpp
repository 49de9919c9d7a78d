#include "compiler/analysis.h"
#include "compiler/lowering/lowering.h"
#include "compiler/lowering/mma/strategy.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

using Coordinate = SharedView::Coordinate;

/// The bits that may be set in a sum, given those of its terms.
uint64_t bitsOfSum(uint64_t a, uint64_t b) {
  const uint64_t shared = a & b;
  return shared == 0 ? a | b : a | b | -(shared & -shared);
}

uint64_t bitsOfProduct(uint64_t bits, uint64_t factor) {
  const uint64_t lowest = (bits & -bits) * (factor & -factor);
  return std::has_single_bit(factor) ? bits * factor : -lowest;
}

/// The bits that may be set in a thread's position along an axis.
uint64_t positionBits(const Layout &layout, unsigned axis) {
  uint64_t bits = 0, step = 1;
  for (const Digit digit : layout.axes()[axis]) {
    if (!digit.inRegisters())
      bits = bitsOfSum(bits, bitsOfProduct(digit.size - 1, step));
    step *= digit.size;
  }
  return bits;
}

/// Whether an axis starts with the digits that it has in an 8x8 matrix of an accumulator.
bool startsWith(const Layout::Axis &axis, ArrayRef<Digit> digits) {
  return axis.size() >= digits.size() && ArrayRef(axis).take_front(digits.size()) == digits;
}

} // namespace

Offset RoleLowering::buffer(Operation *op) {
  const Offset first = state.address(op, kOffsetAttr);
  const int64_t stride = role->getAttrOfType<IntegerAttr>(kTeamStrideAttr).getInt();
  return {emit.add(first.base, emit.mul(team, stride)), first.constant};
}

Offset RoleLowering::nextStoreBuffer(StoreOp op) {
  const Offset first = buffer(op);
  const Value count = emit.get(storeCount);
  emit.set(storeCount, emit.add(count, 1));
  const int64_t stride = role->getAttrOfType<IntegerAttr>(kStoreStrideAttr).getInt();
  return {emit.add(first.base, emit.mul(emit.rem(count, kStoreBuffers), stride)), first.constant};
}

static Shape rowStepsOf(ArrayRef<int64_t> shape) {
  Shape steps(shape.size());
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis)
    steps[axis] = product(shape.drop_back().drop_front(axis + 1));
  return steps;
}

SharedView RoleLowering::wholeView(Offset start, Type type) {
  const Coordinate origin{{emit.i32(0)}};
  return {start, SharedFormat(type), rowStepsOf(shapeOf(type)), origin, origin};
}

SharedView RoleLowering::shifted(SharedView view, unsigned axis, int64_t elementBytes, Coordinate by) {
  const bool isLast = view.rowSteps[axis] == 0;
  const int64_t step = isLast ? elementBytes : view.rowSteps[axis];
  Coordinate &moved = isLast ? view.byte : view.row;
  moved = {{emit.add(moved.offset.base, emit.mul(by.offset.base, step)),
            moved.offset.constant + (by.offset.constant * step)},
           bitsOfSum(moved.bits, bitsOfProduct(by.bits, step))};
  return view;
}

SharedView RoleLowering::threadView(SharedView view, const Layout &layout, int64_t elementBytes) {
  for (unsigned axis = 0; axis < layout.axes().size(); ++axis)
    view = shifted(view, axis, elementBytes, {{threadPosition(layout, axis)}, positionBits(layout, axis)});
  return view;
}

Offset RoleLowering::unswizzled(const SharedView &view, int64_t row, int64_t byte) {
  const SharedFormat &format = view.format;
  auto split = [&](const Coordinate &coordinate, int64_t more, int64_t period) {
    const Offset offset = coordinate.offset + more;
    const int64_t low = offset.constant & (period - 1);
    const bool carries = format.swizzled && (low & coordinate.bits) != 0;
    return carries ? Offset{emit.add(offset.base, low), offset.constant - low} : offset;
  };
  const Offset r = split(view.row, row, 8), b = split(view.byte, byte, format.slabWidth);
  const int64_t width = format.slabWidth;
  if (!format.swizzled || format.rowBytes == width)
    return {emit.add(emit.mul(r.base, width), b.base), (r.constant * width) + b.constant};
  const Value inSlab = emit.add(emit.mul(r.base, width), emit.rem(b.base, width));
  return {emit.add(emit.mul(emit.div(b.base, width), format.slabBytes()), inSlab),
          (b.constant / width * format.slabBytes()) + (r.constant * width) + (b.constant % width)};
}

Offset RoleLowering::addressOf(const SharedView &view, Position position, int64_t elementBytes) {
  const int64_t row = std::inner_product(position.begin(), position.end(), view.rowSteps.begin(), int64_t{0});
  Offset offset = unswizzled(view, row, position.back() * elementBytes);
  // XOR distributes over the two parts, so a thread needs at most 8 base addresses for a whole tile.
  if (const int64_t mask = view.format.swizzleMask(); mask != 0) {
    const Value base = emit.bitXor(offset.base, emit.bitAnd(emit.div(offset.base, 8), mask));
    const int64_t constant = offset.constant ^ (offset.constant / 8 & mask);
    offset = {emit.bitXor(base, emit.i32(constant & mask)), constant & ~mask};
  }
  return {emit.add(view.start.base, offset.base), view.start.constant + offset.constant};
}

/// Stores a 16-bit accumulator, or its transpose, as whole 8x8 matrices. False for any other tile.
bool RoleLowering::stageMatrices(const SharedView &view, const Layout &layout, const Registers &elements) {
  const auto axes = layout.axes();
  auto isMatrix = [&](unsigned paired) {
    return startsWith(axes[paired], {{2}, {4, 1}}) && startsWith(axes[1 - paired], {{8, 4}});
  };
  if (axes.size() != 2 || elements[0].getType().getIntOrFloatBitWidth() != 16 ||
      !(isMatrix(0) || isMatrix(1)) || isFirstCopy(layout))
    return false;
  const unsigned paired = isMatrix(1) ? 1 : 0;

  // The corners of this warp's matrices, and the layout of the row addresses: lane % 8 picks the row, and the
  // next two bits of the lane take over two register digits, to pick the matrix.
  std::array<Layout::Axis, 2> corners{axes[0], axes[1]};
  corners.at(paired).erase(corners.at(paired).begin());
  SmallVector<Shape> members{{0, 0}};
  for (const unsigned axis : {1 - paired, paired}) {
    Layout::Axis &digits = corners.at(axis);
    digits.front() = axis == 0 ? Digit{8, 1} : Digit{8, threads}; // No thread index reaches the second.
    int64_t step = 8;
    for (auto *digit = digits.begin() + 1; digit != digits.end(); step *= digit++->size)
      if (digit->inRegisters() && digit->size % 2 == 0 && members.size() < 4) {
        digit->size /= 2;
        digit = digits.insert(digit, {2, 8 * std::ssize(members)});
        for (Shape member : SmallVector<Shape>(members)) {
          member[axis] += step;
          members.push_back(member);
        }
      }
  }

  const Layout rows(corners);
  SharedView own = view;
  for (const unsigned axis : {0, 1})
    own = shifted(own, axis, 2, {{threadPosition(rows, axis)}, positionBits(rows, axis)});
  for (const Shape &corner : rows.registerPositions()) {
    Registers words;
    for (const Shape &member : members) {
      Shape position{corner[0] + member[0], corner[1] + member[1]};
      const Value low = elements[layout.registerAt(position)];
      ++position[paired];
      words.append(emit.pack({low, elements[layout.registerAt(position)]}));
    }
    emit.storeMatrices(addressOf(own, corner, 2), words, /*transposed=*/paired == 0);
  }
  return true;
}

/// How many registers in a row one aligned access can move.
static int64_t sharedWidth(const Layout &layout, const SharedFormat &format, uint64_t startBits,
                           int64_t bytes) {
  const auto alignment =
      static_cast<int64_t>(uint64_t{1} << std::countr_zero(startBits | format.rowBytes | kVectorBytes));
  return std::gcd(layout.run(layout.axes().size() - 1), alignment / bytes);
}

void RoleLowering::writeShared(const SharedView &view, Value tile) {
  const Layout layout = layoutOf(tile);
  const Registers &elements = registers.at(tile);
  if (emit.target.stmatrix && stageMatrices(view, layout, elements))
    return;
  emit.when(isFirstCopy(layout), [&] {
    const int64_t bytes = elementBytes(tile.getType());
    const SharedView own = threadView(view, layout, bytes);
    const int64_t width = sharedWidth(layout, view.format, 0, bytes);
    const SmallVector<Shape> positions = layout.registerPositions();
    for (int64_t i = 0; i < std::ssize(positions); i += width)
      emit.storeShared(addressOf(own, positions[i], bytes), ArrayRef(elements).slice(i, width));
  });
}

void RoleLowering::lower(StageOp op) {
  const SharedView view = wholeView(buffer(op), op.getType());
  views.insert({op, view});

  syncRole(); // The buffer's previous tile may still be read.
  writeShared(view, op.getSource());
  if (mmaStrategyOf(op).readsThroughAsyncProxy() && !llvm::all_of(op->getUsers(), llvm::IsaPred<ReadOp>))
    emit.fenceAsyncProxy();
  syncRole();
}

void RoleLowering::lower(ReadOp op) {
  const Layout layout = layoutOf(op);
  const int64_t bytes = elementBytes(op.getType());
  const SharedView &view = views.at(op.getSource());
  const SharedView own = threadView(view, layout, bytes);
  const int64_t width = sharedWidth(layout, view.format, view.byte.bits | view.byte.offset.constant, bytes);
  const SmallVector<Shape> positions = layout.registerPositions();
  Registers loaded;
  for (int64_t i = 0; i < std::ssize(positions); i += width)
    loaded.append(
        emit.loadShared(addressOf(own, positions[i], bytes), emit.registerType(op.getType()), width));
  registers[op] = std::move(loaded);
}

void RoleLowering::lower(ViewOp op) {
  SharedView view = views.at(op.getSource());
  for (auto [axis, offset] : llvm::enumerate(op.getOffsets())) {
    const std::optional<int64_t> constant = getConstantIntValue(offset);
    const Coordinate by = constant
                              ? Coordinate{{emit.i32(0), *constant}}
                              : Coordinate{{scalar(offset)}, -static_cast<uint64_t>(knownDivisor(offset))};
    view = shifted(view, axis, elementBytes(op.getType()), by);
  }
  views.insert({op, view});
}

void RoleLowering::lowerSharedReshape(ReshapeOp op) {
  const SharedView view = wholeView(views.at(op.getSource()).start, op.getType());
  views.insert({op, view});
}

} // namespace moejit::compiler
