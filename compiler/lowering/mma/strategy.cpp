#include "compiler/lowering/mma/strategy.h"

#include "compiler/analysis.h"

namespace moejit::compiler {

const MmaStrategy &mmaStrategyOf(mlir::Operation *op) {
  // The best comes first. Every target has the last.
  const std::array strategies{&wgmmaStrategy(), &mmaSyncStrategy()};
  const Target &target = targetOf(op);
  return **llvm::find_if(strategies, [&](const MmaStrategy *way) { return way->isAvailable(target); });
}

} // namespace moejit::compiler
