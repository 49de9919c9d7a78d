#pragma once

#include "runtime/jit/runner.h"

#include <list>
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
  /// Those that no thread is using, the last used first. A graph's launches wait for one another, so each
  /// stream has its own.
  std::list<Graph> idle;
};

} // namespace moejit::runtime
