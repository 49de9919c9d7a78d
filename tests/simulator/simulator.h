// Runs the generated PTX on the CPU, so that tests cover the lowering without a GPU.
//
// Instructions follow the PTX ISA, and know nothing of the compiler. Where the ISA leaves a choice, the
// simulator takes the one that exposes a mistake. $MOEJIT_SIMULATOR_SEED picks another interleaving of warps.

#pragma once

#include "runtime/jit/runner.h"

#include <memory>

/// Makes CPU tensors run in the simulator or in the interpreter. A program keeps the one that it first ran
/// in.
extern "C" void moejit_simulate(bool enabled); // NOLINT(readability-identifier-naming)

namespace moejit::simulator {

/// Simulates while it lives.
class Scope {
public:
  Scope() { moejit_simulate(true); }
  Scope(const Scope &) = delete;
  Scope &operator=(const Scope &) = delete;
  ~Scope() { moejit_simulate(false); }
};

/// Throws Error for an instruction that is not modelled; the runner does for a bad access or a deadlock.
std::unique_ptr<runtime::Runner> load(std::string_view ptx, compiler::Signature signature);

} // namespace moejit::simulator
