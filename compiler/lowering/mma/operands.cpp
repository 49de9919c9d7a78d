#include "compiler/lowering/mma/operands.h"

#include "compiler/lowering/mma/strategy.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

LogicalResult checkOperands(RoleLowering &role, DotOp op) {
  const int64_t depthBytes = shapeOf(op.getLhs())[1] * elementBytes(op.getLhs().getType());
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

const char *ptxOperandType(Type element) {
  return element.isBF16() ? "bf16" : element.isF16() ? "f16" : element.isInteger() ? "s8" : "e4m3";
}

const char *ptxSumType(Type element) { return element.isInteger() ? "s32" : "f32"; }

} // namespace moejit::compiler
