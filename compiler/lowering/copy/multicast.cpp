// Fetches by TMA that the blocks of a cluster share. Each block reads its part of the rows, and the hardware
// writes that to the same slot in all of them.

#include "compiler/lowering/copy/boxes.h"
#include "compiler/lowering/lowering.h"
#include "dialect/dependence.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

int64_t blocksOf(WindowOp window) {
  return static_cast<int64_t>(window->getParentOfType<KernelOp>().getCluster());
}

/// The outermost axis with several positions. Its parts are consecutive rows of a slab.
size_t dividedAxis(WindowOp window) {
  const ArrayRef<int64_t> spans = window.getSpans().drop_back();
  return llvm::find_if(spans, [](int64_t span) { return span > 1; }) - spans.begin();
}

bool goesToMulticastRing(Operation *user) {
  auto fetch = dyn_cast<FetchOp>(user);
  return !fetch || fetch.getRing().getDefiningOp<RingOp>().getMulticast();
}

class Multicast final : public FetchOfBoxes {
public:
  StringRef name() const override { return "multicast"; }

  bool accepts(WindowOp window) const override {
    const int64_t blocks = blocksOf(window);
    return llvm::all_of(window->getUsers(), goesToMulticastRing) && isBox(window) &&
           SharedFormat(window.getType()).rows % (8 * blocks) == 0 &&
           window.getSpans()[dividedAxis(window)] % blocks == 0 && !dependsOnRank(window);
  }

  std::optional<Signature::TensorMap> tensorMapOf(WindowOp window) const override {
    Signature::TensorMap map = slabMapOf(window);
    map.box[dividedAxis(window)] /= blocksOf(window);
    return map;
  }

  void fetch(RoleLowering &role, WindowOp window, Offset to, Offset full) const override {
    Instructions &emit = role.emit;
    const int64_t blocks = blocksOf(window), partBytes = SharedFormat(window.getType()).slabBytes() / blocks;
    const size_t axis = dividedAxis(window);
    const Value rank = emit.clusterRank(), skipped = emit.mul(rank, window.getSpans()[axis] / blocks);
    const Offset part{emit.add(to.base, emit.mul(rank, partBytes)), to.constant};
    visitSlabs(role, window, [&](int64_t offset, Registers coordinates) {
      Value &divided = coordinates[coordinates.size() - 1 - axis];
      divided = emit.add(divided, skipped);
      copyBox(role, window, coordinates, part + offset, full, blocks);
    });
  }
};

constexpr Multicast kMulticast;

} // namespace

const FetchStrategy &multicastStrategy() { return kMulticast; }

} // namespace moejit::compiler
