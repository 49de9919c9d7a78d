// Fetches through the producer's registers, for accesses that are narrower than any asynchronous copy.

#include "compiler/lowering/copy/by_threads.h"
#include "compiler/lowering/lowering.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

class PlainLoads final : public FetchByThreads {
public:
  StringRef name() const override { return "loads"; }
  Completion completion() const override { return Completion::ThreadStores; }
  bool accepts(WindowOp /*window*/) const override { return true; }

  void fetch(RoleLowering &role, WindowOp window, Offset to, Offset /*full*/) const override {
    Instructions &emit = role.emit;
    const Type element = emit.registerType(window.getType());
    emit.when(hasPieces(role, window), [&] {
      SmallVector<std::pair<Offset, Registers>> loaded;
      visitPieces(role, window, to, [&](const Piece &piece) {
        loaded.emplace_back(piece.to, emit.loadGlobal(piece.from, element, piece.elements, piece.valid,
                                                      /*evictFirst=*/false));
      });
      // All loads are in flight before the first store waits for one.
      for (const auto &[address, elements] : loaded)
        emit.storeShared(address, elements);
    });
  }
};

constexpr PlainLoads kPlainLoads;

} // namespace

const FetchStrategy &plainLoadStrategy() { return kPlainLoads; }

} // namespace moejit::compiler
