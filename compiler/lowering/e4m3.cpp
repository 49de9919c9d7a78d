#include "compiler/lowering/e4m3.h"

using namespace mlir;

namespace moejit::compiler {
namespace {

Value bitOr(Emitter &emit, Value a, Value b) { return arith::OrIOp::create(emit, a, b); }
Value real(Emitter &emit, float value) {
  return arith::ConstantOp::create(emit, emit.getF32FloatAttr(value));
}
Value bitsOf(Emitter &emit, Value value) { return arith::BitcastOp::create(emit, emit.getI32Type(), value); }

} // namespace

Value narrowToE4m3(Emitter &emit, Value value) {
  constexpr int64_t kLargest = 0x43E00000, kLeastNormal = 0x3C800000, kInfinity = 0x7F800000;
  constexpr int64_t kDropped = 1 << 20, kBiasGap = (127 - 7) << 3;
  const Value bits = bitsOf(emit, value), given = emit.bitAnd(bits, 0x7FFFFFFF);
  const Value size = arith::MinUIOp::create(emit, given, emit.i32(kLargest));
  const Value rounded =
      emit.add(emit.add(size, (kDropped / 2) - 1), emit.bitAnd(emit.div(size, kDropped), 1));
  // Beside 2**14, an f32's last bit is worth e4m3's least step, so the addition rounds a subnormal.
  const Value sum = arith::AddFOp::create(emit, arith::BitcastOp::create(emit, emit.getF32Type(), size),
                                          real(emit, 0x1p14F));
  Value code = emit.select(emit.below(size, emit.i32(kLeastNormal)), emit.bitAnd(bitsOf(emit, sum), 0xF),
                           emit.add(emit.div(rounded, kDropped), -kBiasGap));
  code = bitOr(emit, code, emit.bitAnd(emit.div(bits, 1 << 24), 0x80));
  code = emit.select(emit.below(emit.i32(kInfinity), given), emit.i32(0x7F), code);
  return arith::TruncIOp::create(emit, emit.getI8Type(), code);
}

std::array<Value, 2> widenE4m3(Emitter &emit, Value word) {
  // Only NaN carries into a byte's top bit, which then completes f16's exponent of all ones.
  const Value sizes = emit.bitAnd(word, 0x7F7F7F7F);
  const Value marked = bitOr(emit, sizes, emit.bitAnd(emit.add(sizes, 0x01010101), 0x80808080));
  const Value even = bitOr(emit, emit.bitAnd(emit.mul(marked, 128), 0x7F807F80),
                           emit.bitAnd(emit.mul(word, 256), 0x80008000));
  const Value odd = bitOr(emit, emit.bitAnd(emit.div(marked, 2), 0x7F807F80), emit.bitAnd(word, 0x80008000));
  // At the foot of f16's exponent, a code means its value over 256, subnormals included.
  const Value factor = arith::ConstantOp::create(emit, emit.getF16FloatAttr(256));
  auto restore = [&](Value halves) {
    const Value pair = emit.vectorOf(emit.unpack(halves, emit.getF16Type()));
    return emit.pack(emit.elementsOf(arith::MulFOp::create(emit, pair, emit.vectorOf({factor, factor}))))[0];
  };
  return {restore(even), restore(odd)};
}

} // namespace moejit::compiler
