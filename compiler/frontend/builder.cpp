#include "compiler/frontend/builder.h"

#include "llvm/ADT/StringSwitch.h"

#include <fmt/ranges.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kMaxOps = 100'000;
constexpr double kMaxTileElements = 1 << 20;
constexpr size_t kMaxTileAxes = 16;

/// An operator's op for integers and for floats. Empty where it has none.
struct Operator {
  std::string_view symbol, integers, floats;
};
constexpr std::array<Operator, 12> kOperators{{
    {"+", "arith.addi", "arith.addf"},
    {"-", "arith.subi", "arith.subf"},
    {"*", "arith.muli", "arith.mulf"},
    {"/", "", "arith.divf"},
    {"//", "arith.floordivsi", ""},
    {"&", "arith.andi", ""},
    {"|", "arith.ori", ""},
    {"^", "arith.xori", ""},
    {"<<", "arith.shli", ""},
    {">>", "arith.shrsi", ""},
    {"maximum", "arith.maxsi", "arith.maxnumf"},
    {"minimum", "arith.minsi", "arith.minnumf"},
}};

struct Comparison {
  std::string_view symbol;
  arith::CmpIPredicate integers;
  arith::CmpFPredicate floats;
};
constexpr std::array<Comparison, 6> kComparisons{{
    {"<", arith::CmpIPredicate::slt, arith::CmpFPredicate::OLT},
    {"<=", arith::CmpIPredicate::sle, arith::CmpFPredicate::OLE},
    {">", arith::CmpIPredicate::sgt, arith::CmpFPredicate::OGT},
    {">=", arith::CmpIPredicate::sge, arith::CmpFPredicate::OGE},
    {"==", arith::CmpIPredicate::eq, arith::CmpFPredicate::OEQ},
    {"!=", arith::CmpIPredicate::ne, arith::CmpFPredicate::UNE},
}};

std::string describe(Value value) { return Object(value).describe(); }

/// What to do about an operator or function that a dtype lacks.
std::string_view cureFor(std::string_view symbol, DType dtype) {
  if (symbol == "**")
    return "; multiply, or use exp2 and log2";
  if (llvm::is_contained({"&", "|", "^", "~", "<<", ">>", "//", "not"}, symbol))
    return "";
  const bool isInteger = dtype < DType::F16 || dtype == DType::U8;
  return symbol == "/" && isInteger ? "; use //, or convert as in f32(x)" : "; convert first, as in f32(x)";
}

/// NumPy's rule. Extents that do not fit are left for the broadcast to reject.
Shape commonShape(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  Shape shape(a.size() >= b.size() ? a : b);
  for (auto [extent, other] : llvm::zip(llvm::reverse(shape), llvm::reverse(a.size() >= b.size() ? b : a)))
    extent = std::max(extent, other);
  return shape;
}

} // namespace

void Builder::verify(Operation *op) {
  if (++opCount > kMaxOps)
    reject("a kernel unrolls to at most {} operations", kMaxOps);
  for (const Type type : op->getResultTypes()) {
    if (shapeOf(type).size() > kMaxTileAxes)
      reject("a tile has at most {} axes, but this has {}", kMaxTileAxes, shapeOf(type).size());
    const double elements = llvm::product_of(shapeOf(type), 1.0);
    if (!isa<GlobalType>(type) && elements > kMaxTileElements)
      reject("a tile has at most {:.0f} elements, but this has {:.0f}", kMaxTileElements, elements);
  }
  errors.check(op->getName().verifyInvariants(op));
}

Value Builder::constant(const Object &number, Type type) {
  const Object real = foldBinary("*", number, 1.0);
  if (type.isFloat())
    return make<arith::ConstantOp>(getFloatAttr(type, *real.get<double>()));
  const int64_t value = number.get<bool>() ? *number.get<bool>() : number.integer("a number among integers");
  const unsigned bits = type.getIntOrFloatBitWidth();
  if (bits == 1 || type.isUnsignedInteger() ? !llvm::isUIntN(bits, value) : !llvm::isIntN(bits, value))
    reject("{} does not fit {}", value, nameOf(dtypeOf(type)));
  if (type.isUnsignedInteger())
    return castBytes(constant(llvm::SignExtend64(value, bits), getI8Type()), type);
  return make<arith::ConstantOp>(getIntegerAttr(type, value));
}

Value Builder::castBytes(Value value, Type element) {
  if (!elementOf(value).isInteger(8) || !element.isInteger(8) || elementOf(value) == element)
    return value;
  return make<ByteCastOp>(registersOf(shapeOf(value), element), value);
}

Value Builder::fromMemory(Value value) {
  return dtypeOf(value.getType()) == DType::Bool ? convert(castBytes(value, getI8Type()), DType::Bool)
                                                 : value;
}

Value Builder::toMemory(Value value) {
  if (dtypeOf(value.getType()) != DType::Bool)
    return value;
  return castBytes(convert(value, DType::I8), storedTypeOf(DType::Bool, getContext()));
}

Value Builder::registers(const Object &object, Type like) {
  if (object.isNumber()) {
    const Type natural =
        object.get<double>() ? Type(getF32Type()) : getIntegerType(object.get<bool>() ? 1 : 32);
    return constant(object, like ? typeOf(dtypeOf(like), getContext()) : natural);
  }
  if (const auto *span = object.items(Group::Span)) {
    const Value steps = make<IotaOp>(registersOf((*span)[1].integer(""), getI32Type()));
    return binary("+", (*span)[0], steps);
  }
  const Value value = object.value();
  if (!value || isa<GlobalType, RingType>(value.getType()))
    reject("expected a number or a tile, but got {}{}", object.describe(),
           object.items(Group::Window)                   ? "; load or fetch it first"
           : std::holds_alternative<std::string>(object) ? "; for a run-time extent, write x.shape[axis]"
                                                         : "");
  return inShared(value) ? fromMemory(make<ReadOp>(registersOf(shapeOf(value), elementOf(value)), value))
                         : value;
}

Value Builder::tile(const Object &object, std::string_view what) {
  const Value value = object.value() && inShared(object.value()) ? object.value() : registers(object);
  if (shapeOf(value).empty())
    reject("{} must be a tile, but is {}", what, object.describe());
  return value;
}

Value Builder::scalar(const Object &object, DType dtype, std::string_view what) {
  const Type type = typeOf(dtype, getContext());
  if (object.isNumber())
    return constant(object, type);
  if (!object.value() || object.value().getType() != type)
    reject("{} must be one {}, but is {}", what, nameOf(dtype), object.describe());
  return object.value();
}

Value Builder::window(const Object &object) {
  const auto *items = object.items(Group::Window);
  const Value tensor = items ? items->front().value() : object.value();
  if (!tensor || !isa<GlobalType>(tensor.getType()))
    reject("expected a tensor or a window of one, but got {}", object.describe());

  SmallVector<Value> indices;
  Shape spans, shape;
  for (auto [axis, extent] : llvm::enumerate(shapeOf(tensor))) {
    const Object *index = items && axis + 1 < items->size() ? &(*items)[axis + 1] : nullptr;
    if (!index || index->items(Group::Whole)) {
      if (ShapedType::isDynamic(extent))
        reject("axis {} has a run-time extent, so it needs an index or a span", axis);
      indices.push_back(registers(int64_t{0}));
      spans.push_back(extent);
    } else if (const auto *span = index->items(Group::Span)) {
      indices.push_back(scalar((*span)[0], DType::I32, "a span's start"));
      spans.push_back((*span)[1].integer(""));
    } else {
      indices.push_back(registers(*index));
      spans.push_back(0);
      if (!elementOf(indices.back()).isInteger(32) || shapeOf(indices.back()).size() > 1)
        reject("an index must be a span, an i32 or a vector of i32, but is {}", index->describe());
    }
    if (spans.back() > 0 || inRegisters(indices.back()))
      shape.push_back(spans.back() > 0 ? spans.back() : shapeOf(indices.back())[0]);
  }
  return make<WindowOp>(WindowType::get(getContext(), shape, elementOf(tensor)), tensor, indices, spans);
}

Value Builder::broadcast(Value value, ArrayRef<int64_t> shape) {
  Shape from(shapeOf(value));
  auto fits = [](auto pair) { return std::get<0>(pair) == 1 || std::get<0>(pair) == std::get<1>(pair); };
  if (from.size() > shape.size() || !llvm::all_of(llvm::zip(llvm::reverse(from), llvm::reverse(shape)), fits))
    reject("cannot broadcast {} to [{}]", describe(value), fmt::join(shape, ", "));
  if (!from.empty()) {
    from.insert(from.begin(), shape.size() - from.size(), 1);
    value = reshape(value, from);
  }
  return shapeOf(value) == shape ? value : make<BroadcastOp>(registersOf(shape, elementOf(value)), value);
}

Value Builder::reshape(Value value, ArrayRef<int64_t> shape) {
  if (shapeOf(value) == shape)
    return value;
  if (shape.empty())
    reject("a tile cannot become a scalar by indexing or reshaping; reduce it, or load the element");
  if (inShared(value) && shapeOf(value).back() == shape.back() && !value.getDefiningOp<ViewOp>())
    return make<ReshapeOp>(SharedType::get(getContext(), shape, elementOf(value)), value);
  // Going back to the source skips a shape that the layout might not fit.
  if (auto earlier = value.getDefiningOp<ReshapeOp>())
    return reshape(registers(earlier.getSource()), shape);
  value = registers(value);
  return make<ReshapeOp>(registersOf(shape, elementOf(value)), value);
}

Value Builder::transpose(const Object &matrix) {
  const Value value = registers(tile(matrix, "what is transposed"));
  if (auto earlier = value.getDefiningOp<TransposeOp>())
    return earlier.getSource();
  const Shape shape(llvm::reverse(shapeOf(value)));
  return make<TransposeOp>(registersOf(shape, elementOf(value)), value);
}

Value Builder::convert(const Object &object, DType dtype) {
  const Type to = typeOf(dtype, getContext());
  if (object.isNumber() && dtype != DType::E4M3 && (to.isFloat() || !object.get<double>()))
    return constant(object, to);
  const Value value = registers(object);
  const Type from = elementOf(value), result = registersOf(shapeOf(value), to);
  if (from == to)
    return value;
  if (from.isUnsignedInteger()) {
    const Value wide = convert(castBytes(value, getI8Type()), DType::I32);
    return convert(binary("&", wide, int64_t{UINT8_MAX}), dtype);
  }
  if (dtype == DType::U8 && from.isFloat()) {
    const Value positive = binary("maximum", convert(value, DType::I32), int64_t{0});
    return convert(binary("minimum", positive, int64_t{UINT8_MAX}), dtype);
  }
  if (dtype == DType::U8)
    return castBytes(convert(value, DType::I8), to);
  if (dtype == DType::Bool)
    return binary("!=", from.isFloat() ? convert(value, DType::F32) : value, int64_t{0});
  if (from.isInteger(1))
    return convert(make<arith::ExtUIOp>(registersOf(shapeOf(value), getI32Type()), value).getResult(), dtype);
  if (from.isInteger() && to.isInteger())
    return from.getIntOrFloatBitWidth() < to.getIntOrFloatBitWidth()
               ? Value(make<arith::ExtSIOp>(result, value))
               : make<arith::TruncIOp>(result, value);
  // All other conversions go through f32, which holds every narrower float exactly.
  if (to.isF32())
    return from.isFloat() ? Value(make<arith::ExtFOp>(result, value)) : make<arith::SIToFPOp>(result, value);
  const Value wide = convert(value, DType::F32);
  return to.isFloat() ? Value(make<arith::TruncFOp>(result, wide)) : make<arith::FPToSIOp>(result, wide);
}

std::pair<Value, Value> Builder::unify(std::string_view symbol, const Object &left, const Object &right) {
  Value a, b;
  if (left.isNumber() && (!right.isNumber() || right.get<double>())) {
    b = registers(right);
    a = registers(left, b.getType());
  } else {
    a = registers(left);
    b = registers(right, a.getType());
  }
  if (elementOf(a) != elementOf(b))
    reject("{} needs operands of one dtype, but got {} and {}; convert one, as in f32(x)", symbol,
           describe(a), describe(b));
  const Shape shape = commonShape(shapeOf(a), shapeOf(b));
  return {broadcast(a, shape), broadcast(b, shape)};
}

Value Builder::select(const Object &condition, const Object &left, const Object &right) {
  const Value mask = registers(condition);
  if (!elementOf(mask).isInteger(1))
    reject("a condition must be bool, but is {}", condition.describe());
  const auto [a, b] = unify("where", left, right);
  const Shape shape = commonShape(shapeOf(mask), shapeOf(a));
  const std::array operands{broadcast(mask, shape), broadcast(a, shape), broadcast(b, shape)};
  return make<arith::SelectOp>(operands[0], operands[1], operands[2]);
}

Value Builder::multiplyAdd(const Object &left, const Object &right, const Object &addend) {
  const auto [a, b] = unify("fma", left, right);
  const auto [wide, c] = unify("fma", a, addend);
  if (const DType dtype = dtypeOf(c.getType()); !elementOf(c).isFloat() || dtype == DType::E4M3)
    reject("fma is not defined on {}", nameOf(dtype));
  return make<math::FmaOp>(wide, broadcast(b, shapeOf(c)), c);
}

Value Builder::permuteBytes(const Object &low, const Object &high, const Object &selector) {
  const auto [a, b] = unify("permute_bytes", registers(low), registers(high));
  const auto [wide, c] = unify("permute_bytes", a, selector);
  if (!elementOf(c).isInteger(32))
    reject("permute_bytes takes i32, but got {}", nameOf(dtypeOf(c.getType())));
  return make<PermuteBytesOp>(wide, broadcast(b, shapeOf(c)), c);
}

Value Builder::binary(std::string_view symbol, const Object &left, const Object &right) {
  if (symbol == "%") {
    if (const Value value = unify(symbol, left, right).first; elementOf(value).isFloat())
      reject("% is not defined on {}", nameOf(dtypeOf(value.getType())));
    return binary("-", left, binary("*", binary("//", left, right), right));
  }
  if (symbol == "//" && right.isNumber() && !right.truth(""))
    reject("division of {} by zero", left.describe());
  const auto [a, b] = unify(symbol, left, right);
  const DType dtype = dtypeOf(a.getType());
  if (dtype == DType::U8 && symbol != "/") {
    const Value left32 = convert(a, DType::I32), result = binary(symbol, left32, convert(b, DType::I32));
    return elementOf(result).isInteger(1) ? result : convert(result, dtype);
  }
  const bool floats = elementOf(a).isFloat();
  const bool allowed = dtype == DType::Bool ? llvm::is_contained({"&", "|", "^", "==", "!="}, symbol)
                       : symbol == "/"      ? dtype == DType::F32
                                            : dtype != DType::E4M3;
  for (const Comparison &comparison : kComparisons)
    if (allowed && comparison.symbol == symbol)
      return floats ? Value(make<arith::CmpFOp>(comparison.floats, a, b))
                    : make<arith::CmpIOp>(comparison.integers, a, b);
  for (const Operator &entry : kOperators) {
    const std::string_view name = floats ? entry.floats : entry.integers;
    if (allowed && entry.symbol == symbol && !name.empty()) {
      Operation *op = OpBuilder::create(getLoc(), getStringAttr(name), {a, b}, a.getType());
      verify(op);
      return op->getResult(0);
    }
  }
  reject("{} is not defined on {}{}", symbol, nameOf(dtype), cureFor(symbol, dtype));
}

Value Builder::unary(std::string_view symbol, const Object &operand) {
  const Value value = registers(operand);
  const DType dtype = dtypeOf(value.getType());
  const bool floats = elementOf(value).isFloat() && dtype != DType::E4M3;
  if ((symbol == "~" && !elementOf(value).isFloat()) || (symbol == "not" && dtype == DType::Bool))
    return binary("^", value, int64_t{dtype == DType::Bool ? 1 : dtype == DType::U8 ? UINT8_MAX : -1});
  if (symbol == "-")
    return floats ? make<arith::NegFOp>(value) : binary("-", int64_t{0}, value);
  if (symbol == "abs" && dtype == DType::U8)
    return value;
  if (symbol == "abs")
    return floats ? make<math::AbsFOp>(value) : binary("maximum", value, unary("-", value));
  if (dtype != DType::F32 || symbol == "not" || symbol == "~")
    reject("{} is not defined on {}{}", symbol, nameOf(dtype), cureFor(symbol, dtype));
  Operation *op = OpBuilder::create(getLoc(), getStringAttr("math." + Twine(symbol)), value, value.getType());
  verify(op);
  return op->getResult(0);
}

Value Builder::cut(Value source, ArrayRef<Object> starts, ArrayRef<int64_t> sizes) {
  if (inShared(source) && shapeOf(source) != sizes) {
    const auto offsets = llvm::map_to_vector(
        starts, [&](const Object &start) { return scalar(start, DType::I32, "an index into a tile"); });
    return make<ViewOp>(SharedType::get(getContext(), sizes, elementOf(source)), source, offsets);
  }
  for (auto [axis, start, size] : llvm::enumerate(starts, sizes)) {
    const int64_t from = start.integer("an index into a tile in registers, or into a whole axis,");
    Shape shape(shapeOf(source));
    if (std::exchange(shape[axis], size) == size && from == 0)
      continue;
    source = registers(source);
    source = make<SliceOp>(registersOf(shape, elementOf(source)), source, axis, from);
  }
  return source;
}

Value Builder::index(Value source, ArrayRef<Object> indices) {
  const Shape whole(shapeOf(source));
  std::vector<Object> starts(whole.size(), int64_t{0});
  Shape sizes = whole, shape;
  size_t axis = 0;
  for (const Object &index : indices) {
    if (index.isNone()) {
      shape.push_back(1);
      continue;
    }
    if (axis == whole.size())
      reject("too many indices for {}", describe(source));
    const auto *span = index.items(Group::Span);
    if (!index.items(Group::Whole)) {
      starts[axis] = span ? (*span)[0] : index;
      sizes[axis] = span ? (*span)[1].integer("") : 1;
    }
    if (span || index.items(Group::Whole))
      shape.push_back(sizes[axis]);
    ++axis;
  }
  shape.append(whole.begin() + axis, whole.end());
  return reshape(cut(source, starts, sizes), shape);
}

} // namespace moejit::compiler
