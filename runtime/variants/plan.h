#pragma once

#include "runtime/jit/launch_chain.h"
#include "runtime/variants/variant.h"

namespace moejit::runtime {

/// A layer with a config, loaded on a device. It runs any number of tokens, and threads may share it.
class Plan {
public:
  /// Compiles what the cache lacks.
  Plan(const Layer &layer, const Config &config, int device);

  /// The arguments must be those of the layer, with at least one token, and the workspace large enough.
  void run(const MoeArguments &arguments, void *workspace, Stream stream) const;

private:
  struct Step {
    Launch launch;
    const Runner *runner;
    std::vector<Tensor Operands::*> operands;
  };

  Layer layer;
  int device;
  LayerConstants constants; ///< With the groups that the config gives the intermediate.
  std::vector<Step> steps;
  std::unique_ptr<LaunchChain> chain = std::make_unique<LaunchChain>();
};

} // namespace moejit::runtime
