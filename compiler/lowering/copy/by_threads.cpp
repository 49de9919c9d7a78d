#include "compiler/lowering/copy/by_threads.h"

#include "compiler/analysis.h"
#include "compiler/lowering/lowering.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

int64_t FetchByThreads::accessesOf(WindowOp window, int64_t threads) const {
  return accessesPerThread(window, copyLayout(window, threads));
}

Value FetchByThreads::hasPieces(RoleLowering &role, WindowOp window) {
  return role.isFirstCopy(copyLayout(window, role.threads));
}

void FetchByThreads::visitPieces(RoleLowering &role, WindowOp window, Offset to,
                                 function_ref<void(const Piece &)> visit) {
  const Layout layout = copyLayout(window, role.threads);
  const int64_t bytes = elementBytes(window.getType());
  const SmallVector<Shape> positions = layout.registerPositions();
  const SharedView own = role.threadView(role.wholeView(to, window.getType()), layout, bytes);
  role.visitGlobal(window, layout, nullptr, [&](int64_t i, int64_t count, Value pointer, Value valid) {
    visit(
        {.from = pointer, .to = role.addressOf(own, positions[i], bytes), .elements = count, .valid = valid});
  });
}

} // namespace moejit::compiler
