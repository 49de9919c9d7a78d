#include "moejit/kernel.h"

#include "runtime/kernels/tuning.h"
#include "runtime/kernels/user_kernel.h"
#include "runtime/support/fork_guard.h"

namespace moejit {

struct Kernel::State : runtime::UserKernel {
  using UserKernel::UserKernel;
};

Kernel::Kernel(const std::filesystem::path &file, const Parameters &parameters) {
  const runtime::ForkGuard forkGuard;
  state = std::make_shared<State>(runtime::readTemplate(file), parameters);
}

void Kernel::launch(std::span<const KernelArgument> arguments, int programs, Stream stream) const {
  const runtime::ForkGuard forkGuard;
  state->launch(arguments, programs, stream);
}

std::vector<Tunable> Kernel::tunables() const {
  const runtime::ForkGuard forkGuard;
  return state->tunables(state->checkedTarget());
}

TuningResult Kernel::tune(std::span<const KernelArgument> arguments, const TuningOptions &options) const {
  const runtime::ForkGuard forkGuard;
  return runtime::tuneKernel(*state, arguments, options);
}

CompiledKernel Kernel::compile(std::string_view architecture, const Parameters &config) const {
  const runtime::ForkGuard forkGuard;
  return state->compile(compiler::targetNamed(architecture), config);
}

} // namespace moejit
