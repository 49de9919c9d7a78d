// Products by `wgmma`. A warpgroup starts one together, and the tensor cores read its operands from shared
// memory by themselves, in the background.

#include "compiler/analysis.h"
#include "compiler/lowering/mma/operands.h"
#include "compiler/lowering/mma/strategy.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <fmt/format.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kMaxColumns = 256;

/// The assembler refuses an instruction unless its accumulators fit a thread's registers at entry, with these
/// to spare. What `setmaxnreg` adds later does not count.
constexpr int64_t kSpareRegisters = 32;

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

/// Keeps the compiler from moving the making of `values` past this point.
Registers pin(Instructions &emit, ArrayRef<Value> values) {
  return values.empty() ? Registers()
                        : emit.ptx("", values, llvm::to_vector(ValueRange(values).getTypes()), values.size());
}

/// The value in a register of its own.
Value copyOf(Instructions &emit, Value value) {
  return emit.ptx("mov.b32 $0, $1;", value, value.getType())[0];
}

/// One instruction's operands. The left one is a descriptor or four registers, the right a descriptor.
struct Step {
  Registers left;
  Value right;
};

/// Starts a 64 by `columns` product over some steps of K. Without an addend, it overwrites `initial`.
Registers startProduct(Instructions &emit, DotOp op, int64_t columns, ArrayRef<Step> steps,
                       ArrayRef<Value> initial) {
  const Type element = elementOf(op.getLhs());
  const bool wide = element.getIntOrFloatBitWidth() == 16, overwrites = !op.getAddend();
  const size_t results = columns / 2;
  const std::string opcode =
      fmt::format("wgmma.mma_async.sync.aligned.m64n{0}k{1}.{2}.{3}.{3} {4}", columns, wide ? 16 : 32,
                  ptxSumType(element), ptxOperandType(element), operandList(0, results));
  Registers operands(initial);
  auto nextOperand = [&] { return results + operands.size() - initial.size(); };
  std::string accumulates = overwrites ? "0" : "1", text;
  if (overwrites && !initial.empty()) {
    // False, but the assembler must not know, or it would take other registers.
    accumulates = fmt::format("${}", nextOperand());
    operands.push_back(emit.ptx("{ .reg .b32 z; mov.u32 z, %nctaid.z; setp.gt.u32 $0, z, 1; }", {},
                                emit.getI1Type(), 0, true)[0]);
  }
  for (const Step &step : steps) {
    const size_t first = nextOperand(), count = step.left.size();
    // Last come the signs of floats and, for 16-bit ones in shared memory, whether each is transposed.
    const std::string transposes =
        count == 1 ? fmt::format(", {:d}, {:d}", op.getTransposedLhs(), op.getTransposedRhs())
                   : fmt::format(", {:d}", op.getTransposedRhs());
    text += fmt::format("{}, {}, ${}, {}{}{};\n", opcode,
                        count == 1 ? fmt::format("${}", first) : operandList(first, count), first + count,
                        std::exchange(accumulates, "1"), element.isInteger() ? "" : ", 1, 1",
                        wide ? transposes : "");
    operands.append(step.left);
    operands.push_back(step.right);
  }
  return emit.ptx(text, operands, SmallVector<Type>(results, sumOf(element)), initial.size());
}

class Wgmma final : public MmaStrategy {
public:
  bool isAvailable(Operation *op) const override { return targetOf(op).wgmma; }
  bool isAsynchronous() const override { return true; }
  bool readsThroughAsyncProxy() const override { return true; }
  int64_t instructionsPerStep(int64_t /*sums*/) const override { return 8; }
  Registers multiply(RoleLowering &role, DotOp op) const override;
  Registers drain(RoleLowering &role, DrainOp op) const override;
};

Registers Wgmma::multiply(RoleLowering &role, DotOp op) const {
  Instructions &emit = role.emit;
  const Layout layout = layoutOf(op);
  const Type element = elementOf(op.getLhs());
  const int64_t bytes = elementBytes(element), depthBytes = op.depthBytes();
  // Descriptors live in uniform registers, so they start from the warp's index and not the thread's.
  const ArrayRef<int64_t> shape = shapeOf(op);
  const int64_t down = layout.period(0) / kMmaRows, columns = shape[1] / (role.threads / kWarpgroup / down);
  const Value group = emit.div(role.warp, kWarpgroup / kWarp);
  auto ownPart = [&](Value operand, bool transposed, Value index, int64_t lines) {
    const uint64_t bits = transposed ? -(lines & -lines) : ~uint64_t{7};
    return role.shifted(role.views.at(operand), transposed ? 1 : 0, bytes, {{emit.mul(index, lines)}, bits});
  };
  auto describe = [&](const SharedView &view, bool transposed, int64_t line, int64_t byte) {
    return transposed ? transposedDescriptor(role, view, line, byte) : descriptor(role, view, line, byte);
  };
  const SharedView right = ownPart(op.getRhs(), op.getTransposedRhs(), emit.div(group, down), columns);
  auto leftOperand = [&](int64_t row, int64_t byte) -> Registers {
    if (!inShared(op.getLhs()))
      return pin(emit, leftFragment(role, op, row, byte));
    const bool transposed = op.getTransposedLhs();
    return {
        describe(ownPart(op.getLhs(), transposed, emit.rem(group, down), kMmaRows), transposed, row, byte)};
  };

  // A transposed operand is cut only between its slabs.
  const int64_t unit = op.getTransposedRhs() ? right.format.slabWidth / bytes : 8;
  const int64_t fitting = std::max<int64_t>(2 * (role.state.registersAtEntry() - kSpareRegisters), unit);
  int64_t width = std::min({columns, kMaxColumns, fitting}) / unit * unit;
  // Past 32 columns, the integer instructions come only in multiples of 16.
  while (columns % width != 0 || (element.isInteger() && width > 32 && width % 16 != 0))
    width -= unit;
  struct Block {
    SmallVector<Step> steps;
    SmallVector<int64_t> indices; ///< Of the instruction's accumulators, among the tile's registers.
  };
  SmallVector<Block> blocks;
  for (int64_t row = 0; row < shape[0]; row += kMmaRows * down)
    for (int64_t column = 0; column < columns; column += width) {
      Block &block = blocks.emplace_back();
      for (int64_t byte = 0; byte < depthBytes; byte += kMmaDepthBytes)
        block.steps.push_back({leftOperand(row, byte), describe(right, op.getTransposedRhs(), column, byte)});
      for (int64_t i = 0; i < width / 2; ++i)
        block.indices.push_back(layout.registerAt({row + (i / 2 % 2 * 8), column + (i / 4 * 8) + (i % 2)}));
    }

  // Ordinary writes to the instructions' registers must all come before the fence.
  const Value reused = op.getAddend() ? Value(op.getAddend()) : spentProduct(op);
  Registers addend = reused ? role.registers.at(reused) : Registers();
  if (op.getAddend() && isReadElsewhere(reused))
    for (Value &value : addend)
      value = copyOf(emit, value);
  addend = pin(emit, addend);
  NVVM::WgmmaFenceAlignedOp::create(emit);
  Registers result(layout.registerCount());
  for (const Block &block : blocks) {
    Registers initial;
    if (!addend.empty())
      initial = llvm::map_to_vector(block.indices, [&](int64_t i) { return addend[i]; });
    for (auto [i, value] : llvm::zip(block.indices, startProduct(emit, op, width, block.steps, initial)))
      result[i] = value;
  }
  NVVM::WgmmaGroupSyncAlignedOp::create(emit);
  return result;
}

Registers Wgmma::drain(RoleLowering &role, DrainOp op) const {
  const Registers &sums = role.registers.at(op.getSource());
  // NVVM's wait takes no operands, so LLVM would move uses of the accumulators above it.
  return role.emit.ptx(fmt::format("wgmma.wait_group.sync.aligned {};", op.getPending()), sums,
                       SmallVector<Type>(sums.size(), sums[0].getType()), sums.size());
}

constexpr Wgmma kWgmma;

} // namespace

const MmaStrategy &wgmmaStrategy() { return kWgmma; }

} // namespace moejit::compiler
