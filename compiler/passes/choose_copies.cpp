#include "compiler/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/shared_format.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kLongestBox = 256;

bool fitsTensorMap(WindowOp window) {
  const int64_t bytes = elementBytes(window.getType());
  return targetOf(window).copyEngine && llvm::none_of(window.getIndices(), inRegisters) &&
         vectorWidth(window) * bytes == kVectorBytes &&
         SharedFormat(window.getType()).slabWidth / bytes <= kLongestBox &&
         llvm::all_of(window.getSpans().drop_back(), [](int64_t span) { return span <= kLongestBox; });
}

} // namespace

LogicalResult chooseCopies(KernelOp kernel) {
  kernel.walk([](WindowOp window) {
    window.setTma(llvm::any_of(window->getUsers(), llvm::IsaPred<FetchOp>) && fitsTensorMap(window));
  });
  return success();
}

} // namespace moejit::compiler
