#include "compiler/passes/passes.h"

using namespace mlir;

namespace moejit::compiler {

#define GEN_PASS_DEF_SETTARGET
#include "compiler/passes.h.inc"

namespace {

struct SetTarget final : impl::SetTargetBase<SetTarget> {
  using SetTargetBase::SetTargetBase;

  void runOnOperation() override {
    getOperation().setTarget(StringRef(architecture));
    if (failed(checkTarget(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace moejit::compiler
