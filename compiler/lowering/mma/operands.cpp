#include "compiler/lowering/mma/operands.h"

#include "compiler/lowering/mma/strategy.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

LogicalResult checkOperands(RoleLowering &role, DotOp op) {
  const int64_t depthBytes = op.depthBytes();
  if (depthBytes % kMmaDepthBytes != 0)
    return op.emitOpError() << "needs a depth that is a multiple of " << kMmaDepthBytes << " bytes, but has "
                            << depthBytes;
  for (const Value operand : {op.getLhs(), op.getRhs()})
    if (const auto found = role.views.find(operand); found != role.views.end()) {
      const SharedView &view = found->second;
      if (!view.format.swizzled || (view.row.bits | view.row.offset.constant) % 8 != 0 ||
          (view.byte.bits | view.byte.offset.constant) % kMmaDepthBytes != 0)
        return op.emitOpError()
               << "needs an operand, and the tile that it is cut from, to be known to start and "
               << "end at multiples of 8 rows and " << kMmaDepthBytes << " bytes";
    }
  return success();
}

Registers leftFragment(RoleLowering &role, DotOp op, int64_t row, int64_t byte) {
  const int64_t bytes = elementBytes(op.getLhs().getType());
  Registers words;
  for (const int64_t half : {0, 16})
    for (const int64_t lower : {0, 8}) {
      const int64_t first = layoutOf(op.getLhs()).registerAt({row + lower, (byte + half) / bytes});
      words.append(role.emit.pack(ArrayRef(role.registers.at(op.getLhs())).slice(first, 4 / bytes)));
    }
  return words;
}

static Value describe(RoleLowering &role, const SharedView &view, int64_t row, int64_t byte,
                      uint64_t moreBits) {
  Instructions &emit = role.emit;
  // The hardware applies the XOR itself. Fields count 16-byte units: the address, then at bit 32 the distance
  // between groups of 8 rows. The top two bits name the slab's width.
  const int64_t width = view.format.slabWidth;
  const uint64_t mode = width == 128 ? 1 : width == 64 ? 2 : 3;
  const auto fields =
      static_cast<int64_t>(mode << 62 | static_cast<uint64_t>(8 * width / 16) << 32 | moreBits);
  const Offset offset = role.unswizzled(view, row, byte);
  const Value start = emit.div(emit.bitAnd(emit.add(view.start.base, offset.base), 0x3FFFF), 16);
  // One wide addition is one instruction. Filling the two words apart takes three.
  return arith::AddIOp::create(emit, arith::ExtUIOp::create(emit, emit.getI64Type(), start),
                               emit.i64(fields + ((view.start.constant + offset.constant) / 16)));
}

Value descriptor(RoleLowering &role, const SharedView &view, int64_t row, int64_t byte, uint64_t moreBits) {
  return describe(role, view, row, byte, 1 << 16 | moreBits);
}

Value transposedDescriptor(RoleLowering &role, const SharedView &view, int64_t line, int64_t depthByte) {
  constexpr int64_t kElementBytes = 2;
  // The field at bit 16 is otherwise unused. Here it is the distance between slabs.
  return describe(role, view, depthByte / kElementBytes, line * kElementBytes,
                  view.format.slabBytes() / 16 << 16);
}

Value scaleWord(RoleLowering &role, Value scales, int64_t line, int64_t word) {
  constexpr int64_t kPerWord = 4;
  const Layout layout = layoutOf(scales);
  Registers bytes(kPerWord, role.emit.zero(role.emit.getI8Type()));
  for (int64_t i = 0; i < std::min(kPerWord, shapeOf(scales)[1] - (word * kPerWord)); ++i)
    bytes[i] = role.registers.at(scales)[layout.registerAt({line, (word * kPerWord) + i})];
  return role.emit.pack(bytes)[0];
}

const char *ptxOperandType(Type element) {
  return element.isBF16() ? "bf16" : element.isF16() ? "f16" : element.isInteger() ? "s8" : "e4m3";
}

const char *ptxSumType(Type element) { return element.isInteger() ? "s32" : "f32"; }

} // namespace moejit::compiler
