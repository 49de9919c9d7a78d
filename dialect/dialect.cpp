#include "dialect/tile.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FoldInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace moejit::tile {
namespace {

ParseResult parseShape(AsmParser &parser, SmallVector<int64_t> &shape, Type &element) {
  return failure(parser.parseDimensionList(shape) || parser.parseType(element));
}

void printShape(AsmPrinter &printer, ArrayRef<int64_t> shape, Type element) {
  printer.printDimensionList(shape);
  printer << (shape.empty() ? "" : "x") << element;
}

/// Whether `test` holds for an op that takes a window of a tensor.
bool anyAccess(Value tensor, function_ref<bool(Operation *)> test) {
  return llvm::any_of(tensor.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (isa<AwaitOp>(user))
      return anyAccess(user->getResult(use.getOperandNumber()), test);
    return isa<WindowOp>(user) && llvm::any_of(user->getUsers(), test);
  });
}

/// No thread runs what stands outside the roles, so MLIR's folders may not hoist constants out of one.
struct KeepConstantsInRoles final : DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;

  bool shouldMaterializeInto(Region *region) const override { return isa<RoleOp>(region->getParentOp()); }
};

} // namespace
} // namespace moejit::tile

#include "dialect/dialect.cpp.inc"
#include "dialect/enum.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/attrdef.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/typedef.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/op.cpp.inc"

namespace moejit::tile {

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialect/attrdef.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialect/typedef.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialect/op.cpp.inc"
      >();
  addInterfaces<KeepConstantsInRoles>();
}

Attribute LayoutAttr::parse(AsmParser &odsParser, Type /*odsType*/) {
  SmallVector<Layout::Axis> axes;
  auto parseDigit = [&] {
    Digit &digit = axes.back().emplace_back(Digit{1});
    if (odsParser.parseInteger(digit.size) ||
        (succeeded(odsParser.parseOptionalColon()) && odsParser.parseInteger(digit.threadStride)))
      return failure();
    return digit.size > 0 && digit.threadStride >= 0
               ? success()
               : odsParser.emitError(odsParser.getCurrentLocation(),
                                     "a digit needs a positive size and stride");
  };
  auto parseAxis = [&] {
    axes.emplace_back();
    return odsParser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseDigit);
  };
  if (odsParser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, parseAxis))
    return {};
  return get(odsParser.getContext(), Layout(axes));
}

void LayoutAttr::print(AsmPrinter &odsPrinter) const {
  const Layout layout = getLayout();
  odsPrinter << "<";
  llvm::interleaveComma(layout.axes(), odsPrinter, [&](const Layout::Axis &axis) {
    odsPrinter << "[";
    llvm::interleaveComma(axis, odsPrinter, [&](Digit digit) {
      odsPrinter << digit.size;
      if (!digit.inRegisters())
        odsPrinter << ":" << digit.threadStride;
    });
    odsPrinter << "]";
  });
  odsPrinter << ">";
}

int64_t WindowOp::extent(unsigned axis) {
  const Value index = getIndices()[axis];
  return inRegisters(index) ? shapeOf(index)[0] : getSpans()[axis];
}

bool DotOp::hasFourBits() { return isScaled() && elementOf(getLhs()).isInteger(8); }

int64_t DotOp::scaleGroup() { return elementOf(getLhsScales()).isInteger(8) ? 32 : 16; }

int64_t DotOp::depthBytes() {
  return shapeOf(getLhs())[getTransposedLhs() ? 0 : 1] * elementBytes(getLhs().getType());
}

ArrayRef<int64_t> shapeOf(Type type) {
  return TypeSwitch<Type, ArrayRef<int64_t>>(type)
      .Case<RankedTensorType, SharedType, WindowType, GlobalType, AccumulatorType>(
          [](auto shaped) { return shaped.getShape(); })
      .Default(ArrayRef<int64_t>());
}

Type elementOf(Type type) {
  return TypeSwitch<Type, Type>(type)
      .Case<RankedTensorType, SharedType, WindowType, GlobalType, AccumulatorType>(
          [](auto shaped) { return shaped.getElementType(); })
      .Default(type);
}

int64_t elementBytes(Type type) { return (elementOf(type).getIntOrFloatBitWidth() + 7) / 8; }

Type sumOf(Type element) {
  Builder types(element.getContext());
  return element.isInteger() ? Type(types.getI32Type()) : types.getF32Type();
}

Type registersOf(ArrayRef<int64_t> shape, Type element) {
  return shape.empty() ? element : RankedTensorType::get(shape, element);
}

Layout layoutOf(Value value) {
  if (!inRegisters(value))
    return {};
  return cast<LayoutAttr>(cast<RankedTensorType>(value.getType()).getEncoding()).getLayout();
}

BlockArgument argumentOf(Value value) {
  while (auto result = dyn_cast<OpResult>(value))
    value = result.getOwner()->getOperand(result.getResultNumber());
  return cast<BlockArgument>(value);
}

bool isWritten(Value value) {
  return anyAccess(argumentOf(value), llvm::IsaPred<StoreOp, AtomicOp, TicketsOp>);
}

bool isRead(Value value) {
  return anyAccess(argumentOf(value), [](Operation *access) {
    auto store = dyn_cast<StoreOp>(access);
    return !store || store.getCombiner();
  });
}

bool startsEarly(KernelOp kernel) {
  return kernel.walk([](AwaitOp) { return WalkResult::interrupt(); }).wasInterrupted();
}

bool isInConsumer(Operation *op) {
  auto role = op->getParentOfType<RoleOp>();
  return role && role.isConsumer();
}

bool isInProducer(Operation *op) {
  auto role = op->getParentOfType<RoleOp>();
  return role && role.isProducer();
}

bool isInIssuer(Operation *op) {
  auto role = op->getParentOfType<RoleOp>();
  return role && role.getIssuer();
}

} // namespace moejit::tile
