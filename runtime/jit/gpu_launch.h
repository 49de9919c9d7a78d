#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/jit/arguments.h"

namespace moejit::runtime {

/// A grid and parameters of a loaded kernel, as the driver takes them.
class GpuLaunch {
public:
  GpuLaunch(CUfunction function, const compiler::Signature &signature)
      : function(function), signature(signature) {}
  GpuLaunch(GpuLaunch &&) = default;

  /// Says whether anything differs from what was set before.
  bool set(Arguments arguments, int programs);

  void start(Stream stream);
  CUDA_KERNEL_NODE_PARAMS node();
  bool startsEarly() const { return signature.startsEarly; }

private:
  CUfunction function;
  const compiler::Signature &signature;
  unsigned blocks = 0;
  // The parameters, in the order that `Signature` gives.
  std::vector<CUtensorMap> maps;
  std::vector<std::uint64_t> words; ///< The driver reads only the low bytes of a narrower parameter.
  std::vector<void *> pointers;
};

CUlaunchConfig launchConfig(const compiler::Signature &signature, unsigned blocks, Stream stream);

} // namespace moejit::runtime
