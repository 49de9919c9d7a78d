#include "compiler/lowering/tensor_instructions.h"

#include <fmt/format.h>

using namespace mlir;

namespace moejit::compiler {
namespace {

constexpr int64_t kMostRegisters = 64;

/// An instruction repeats its fragment a power of two times. `visit` gets its first register and its repeats.
void forEachInstruction(TensorFragment fragment, int64_t registers,
                        function_ref<void(int64_t, int64_t)> visit) {
  for (int64_t first = 0; first < registers;) {
    const uint64_t left = std::min(registers - first, kMostRegisters) / fragment.registers;
    const auto repeats = static_cast<int64_t>(std::bit_floor(left));
    visit(first, repeats);
    first += repeats * fragment.registers;
  }
}

Value addressOf(Instructions &emit, TensorFragment fragment, Offset start, int64_t firstRegister) {
  return emit.flatten(start + (firstRegister / fragment.registers * fragment.columns));
}

} // namespace

Registers loadTensor(Instructions &emit, TensorFragment fragment, Offset from, Type element, int64_t count) {
  Registers loaded;
  forEachInstruction(fragment, count, [&](int64_t first, int64_t repeats) {
    const int64_t results = repeats * fragment.registers;
    loaded.append(emit.ptx(fmt::format("tcgen05.ld.sync.aligned.{}.x{}.b32 {}, [${}];", fragment.shape.str(),
                                       repeats, operandList(0, results), results),
                           addressOf(emit, fragment, from, first), SmallVector<Type>(results, element)));
  });
  return loaded;
}

void storeTensor(Instructions &emit, TensorFragment fragment, Offset to, ArrayRef<Value> words) {
  forEachInstruction(fragment, std::ssize(words), [&](int64_t first, int64_t repeats) {
    Registers operands{addressOf(emit, fragment, to, first)};
    llvm::append_range(operands, words.slice(first, repeats * fragment.registers));
    emit.ptx(fmt::format("tcgen05.st.sync.aligned.{}.x{}.b32 [$0], {};", fragment.shape.str(), repeats,
                         operandList(1, operands.size() - 1)),
             operands);
  });
}

void awaitTensorLoads(Instructions &emit) { emit.ptx("tcgen05.wait::ld.sync.aligned;", {}); }

void awaitTensorStores(Instructions &emit) { emit.ptx("tcgen05.wait::st.sync.aligned;", {}); }

void fenceBeforeSync(Instructions &emit) { emit.ptx("tcgen05.fence::before_thread_sync;", {}); }

void fenceAfterSync(Instructions &emit) { emit.ptx("tcgen05.fence::after_thread_sync;", {}); }

void commitProducts(Instructions &emit, Offset barrier, int64_t blocks) {
  Registers operands{emit.flatten(barrier)};
  if (blocks > 1)
    operands.push_back(arith::ConstantIntOp::create(emit, (1 << blocks) - 1, 16));
  emit.ptx(fmt::format("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster{}.b64 [$0]{};",
                       blocks > 1 ? ".multicast::cluster" : "", blocks > 1 ? ", $1" : ""),
           operands);
}

} // namespace moejit::compiler
