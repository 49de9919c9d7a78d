#include "compiler/lowering/lowering.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kMaxColumns = 256;

// The assembler (13.0 to 13.5 at least) overlooks that a product changes its registers in place: it merges
// equal instructions that read them before and after, which gives wrong numbers. So registers that have been
// read go into a product only as a copy, or where no later reader can be equal.

template <typename Op>
Op onlyUser(Value value) {
  while (value.hasOneUse() && isa<TransposeOp>(*value.user_begin()))
    value = value.user_begin()->getResult(0);
  return value.hasOneUse() ? dyn_cast<Op>(*value.user_begin()) : nullptr;
}

/// Whether no other tile has the same elements, as those of a broadcast may.
bool isUnique(Value value) {
  Operation *source = value.getDefiningOp();
  while (isa_and_present<TransposeOp, SliceOp>(source))
    source = source->getOperand(0).getDefiningOp();
  return value.hasOneUse() && (!source || isa<arith::AddFOp, ConcatOp, scf::ForOp>(source));
}

/// Whether the only reader of a product comes before `op`, and scales it into a total of its own.
bool isSpentBefore(Value product, Operation *op) {
  auto scaled = onlyUser<arith::MulFOp>(product);
  auto sum = scaled ? onlyUser<arith::AddFOp>(scaled) : nullptr;
  return sum && sum->getBlock() == op->getBlock() && sum->isBeforeInBlock(op) &&
         isUnique(sum.getLhs() == scaled ? sum.getRhs() : sum.getLhs());
}

/// The product that was drained last, if `dot` can take over its registers. Left to itself, the assembler
/// starts `dot` before the arithmetic on that product, which takes registers for both and overlaps nothing.
Value spentProduct(DotOp dot) {
  for (Operation *op = dot->getPrevNode(); op && !isa<DotOp>(op); op = op->getPrevNode())
    if (auto drain = dyn_cast<DrainOp>(op))
      return drain.getType() == dot.getType() && isSpentBefore(drain, dot) ? Value(drain) : Value();
  return {};
}

bool isReadElsewhere(Value addend) {
  while (addend.hasOneUse() && addend.getDefiningOp<TransposeOp>())
    addend = addend.getDefiningOp()->getOperand(0);
  return !addend.hasOneUse() && !addend.getDefiningOp<BroadcastOp>() &&
         !addend.getDefiningOp<arith::ConstantOp>();
}

} // namespace

Value RoleLowering::descriptor(const View &view, int64_t row, int64_t byte) {
  // The hardware applies the XOR itself. Fields count 16-byte units: the address, then at bit 32 the distance
  // between groups of 8 rows. The top two bits name the slab's width.
  const int64_t width = view.format.slabWidth;
  const uint64_t mode = width == 128 ? 1 : width == 64 ? 2 : 3;
  const auto fields =
      static_cast<int64_t>(mode << 62 | static_cast<uint64_t>(8 * width / 16) << 32 | 1 << 16);
  const Offset offset = unswizzled(view, row, byte);
  const Value start = emit.div(emit.bitAnd(emit.add(view.start.base, offset.base), 0x3FFFF), 16);
  // One wide addition is one instruction. Filling the two words apart takes three.
  return arith::AddIOp::create(emit, arith::ExtUIOp::create(emit, emit.getI64Type(), start),
                               emit.i64(fields + ((view.start.constant + offset.constant) / 16)));
}

LogicalResult RoleLowering::lowerDot(DotOp op) {
  const int64_t depthBytes = shapeOf(op.getLhs())[1] * elementBytes(op.getLhs().getType());
  if (depthBytes % kMmaDepthBytes != 0)
    return op.emitOpError() << "needs a depth that is a multiple of " << kMmaDepthBytes << " bytes, but has "
                            << depthBytes;
  for (const Value operand : {op.getLhs(), op.getRhs()})
    if (const auto found = views.find(operand); found != views.end()) {
      const View &view = found->second;
      if (!view.format.swizzled || (view.row.bits | view.row.offset.constant) % 8 != 0 ||
          (view.byte.bits | view.byte.offset.constant) % kMmaDepthBytes != 0)
        return op.emitOpError()
               << "needs an operand, and the tile that it is cut from, to be known to start and "
               << "end at multiples of 8 rows and " << kMmaDepthBytes << " bytes";
    }
  emit.target.wgmma ? multiplyByWarpgroups(op) : multiplyByWarps(op);
  return success();
}

Registers RoleLowering::leftFragment(DotOp op, int64_t row, int64_t byte) {
  const int64_t bytes = elementBytes(op.getLhs().getType());
  Registers words;
  for (const int64_t half : {0, 16})
    for (const int64_t lower : {0, 8}) {
      const int64_t first = layoutOf(op.getLhs()).registerAt({row + lower, (byte + half) / bytes});
      words.append(emit.pack(ArrayRef(registers.at(op.getLhs())).slice(first, 4 / bytes)));
    }
  return words;
}

void RoleLowering::multiplyByWarpgroups(DotOp op) {
  const Layout layout = layoutOf(op);
  const Type element = elementOf(op.getLhs());
  const int64_t bytes = elementBytes(element), depthBytes = shapeOf(op.getLhs())[1] * bytes;
  // Descriptors live in uniform registers, so they start from the warp's index and not the thread's.
  const ArrayRef<int64_t> shape = shapeOf(op);
  const int64_t down = layout.period(0) / kMmaRows, columns = shape[1] / (threads / kWarpgroup / down);
  const Value group = emit.div(warp, kWarpgroup / kWarp);
  auto ownPart = [&](Value operand, Value index, int64_t rows) {
    return shifted(views.at(operand), 0, bytes, {{emit.mul(index, rows)}, ~uint64_t{7}});
  };
  const View right = ownPart(op.getRhs(), emit.div(group, down), columns);
  auto leftOperand = [&](int64_t row, int64_t byte) -> Registers {
    if (inShared(op.getLhs()))
      return {descriptor(ownPart(op.getLhs(), emit.rem(group, down), kMmaRows), row, byte)};
    return emit.pin(leftFragment(op, row, byte));
  };

  int64_t width = std::min(columns, kMaxColumns);
  // Past 32 columns, the integer instructions come only in multiples of 16.
  while (columns % width != 0 || (element.isInteger() && width > 32 && width % 16 != 0))
    width -= 8;
  struct Block {
    SmallVector<Instructions::MmaStep> steps;
    SmallVector<int64_t> indices; ///< Of the instruction's accumulators, among the tile's registers.
  };
  SmallVector<Block> blocks;
  for (int64_t row = 0; row < shape[0]; row += kMmaRows * down)
    for (int64_t column = 0; column < columns; column += width) {
      Block &block = blocks.emplace_back();
      for (int64_t byte = 0; byte < depthBytes; byte += kMmaDepthBytes)
        block.steps.push_back({leftOperand(row, byte), descriptor(right, column, byte)});
      for (int64_t i = 0; i < width / 2; ++i)
        block.indices.push_back(layout.registerAt({row + (i / 2 % 2 * 8), column + (i / 4 * 8) + (i % 2)}));
    }

  // Ordinary writes to the instructions' registers must all come before the fence.
  const Value reused = op.getAddend() ? Value(op.getAddend()) : spentProduct(op);
  Registers addend = reused ? registers.at(reused) : Registers();
  if (op.getAddend() && isReadElsewhere(reused))
    for (Value &value : addend)
      value = emit.copy(value);
  addend = emit.pin(addend);
  emit.mmaFence();
  Registers result(layout.registerCount());
  for (const Block &block : blocks) {
    Registers initial;
    if (!addend.empty())
      initial = llvm::map_to_vector(block.indices, [&](int64_t i) { return addend[i]; });
    for (auto [i, value] :
         llvm::zip(block.indices, emit.mma(element, width, block.steps, initial, !op.getAddend())))
      result[i] = value;
  }
  emit.mmaCommit();
  registers[op] = std::move(result);
}

} // namespace moejit::compiler
