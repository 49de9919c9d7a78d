// Fetches by the Tensor Memory Accelerator (TMA). One thread names a box of a tensor map, and the hardware
// checks the bounds, fills in zeros and swizzles.

#include "compiler/analysis.h"
#include "compiler/lowering/copy/strategy.h"
#include "compiler/lowering/lowering.h"

#include <fmt/format.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kLongestBox = 256;

/// `coordinates` go from the last axis to the first.
void copyBox(Instructions &emit, Offset to, Value map, ArrayRef<Value> coordinates, Offset barrier,
             bool evictFirst) {
  Registers operands{emit.flatten(to), map, emit.flatten(barrier)};
  llvm::append_range(operands, coordinates);
  const auto [hint, policy] = emit.addEvictFirst(operands, evictFirst);
  // The form that names the block's own memory came with PTX 8.6.
  emit.ptx(fmt::format("cp.async.bulk.tensor.{}d.shared::{}.global.mbarrier::complete_tx::bytes{} [$0], [$1, "
                       "{}], [$2]{};",
                       coordinates.size(), emit.target.ptxVersion >= 86 ? "cta" : "cluster", hint,
                       operandList(3, coordinates.size()), policy),
           operands);
}

class Tma final : public FetchStrategy {
public:
  StringRef name() const override { return "tma"; }
  bool isAvailable(const Target &target) const override { return target.tma; }
  Completion completion() const override { return Completion::ByteCount; }

  /// A box is a range on each axis, and its rows start at multiples of 16 bytes.
  bool accepts(WindowOp window) const override {
    const int64_t bytes = elementBytes(window.getType());
    return llvm::none_of(window.getIndices(), inRegisters) && vectorWidth(window) * bytes == kVectorBytes &&
           SharedFormat(window.getType()).slabWidth / bytes <= kLongestBox &&
           llvm::all_of(window.getSpans().drop_back(), [](int64_t span) { return span <= kLongestBox; });
  }

  /// A box is one slab of the shared tile.
  std::optional<Signature::TensorMap> tensorMapOf(WindowOp window) const override {
    const SharedFormat format(window.getType());
    Signature::TensorMap map{
        static_cast<int>(argumentOf(window).getArgNumber()), {}, format.swizzled ? format.slabWidth : 0};
    for (const int64_t span : window.getSpans())
      map.box.push_back(std::max<int64_t>(span, 1));
    map.box.back() = format.slabWidth / elementBytes(window.getType());
    return map;
  }

  int64_t accessesOf(WindowOp window, int64_t /*threads*/) const override {
    const SharedFormat format(window.getType());
    return format.bytes() / format.slabBytes();
  }

  void fetch(RoleLowering &role, WindowOp window, Offset to, Offset full) const override {
    const Signature::TensorMap map = *tensorMapOf(window);
    const SharedFormat format(window.getType());
    Registers coordinates = role.gather(window.getIndices());
    std::ranges::reverse(coordinates);
    for (int64_t offset = 0; offset < format.bytes(); offset += format.slabBytes()) {
      copyBox(role.emit, to + offset, role.state.parameterOf(map), coordinates, full, isEvictedFirst(window));
      coordinates[0] = role.emit.add(coordinates[0], map.box.back());
    }
  }
};

constexpr Tma kTma;

} // namespace

const FetchStrategy &tmaStrategy() { return kTma; }

} // namespace moejit::compiler
