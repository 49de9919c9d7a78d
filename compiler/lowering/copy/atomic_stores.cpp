// Stores by `red.global`: each thread combines the elements that it holds with those of the tensor.

#include "compiler/analysis.h"
#include "compiler/lowering/copy/strategy.h"
#include "compiler/lowering/lowering.h"

#include <fmt/format.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

void reduce(Instructions &emit, std::string_view operation, Value pointer, Registers words, Value predicate) {
  const size_t count = words.size();
  words.append({pointer, emit.orTrue(predicate)});
  emit.ptx(fmt::format("@${} red.relaxed.gpu.global.{} [${}], {};", count + 1, operation, count,
                       count == 1 ? "$0" : operandList(0, count)),
           words);
}

/// There is no such instruction. But floats from +0 up are in the order of signed integers, and those from -0
/// down in the reverse order of unsigned ones. A NaN is left out.
void takeExtremeFloat(Instructions &emit, bool isMax, Value pointer, Value value, Value predicate) {
  constexpr int64_t kSignBit = int64_t{1} << 31, kPastInfinity = 0x7F800001;
  const Value bits = emit.pack(value)[0];
  auto isNumber = [&](Value size) { return emit.both(predicate, emit.below(size, emit.i32(kPastInfinity))); };
  reduce(emit, isMax ? "max.s32" : "min.s32", pointer, {bits}, isNumber(bits));
  reduce(emit, isMax ? "min.u32" : "max.u32", pointer, {bits},
         isNumber(emit.bitXor(bits, emit.i32(kSignBit))));
}

/// Takes as many elements as one instruction can.
void combineRun(Instructions &emit, Combiner combiner, Value pointer, ArrayRef<Value> run, Value predicate) {
  const Type element = run[0].getType();
  if (element.isInteger())
    reduce(emit, stringifyCombiner(combiner).str() + ".s32", pointer, {run[0]}, predicate);
  else if (combiner != Combiner::Add)
    takeExtremeFloat(emit, combiner == Combiner::Max, pointer, run[0], predicate);
  else if (element.isF32())
    reduce(emit, run.size() > 1 ? fmt::format("add.v{}.f32", run.size()) : "add.f32", pointer, Registers(run),
           predicate);
  else
    reduce(emit, fmt::format("add.noftz.{}{}", element.isF16() ? "f16" : "bf16", run.size() > 1 ? "x2" : ""),
           pointer, emit.pack(run), predicate);
}

class AtomicStores final : public StoreStrategy {
public:
  bool isAvailable(const Target & /*target*/) const override { return true; }
  bool accepts(StoreOp op) const override {
    return op.getCombiner() && (targetOf(op).wideAtomics || !elementOf(op.getValue()).isBF16());
  }
  int64_t accessesOf(StoreOp op) const override { return layoutOf(op.getValue()).registerCount(); }

  void store(RoleLowering &role, StoreOp op) const override {
    Instructions &emit = role.emit;
    const Layout layout = layoutOf(op.getValue());
    const ArrayRef<Value> elements = role.registers.at(op.getValue());
    const Combiner combiner = op.getCombiner().value_or(Combiner::Add);
    const int64_t bytes = elementBytes(op.getValue().getType());
    const bool addsVectors =
        emit.target.wideAtomics && combiner == Combiner::Add && elementOf(op.getValue()).isF32();
    const int64_t widest = (addsVectors ? kVectorBytes : 4) / bytes;
    const Value first = role.isFirstCopy(layout);
    role.visitGlobal(
        op.getWindow(), layout, op.getMask(), [&](int64_t start, int64_t count, Value pointer, Value valid) {
          for (int64_t i = 0; i < count; i += widest)
            combineRun(emit, combiner, emit.advance(pointer, emit.i64(i * bytes)),
                       elements.slice(start + i, std::min(widest, count)), emit.both(valid, first));
        });
  }
};

constexpr AtomicStores kAtomicStores;

} // namespace

const StoreStrategy &atomicStoreStrategy() { return kAtomicStores; }

} // namespace moejit::compiler
