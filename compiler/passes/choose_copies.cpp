#include "compiler/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/shared_format.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kLongestBox = 256;
constexpr int64_t kNarrowestAsyncCopy = 4;

bool fitsTensorMap(WindowOp window) {
  const int64_t bytes = elementBytes(window.getType());
  return llvm::none_of(window.getIndices(), inRegisters) && vectorWidth(window) * bytes == kVectorBytes &&
         SharedFormat(window.getType()).slabWidth / bytes <= kLongestBox &&
         llvm::all_of(window.getSpans().drop_back(), [](int64_t span) { return span <= kLongestBox; });
}

} // namespace

LogicalResult chooseCopies(KernelOp kernel) {
  const WalkResult result = kernel.walk([](FetchOp fetch) -> WalkResult {
    for (const Value value : fetch.getWindows()) {
      auto window = value.getDefiningOp<WindowOp>();
      window.setTma(targetOf(fetch).copyEngine && fitsTensorMap(window));
      if (const int64_t bytes = vectorWidth(window) * elementBytes(value.getType());
          bytes < kNarrowestAsyncCopy)
        return fetch.emitOpError() << "copies at least " << kNarrowestAsyncCopy
                                   << " aligned bytes at a time, but " << value.getType()
                                   << " is known to allow only " << bytes << "; use load";
    }
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

} // namespace moejit::compiler
