#pragma once

#include "compiler/signature.h"
#include "moejit/parameters.h"
#include "tuner/testbed/buffer.h"

namespace moejit::tuner {

/// Values as a command line has them, by name.
using Settings = std::map<std::string, std::string>;

/// Arguments for a kernel of the user's. A GPU's context must be current.
class RandomArguments {
public:
  /// `settings` must give each run-time extent and each scalar. It may give a tensor a number, or "LOW:HIGH"
  /// for random ones, and must do so for i32 and i64, which may be indices or counters. Throws ArgumentError.
  RandomArguments(const compiler::Signature &signature, const Settings &settings, int device);

  std::span<const KernelArgument> all() const { return arguments; }

private:
  std::vector<Buffer> buffers;
  std::vector<KernelArgument> arguments;
};

} // namespace moejit::tuner
