#pragma once

#include "runtime/jit/arguments.h"

namespace moejit::runtime {

/// A kernel that is ready to run on one device.
class Runner {
public:
  Runner() = default;
  Runner(const Runner &) = delete;
  Runner &operator=(const Runner &) = delete;
  virtual ~Runner() = default;

  virtual const compiler::Signature &signature() const = 0;
  /// How many programs the device runs at once.
  virtual int residentPrograms() const = 0;
  /// The arguments must have been checked, and a GPU's context must be current.
  virtual void run(Arguments arguments, int programs, Stream stream) const = 0;
};

/// What a CPU runner calls resident: enough that a persistent loop is seen to be shared out.
inline constexpr int kInterpretedPrograms = 3;

} // namespace moejit::runtime
