#include "compiler/tensor_memory.h"

#include "compiler/shared_format.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr llvm::StringLiteral kMapAttr = "tile.tensor_memory";

// The ISA names no alignment. These are what kernels keep to that are known to run.
constexpr int64_t kMatrixAlignment = 16, kScaleAlignment = 4;

constexpr std::array<std::pair<llvm::StringLiteral, int64_t TensorMemoryMap::*>, 7> kFields{{
    {"columns", &TensorMemoryMap::columns},
    {"slots", &TensorMemoryMap::slots},
    {"slot_columns", &TensorMemoryMap::slotColumns},
    {"accumulator_columns", &TensorMemoryMap::accumulatorColumns},
    {"operand_buffers", &TensorMemoryMap::operandBuffers},
    {"operand_columns", &TensorMemoryMap::operandColumns},
    {"instruction_rows", &TensorMemoryMap::instructionRows},
}};

KernelOp kernelOf(Operation *op) {
  return isa<KernelOp>(op) ? cast<KernelOp>(op) : op->getParentOfType<KernelOp>();
}

} // namespace

std::optional<TensorMemoryMap> TensorMemoryMap::of(Operation *kernelOrInside) {
  const auto stored = kernelOf(kernelOrInside)->getAttrOfType<DictionaryAttr>(kMapAttr);
  if (!stored)
    return std::nullopt;
  TensorMemoryMap map;
  for (const auto &[name, field] : kFields)
    if (const auto value = stored.getAs<IntegerAttr>(name))
      map.*field = value.getInt();
  return map;
}

void TensorMemoryMap::attachTo(KernelOp kernel) const {
  Builder builder(kernel);
  NamedAttrList stored;
  for (const auto &[name, field] : kFields)
    stored.append(name, builder.getI64IntegerAttr(this->*field));
  kernel->setAttr(kMapAttr, stored.getDictionary(kernel.getContext()));
}

TensorMatrix TensorMatrix::ofAccumulator(Type type) { return {shapeOf(type)[0], shapeOf(type)[1]}; }

int64_t TensorMatrix::blockColumns() const { return alignUp(words, kMatrixAlignment); }

int64_t TensorMatrix::columns() const { return llvm::divideCeilSigned(rows, kTensorLanes) * blockColumns(); }

TensorScales::TensorScales(Value scales) {
  if (scales) {
    rows = shapeOf(scales)[0];
    words = llvm::divideCeilSigned(shapeOf(scales)[1], kGroupsPerWord);
  }
}

int64_t TensorScales::columnsPerWord() const {
  return alignUp(llvm::divideCeilSigned(rows, kWarp), kScaleAlignment);
}

TensorOperands::TensorOperands(DotOp dot)
    : lhs{inRegisters(dot.getLhs()) ? shapeOf(dot.getLhs())[0] : 0,
          shapeOf(dot.getLhs())[1] * elementBytes(dot.getLhs().getType()) / 4},
      lhsScales(dot.getLhsScales()), rhsScales(dot.getRhsScales()) {}

int64_t TensorOperands::columns() const {
  return alignUp(rhsScalesColumn() + rhsScales.columns(), kMatrixAlignment);
}

int64_t instructionRowsFor(Operation *op, Type sums) {
  const std::optional<TensorMemoryMap> map = TensorMemoryMap::of(op);
  return map && shapeOf(sums)[0] % map->instructionRows == 0 ? map->instructionRows : kTensorLanes / 2;
}

std::optional<Layout> productLayout(Operation *op, Type sums) {
  const auto layoutFor =
      instructionRowsFor(op, sums) == kTensorLanes ? Layout::tallAccumulator : Layout::accumulator;
  return layoutFor(shapeOf(sums)[0], shapeOf(sums)[1], static_cast<int64_t>(kernelOf(op).getWarpgroups()));
}

int64_t controlBytes(KernelOp kernel) {
  return TensorMemoryMap::of(kernel) ? TensorControl::kBytes : Control::kBytes;
}

} // namespace moejit::compiler
