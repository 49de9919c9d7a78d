// `fusedExperts` in two steps, for a caller that allocates the workspace between them. That checks the
// arguments once, where `workspaceBytes` and `fusedExperts` would check them twice.

#pragma once

#include "runtime/layer/layer.h"

namespace moejit::runtime {

class CheckedCall {
public:
  /// The arguments must outlive it. Throws ArgumentError.
  explicit CheckedCall(const MoeArguments &arguments);

  std::size_t workspaceBytes() const;
  void run(void *workspace, std::size_t bytes, Stream stream) const;

private:
  const MoeArguments &arguments;
  Layer layer;
};

} // namespace moejit::runtime
