// Fetches by `cp.async`. Each thread names its own addresses, so it can gather rows.

#include "compiler/analysis.h"
#include "compiler/lowering/copy/by_threads.h"
#include "compiler/lowering/lowering.h"

#include <fmt/format.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kNarrowestBytes = 4;

/// Writes zeros where the predicate is false.
void copyAsync(Instructions &emit, Offset to, Value from, int64_t bytes, Value predicate) {
  // Only 16-byte copies can bypass L1.
  emit.ptx(
      fmt::format(
          "{{ .reg .pred skip; not.pred skip, $2; cp.async.{}.shared.global [$0 + {}], [$1], {}, skip; }}",
          bytes == 16 ? "cg" : "ca", to.constant, bytes),
      {to.base, from, emit.orTrue(predicate)});
}

class CpAsync final : public FetchByThreads {
public:
  StringRef name() const override { return "cp.async"; }
  Completion completion() const override { return Completion::ThreadCopies; }

  bool accepts(WindowOp window) const override {
    return vectorWidth(window) * elementBytes(window.getType()) >= kNarrowestBytes;
  }

  void fetch(RoleLowering &role, WindowOp window, Offset to, Offset /*full*/) const override {
    const int64_t bytes = elementBytes(window.getType());
    role.emit.when(hasPieces(role, window), [&] {
      visitPieces(role, window, to, [&](const Piece &piece) {
        copyAsync(role.emit, piece.to, piece.from, piece.elements * bytes, piece.valid);
      });
    });
  }

  void finishRole(RoleLowering &role) const override {
    if (!role.isConsumer() && llvm::any_of(role.state.kernel.getOps<RingOp>(), isGathered))
      role.emit.ptx("cp.async.wait_all;", {});
  }
};

constexpr CpAsync kCpAsync;

} // namespace

const FetchStrategy &cpAsyncStrategy() { return kCpAsync; }

} // namespace moejit::compiler
