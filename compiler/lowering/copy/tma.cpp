// Fetches by TMA, each block for itself.

#include "compiler/lowering/copy/boxes.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

class Tma final : public FetchOfBoxes {
public:
  StringRef name() const override { return "tma"; }
  bool accepts(WindowOp window) const override { return isBox(window); }
  std::optional<Signature::TensorMap> tensorMapOf(WindowOp window) const override {
    return slabMapOf(window);
  }

  void fetch(RoleLowering &role, WindowOp window, Offset to, Offset full) const override {
    visitSlabs(role, window, [&](int64_t offset, const Registers &coordinates) {
      copyBox(role, window, coordinates, to + offset, full);
    });
  }
};

constexpr Tma kTma;

} // namespace

const FetchStrategy &tmaStrategy() { return kTma; }

} // namespace moejit::compiler
