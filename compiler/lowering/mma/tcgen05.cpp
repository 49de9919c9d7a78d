// Products by `tcgen05.mma`. One thread starts them, and the tensor cores sum them in tensor memory. They
// read the right operand from shared memory. A left operand in registers, and scales, go to tensor memory
// first.

#include "compiler/lowering/accumulators.h"
#include "compiler/lowering/mma/operands.h"
#include "compiler/lowering/mma/strategy.h"
#include "compiler/lowering/tensor_instructions.h"
#include "compiler/ordering/attributes.h"

#include <fmt/format.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kMaxColumns = 256;
/// All that tells a descriptor of shared memory from one for `wgmma`.
constexpr uint64_t kDescriptorVersion = uint64_t{1} << 46;

/// One instruction's part of a product.
struct Part {
  int64_t row, rows, column, columns, byte;
};

/// Of the groups that share a scale, the first that a part covers.
int64_t firstGroupOf(DotOp op, const Part &part) {
  return part.byte * (op.hasFourBits() ? 2 : 1) / op.scaleGroup();
}

std::string kindOf(DotOp op) {
  const Type element = elementOf(op.getLhs());
  if (op.isScaled())
    return fmt::format("{}.block_scale.block{}",
                       !op.hasFourBits()       ? "mxf8f6f4"
                       : op.scaleGroup() == 16 ? "mxf4nvf4"
                                               : "mxf4",
                       op.scaleGroup());
  return element.isInteger() ? "i8" : elementBytes(element) == 1 ? "f8f6f4" : "f16";
}

/// The instruction descriptor.
int64_t describe(DotOp op, const Part &part) {
  // Each kind numbers its types. f16 and e4m3 have 0, and bf16, signed bytes and E2M1 have 1.
  const int64_t type = elementOf(op.getLhs()).isBF16() || elementOf(op.getLhs()).isInteger() ? 1 : 0;
  const int64_t common = type << 7 | type << 10 | part.columns / 8 << 17 | part.rows / 16 << 24;
  if (!op.isScaled())
    return common | (elementOf(op).isInteger() ? 2 : 1) << 4;
  const int64_t firstByte = firstGroupOf(op, part) % TensorScales::kGroupsPerWord;
  return common | firstByte << 4 | (op.scaleGroup() == 32 ? 1 : 0) << 23 | firstByte << 29;
}

SmallVector<Part> partsOf(DotOp op) {
  const int64_t rows = instructionRowsFor(op, op.getType()), depthBytes = op.depthBytes();
  SmallVector<Part> parts;
  for (int64_t row = 0; row < shapeOf(op)[0]; row += rows)
    for (int64_t column = 0; column < shapeOf(op)[1];) {
      int64_t columns = std::min(shapeOf(op)[1] - column, kMaxColumns);
      // Past 32 columns, the integer instructions come only in multiples of 16.
      if (elementOf(op).isInteger() && columns > 32)
        columns -= columns % 16;
      for (int64_t byte = 0; byte < depthBytes; byte += kMmaDepthBytes)
        parts.push_back({row, rows, column, columns, byte});
      column += columns;
    }
  return parts;
}

/// Where a part's rows start in a matrix. The second 64 rows of a block start at lane 16.
int64_t offsetIn(TensorMatrix matrix, const Part &part) {
  return (part.row / kTensorLanes * matrix.blockColumns()) + (part.row % kTensorLanes / 4 * kLaneStep);
}

void issue(RoleLowering &role, DotOp op, Value accumulator, Value buffer) {
  Instructions &emit = role.emit;
  const TensorOperands stored(op);
  const Value start = emit.bitAnd(accumulator, ~kEmptyBit),
              holdsSums = emit.below(accumulator, emit.i32(kEmptyBit));
  auto inSharedMemory = [&](Value operand, int64_t line, const Part &part) {
    return descriptor(role, role.views.at(operand), line, part.byte, kDescriptorVersion);
  };
  auto scalesAt = [&](int64_t first, const TensorScales &scales, int64_t line, const Part &part) {
    const int64_t word = firstGroupOf(op, part) / TensorScales::kGroupsPerWord;
    return emit.add(buffer, first + (word * scales.columnsPerWord()) + (line / kWarp));
  };
  for (const Part &part : partsOf(op)) {
    Registers operands{
        emit.add(start, offsetIn(TensorMatrix::ofAccumulator(op.getType()), part) + part.column),
        inShared(op.getLhs()) ? inSharedMemory(op.getLhs(), part.row, part)
                              : emit.add(buffer, offsetIn(stored.lhs, part) + (part.byte / 4)),
        inSharedMemory(op.getRhs(), part.column, part), emit.i32(describe(op, part)),
        emit.orTrue(part.byte == 0 ? holdsSums : Value())};
    if (op.isScaled())
      operands.append({scalesAt(stored.lhsScalesColumn(), stored.lhsScales, part.row, part),
                       scalesAt(stored.rhsScalesColumn(), stored.rhsScales, part.column, part)});
    emit.ptx(fmt::format("tcgen05.mma.cta_group::1.kind::{} [$0], {}, $2, $3, {}$4;", kindOf(op),
                         inShared(op.getLhs()) ? "$1" : "[$1]", op.isScaled() ? "[$5], [$6], " : ""),
             operands);
  }
}

void storeLeftOperand(RoleLowering &role, DotOp op, Value buffer) {
  const TensorMatrix matrix = TensorOperands(op).lhs;
  // Warpgroups that split the columns of a product hold the same rows.
  const int64_t copyWarps = ((role.threads - 1) & ~layoutOf(op.getLhs()).threadBits()) / kWarp;
  role.emit.when(role.emit.equals(role.emit.bitAnd(role.warp, copyWarps), 0), [&] {
    forEachRowGroup(role, op.getType(), matrix, buffer, [&](int64_t row, Offset address) {
      Registers words;
      for (int64_t byte = 0; byte < 4 * matrix.words; byte += kMmaDepthBytes)
        words.append(leftFragment(role, op, row, byte));
      storeTensor(role.emit, kOperandFragment, address, words);
    });
  });
}

/// Each warp of one warpgroup writes all scales to its own quarter.
void storeScales(RoleLowering &role, Value scales, Offset to, int64_t warpgroup) {
  Instructions &emit = role.emit;
  constexpr int64_t kWarps = kWarpgroup / kWarp;
  const TensorScales stored(scales);
  const int64_t period = layoutOf(scales).period(0);
  emit.when(emit.equals(emit.div(role.warp, kWarps), warpgroup), [&] {
    const Value ownPeriod = emit.div(emit.rem(role.thread, kWarp), period);
    Registers words;
    for (int64_t word = 0; word < stored.words; ++word)
      for (int64_t first = 0; first < stored.columnsPerWord() * kWarp; first += kWarp) {
        // Where lanes hold copies of one another's lines, each picks its own line here.
        Value own = first < stored.rows ? scaleWord(role, scales, first, word) : emit.i32(0);
        for (int64_t line = first + period; line < std::min(first + kWarp, stored.rows); line += period)
          own = emit.select(emit.equals(ownPeriod, (line - first) / period),
                            scaleWord(role, scales, line, word), own);
        words.push_back(own);
      }
    const Value quarter = emit.mul(emit.rem(role.warp, kWarps), kWarp * kLaneStep);
    storeTensor(emit, kLaneFragment, {emit.add(to.base, quarter), to.constant}, words);
  });
}

class Tcgen05 final : public MmaStrategy {
public:
  bool isAvailable(Operation *op) const override { return TensorMemoryMap::of(op).has_value(); }
  bool isAsynchronous() const override { return true; }
  bool readsThroughAsyncProxy() const override { return true; }
  int64_t instructionsPerStep(int64_t /*sums*/) const override { return 16; }

  Layout scaleLayout(const Layout &sums, unsigned axis, int64_t groups) const override {
    const int64_t lines = sums.shape()[axis], lanes = std::gcd(lines, kWarp);
    return Layout({{{lanes, 1}, {lines / lanes}}, {{groups}}});
  }

  Registers multiply(RoleLowering &role, DotOp op) const override;
};

Registers Tcgen05::multiply(RoleLowering &role, DotOp op) const {
  Instructions &emit = role.emit;
  const Value accumulator = role.registers.at(op.getAddend())[0];
  if (role.isConsumer()) {
    const TensorOperands stored(op);
    const Value buffer = stored.columns() > 0 ? role.nextOperandBuffer() : Value();
    if (inRegisters(op.getLhs()))
      storeLeftOperand(role, op, buffer);
    if (op.isScaled()) {
      storeScales(role, op.getLhsScales(), {buffer, stored.lhsScalesColumn()}, 0);
      storeScales(role, op.getRhsScales(), {buffer, stored.rhsScalesColumn()},
                  (role.threads / kWarpgroup) - 1);
    }
    if (buffer)
      awaitTensorStores(emit);
    role.startOwnProduct([&] { issue(role, op, accumulator, buffer); });
    if (op->hasAttr(kBlockingAttr))
      role.awaitOwnProducts(0);
  } else {
    emit.inOneThread(role.warp, [&] {
      fenceAfterSync(emit);
      issue(role, op, accumulator, nullptr);
    });
  }
  return {emit.bitAnd(accumulator, ~kEmptyBit)};
}

constexpr Tcgen05 kTcgen05;

} // namespace

const MmaStrategy &tcgen05Strategy() { return kTcgen05; }

} // namespace moejit::compiler
