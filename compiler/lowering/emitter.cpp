#include "compiler/lowering/emitter.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace moejit::compiler {
namespace {

unsigned bitsOf(ArrayRef<Value> values) {
  return values.size() * values[0].getType().getIntOrFloatBitWidth();
}

} // namespace

Type Emitter::registerType(Type type) {
  const Type element = tile::elementOf(type);
  return isa<Float8E4M3FNType>(element) || element.isInteger(8) ? getI8Type() : element;
}

Value Emitter::i32(int64_t value) {
  return arith::ConstantIntOp::create(*this, static_cast<int32_t>(value), 32);
}
Value Emitter::i64(int64_t value) { return arith::ConstantIntOp::create(*this, value, 64); }
Value Emitter::zero(Type type) { return arith::ConstantOp::create(*this, getZeroAttr(type)); }

Value Emitter::add(Value a, Value b) { return createOrFold<arith::AddIOp>(a, b); }
Value Emitter::mul(Value a, int64_t b) { return b == 1 ? a : createOrFold<arith::MulIOp>(a, i32(b)); }
Value Emitter::div(Value a, int64_t b) { return b == 1 ? a : createOrFold<arith::DivUIOp>(a, i32(b)); }
Value Emitter::rem(Value a, int64_t b) { return createOrFold<arith::RemUIOp>(a, i32(b)); }
Value Emitter::bitXor(Value a, Value b) { return createOrFold<arith::XOrIOp>(a, b); }
Value Emitter::below(Value a, Value b) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, a, b);
}
Value Emitter::equals(Value a, int64_t b) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, a, i32(b));
}
Value Emitter::both(Value a, Value b) { return !a ? b : !b ? a : createOrFold<arith::AndIOp>(a, b); }
Value Emitter::select(Value condition, Value a, Value b) {
  return createOrFold<arith::SelectOp>(condition, a, b);
}

void Emitter::when(Value condition, function_ref<void()> body) {
  if (!condition) {
    body();
    return;
  }
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  const InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  body();
}

Value Emitter::vectorOf(ArrayRef<Value> elements) {
  if (elements.size() == 1)
    return elements[0];
  Value vector = LLVM::PoisonOp::create(*this, VectorType::get(std::ssize(elements), elements[0].getType()));
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    vector = LLVM::InsertElementOp::create(*this, vector, elements[i], i32(i));
  return vector;
}

Registers Emitter::elementsOf(Value vector) {
  auto type = dyn_cast<VectorType>(vector.getType());
  if (!type)
    return {vector};
  return llvm::map_to_vector(llvm::seq(type.getNumElements()), [&](int64_t i) -> Value {
    return LLVM::ExtractElementOp::create(*this, vector, i32(i));
  });
}

/// The bits of `values` as elements of another type. Word by word, which LLVM simplifies best.
static Registers reinterpret(Emitter &emit, ArrayRef<Value> values, Type element) {
  const unsigned from = bitsOf(values.take_front()), to = element.getIntOrFloatBitWidth();
  const unsigned taken = std::max(1U, to / from), given = std::max(1U, from / to);
  Registers result;
  for (; !values.empty(); values = values.drop_front(taken)) {
    const Type type = given == 1 ? element : VectorType::get(given, element);
    result.append(
        emit.elementsOf(emit.createOrFold<LLVM::BitcastOp>(type, emit.vectorOf(values.take_front(taken)))));
  }
  return result;
}

Registers Emitter::pack(ArrayRef<Value> elements) {
  return reinterpret(*this, elements, getIntegerType(std::min(32U, bitsOf(elements))));
}

Registers Emitter::unpack(ArrayRef<Value> words, Type element) { return reinterpret(*this, words, element); }

Value Emitter::variable(int64_t initial) {
  const Value pointer =
      LLVM::AllocaOp::create(*this, LLVM::LLVMPointerType::get(context), getI32Type(), i32(1));
  set(pointer, i32(initial));
  return pointer;
}

Value Emitter::get(Value variable) { return LLVM::LoadOp::create(*this, getI32Type(), variable); }
void Emitter::set(Value variable, Value value) { LLVM::StoreOp::create(*this, value, variable); }

Value Emitter::advance(Value pointer, Value bytes) {
  return LLVM::GEPOp::create(*this, pointer.getType(), getI8Type(), pointer, bytes);
}

Value Emitter::sharedPointer(Offset address) {
  const Value base =
      LLVM::IntToPtrOp::create(*this, LLVM::LLVMPointerType::get(context, kSharedSpace), address.base);
  return address.constant == 0 ? base : advance(base, i32(address.constant));
}

Registers Emitter::loadShared(Offset address, Type element, int64_t count) {
  const int64_t bits = count * element.getIntOrFloatBitWidth();
  const Type type = bits <= 32 ? Type(getIntegerType(bits)) : VectorType::get(bits / 32, getI32Type());
  return unpack(elementsOf(LLVM::LoadOp::create(*this, type, sharedPointer(address), bits / 8)), element);
}

void Emitter::storeShared(Offset address, ArrayRef<Value> elements) {
  const Value words = vectorOf(pack(elements));
  LLVM::StoreOp::create(*this, words, sharedPointer(address), bitsOf(elements) / 8);
}

} // namespace moejit::compiler
