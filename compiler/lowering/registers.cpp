// Ops that stay inside one thread's registers.

#include "compiler/lowering/lowering.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

/// The ops that are one call of an intrinsic. The approximate ones are good to 2 ulps.
StringRef intrinsicOf(Operation *op) {
  return llvm::TypeSwitch<Operation *, StringRef>(op)
      .Case([](arith::DivFOp) { return "llvm.nvvm.div.full"; })
      .Case([](math::Exp2Op) { return "llvm.nvvm.ex2.approx.ftz"; })
      .Case([](math::Log2Op) { return "llvm.nvvm.lg2.approx.f"; })
      .Case([](math::FmaOp) { return "llvm.fma"; })
      .Case([](math::SqrtOp) { return "llvm.sqrt"; })
      .Case([](math::RsqrtOp) { return "llvm.nvvm.rsqrt.approx.f"; })
      .Case([](math::AbsFOp) { return "llvm.fabs"; })
      .Case([](math::FloorOp) { return "llvm.floor"; })
      .Case([](math::CeilOp) { return "llvm.ceil"; })
      .Case([](math::RoundEvenOp) { return "llvm.roundeven"; })
      .Case([](PermuteBytesOp) { return "llvm.nvvm.prmt"; })
      .Default(StringRef());
}

bool isE4m3(Value value) { return isa<Float8E4M3FNType>(elementOf(value)); }

bool areComplements(Value a, Value b) {
  const std::optional<int64_t> first = getConstantIntValue(a);
  return first && getConstantIntValue(b) == ~*first;
}

} // namespace

Value RoleLowering::floorDivide(Value a, Value b) {
  if (const int64_t divisor = getConstantIntValue(b).value_or(0); divisor > 0 && a.getType().isInteger(32)) {
    if (llvm::isPowerOf2_64(divisor))
      return arith::ShRSIOp::create(emit, a, emit.i32(llvm::Log2_64(divisor)));
    // For a negative a, floor(a / b) is ~(~a / b).
    const Value sign = arith::ShRSIOp::create(emit, a, emit.i32(31));
    return emit.bitXor(emit.div(emit.bitXor(a, sign), divisor), sign);
  }
  const Value zero = emit.zero(a.getType()), rest = arith::RemSIOp::create(emit, a, b);
  const Value inexact = arith::CmpIOp::create(emit, arith::CmpIPredicate::ne, rest, zero);
  const Value negative = arith::CmpIOp::create(emit, arith::CmpIPredicate::slt, emit.bitXor(a, b), zero);
  const Value correction = arith::ExtSIOp::create(emit, a.getType(), emit.both(inexact, negative));
  return emit.add(arith::DivSIOp::create(emit, a, b), correction);
}

/// Narrow floats go two at a time. Pairing neighbours leaves them packed as their next user wants.
Registers RoleLowering::lowerInPairs(Operation *op) {
  const Value source = op->getOperand(0), target = op->getResult(0);
  const Layout layout = layoutOf(source);
  Shape neighbour(layout.axes().size());
  for (size_t axis = neighbour.size(); axis-- > 0;)
    if (layout.run(axis) % 2 == 0) {
      neighbour[axis] = 1;
      break;
    }
  const int64_t distance = layout.registerAt(neighbour);
  Registers to(layout.registerCount());
  for (int64_t i = 0; i < std::ssize(to); ++i) {
    if (to[i])
      continue;
    auto pairOf = [&](Value operand) {
      return Registers{registers.at(operand)[i], registers.at(operand)[i + distance]};
    };
    Registers pair = pairOf(source);
    if (isE4m3(source) || isE4m3(target)) {
      pair = isE4m3(source) ? emit.fromE4m3(pair[0], pair[1]) : emit.toE4m3(pair[0], pair[1]);
    } else {
      const Registers operands = llvm::map_to_vector(
          op->getOperands(), [&](Value operand) { return emit.vectorOf(pairOf(operand)); });
      OperationState copy(op->getLoc(), op->getName(), operands, {VectorType::get(2, elementOf(target))},
                          op->getAttrs());
      pair = emit.elementsOf(isa<math::FmaOp>(op) ? emit.callPure(intrinsicOf(op), operands)
                                                  : emit.OpBuilder::create(copy)->getResult(0));
    }
    to[i] = pair[0];
    to[i + distance] = pair[1];
  }
  return to;
}

LogicalResult RoleLowering::lowerElementwise(Operation *op) {
  const bool isScalarConstant = isa<arith::ConstantOp>(op) && !inRegisters(op->getResult(0));
  const StringRef intrinsic = intrinsicOf(op);
  if (!isScalarConstant && intrinsic.empty() &&
      !(isa<arith::ArithDialect>(op->getDialect()) && op->hasTrait<OpTrait::Elementwise>()))
    return op->emitOpError("has no lowering");
  const Value result = op->getResult(0);
  const Type type = emit.registerType(result.getType());
  if (isa<arith::TruncFOp>(op) || (isa<arith::ExtFOp>(op) && isE4m3(op->getOperand(0))) ||
      (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, math::FmaOp>(op) && !type.isF32())) {
    Registers converted = lowerInPairs(op);
    registers[result] = std::move(converted);
    return success();
  }

  auto apply = [&](ArrayRef<Value> operands) -> Value {
    if (isa<arith::DivFOp>(op) && matchPattern(operands[0], m_OneFloat()))
      return emit.callPure("llvm.nvvm.rcp.approx.ftz.f", operands[1]);
    if (!intrinsic.empty())
      return emit.callPure(intrinsic, operands);
    if (isa<arith::OrIOp, arith::XOrIOp>(op) && type.isInteger(32) && getConstantIntValue(operands[1]))
      if (auto masked = operands[0].getDefiningOp<arith::AndIOp>();
          masked && getConstantIntValue(masked.getRhs()))
        return emit.maskThen(masked.getLhs(), masked.getRhs(), operands[1], isa<arith::XOrIOp>(op));
    if (isa<arith::OrIOp>(op) && type.isInteger(32))
      if (auto a = operands[0].getDefiningOp<arith::AndIOp>(), b = operands[1].getDefiningOp<arith::AndIOp>();
          a && b && areComplements(a.getRhs(), b.getRhs()))
        return emit.selectBits(a.getRhs(), a.getLhs(), b.getLhs());
    if (isa<arith::FloorDivSIOp>(op))
      return floorDivide(operands[0], operands[1]);
    if (isa<arith::FPToSIOp>(op))
      return emit.toInteger(operands[0], type);
    if (isScalarConstant && isE4m3(result)) {
      const APFloat value = cast<FloatAttr>(cast<arith::ConstantOp>(op).getValue()).getValue();
      return arith::ConstantOp::create(emit, emit.getIntegerAttr(type, value.bitcastToAPInt()));
    }
    OperationState copy(op->getLoc(), op->getName(), operands, type, op->getAttrs());
    return emit.OpBuilder::create(copy)->getResult(0);
  };
  // A broadcast repeats registers. Work on repeated operands is done once.
  DenseMap<Registers, Value> done;
  Registers results;
  for (int64_t i = 0, count = layoutOf(result).registerCount(); i < count; ++i) {
    const Registers operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return registers.at(operand)[inRegisters(operand) ? i : 0];
    });
    Value &value = done[operands];
    results.push_back(value = value ? value : apply(operands));
  }
  registers[result] = std::move(results);
  return success();
}

void RoleLowering::lower(IotaOp op) {
  const Layout layout = layoutOf(op);
  const Value start = threadPosition(layout, 0);
  registers[op] = llvm::map_to_vector(layout.registerPositions(),
                                      [&](const Shape &position) { return emit.add(start, position[0]); });
}

void RoleLowering::lower(SplitBitsOp op) {
  Registers parts = emit.unpack(registers.at(op.getSource()), emit.registerType(op.getType()));
  registers[op] = std::move(parts);
}

/// The layouts were chosen so that these ops only rename registers.
void RoleLowering::lowerRearrangement(Operation *op) {
  const Value result = op->getResult(0);
  const Layout from = layoutOf(op->getOperand(0));
  const ArrayRef<int64_t> extents = shapeOf(op->getOperand(0));
  Registers renamed;
  for (Shape position : layoutOf(result).registerPositions()) {
    Value source = op->getOperand(0);
    if (isa<TransposeOp>(op))
      std::swap(position[0], position[1]);
    if (auto slice = dyn_cast<SliceOp>(op))
      position[slice.getAxis()] += slice.getStartAttr().getInt();
    if (auto concat = dyn_cast<ConcatOp>(op)) {
      source = op->getOperand(position[concat.getAxis()] / extents[concat.getAxis()]);
      position[concat.getAxis()] %= extents[concat.getAxis()];
    }
    // A broadcast axis has no digits in the source, so its position is not looked at.
    renamed.push_back(
        registers.at(source)[isa<ReshapeOp, ByteCastOp>(op) ? renamed.size() : from.registerAt(position)]);
  }
  registers[result] = std::move(renamed);
}

} // namespace moejit::compiler
