#pragma once

#include "runtime/kernels/written_tensors.h"

namespace moejit::runtime {

/// Times launches that each start with a cold L2, and with what the tensors held when the timer was made.
class LaunchTimer {
public:
  LaunchTimer(const UserKernel::Call &call, const WrittenTensors &written);

  /// The median of some launches. The interpreter gets only one.
  double microseconds(const UserKernel::Loaded &kernel, int launches) const;

private:
  void restore() const;

  const UserKernel::Call &call;
  std::vector<std::pair<WrittenTensors::Region, std::shared_ptr<void>>> backups;
  std::shared_ptr<void> evictor;
};

} // namespace moejit::runtime
