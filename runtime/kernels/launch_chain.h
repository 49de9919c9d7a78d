#pragma once

#include "runtime/kernels/gpu_launch.h"
#include "runtime/kernels/runner.h"

#include <map>
#include <mutex>

namespace moejit::runtime {

/// Launches the same kernels in order, call after call. On a GPU they go as one CUDA graph, since changing a
/// node costs the host a third of what a launch does. Threads may share it.
class LaunchChain {
public:
  struct Link {
    const Runner *runner;
    Arguments arguments;
    int programs;
  };

  LaunchChain();
  ~LaunchChain();

  /// As `Runner::run`. Every call must name the same runners.
  void run(std::span<const Link> links, int device, Stream stream);

private:
  class Graph;

  std::mutex mutex;
  std::map<Stream, Graph> graphs; ///< A graph's launches wait for one another, so streams cannot share it.
};

} // namespace moejit::runtime
