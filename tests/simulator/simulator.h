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
  /// Each `seed` gives other interleavings. It is added to $MOEJIT_SIMULATOR_SEED.
  explicit Scope(std::uint64_t seed = 0);
  Scope(const Scope &) = delete;
  Scope &operator=(const Scope &) = delete;
  ~Scope();
};

/// Whether `tcgen05` instructions need their fences. Other compilers leave those out.
enum class TensorFences : std::uint8_t { Checked, Implied };

/// Throws Error for an instruction that is not modelled; the runner does for a bad access or a deadlock.
std::unique_ptr<runtime::Runner> load(std::string_view ptx, compiler::Signature signature,
                                      TensorFences fences = TensorFences::Checked);

} // namespace moejit::simulator
