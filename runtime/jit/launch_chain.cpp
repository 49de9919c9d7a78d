#include "runtime/jit/launch_chain.h"

#include "runtime/cuda/streams.h"
#include "runtime/jit/gpu_runner.h"

#include <algorithm>
#include <functional>

namespace moejit::runtime {
namespace {

constexpr size_t kMostGraphs = 16;

bool isCaptured(Stream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &status), "query a stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/// Runs from copies: a signal handler may call a layer at a checkpoint, and so reuse the caller's buffers.
void interpret(std::span<const LaunchChain::Link> links) {
  std::vector<std::function<void()>> launches;
  for (const LaunchChain::Link &link : links)
    launches.emplace_back([link, arguments = std::vector(link.arguments.begin(), link.arguments.end())] {
      link.runner->run(arguments, link.programs, nullptr);
    });
  for (const auto &launch : launches)
    launch();
}

} // namespace

class LaunchChain::Graph {
public:
  Graph(std::span<const Link> links, unsigned long long streamId) : streamId(streamId), nodes(links.size()) {
    constexpr auto kAction = "make a graph of launches";
    const RelaxedCapture relaxed;
    graph =
        make(driver().cuGraphDestroy, kAction, [](CUgraph *made) { return driver().cuGraphCreate(made, 0); });
    for (size_t i = 0; i < links.size(); ++i) {
      GpuLaunch &launch = launches.emplace_back(launchOf(*links[i].runner));
      launch.set(links[i].arguments, links[i].programs);
      const CUDA_KERNEL_NODE_PARAMS node = launch.node();
      check(driver().cuGraphAddKernelNode(&nodes[i], graph.get(), nullptr, 0, &node), kAction);
      CUgraphEdgeData edge{};
      if (launch.startsEarly()) {
        edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
        edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      }
      if (i > 0)
        check(driver().cuGraphAddDependencies_v2(graph.get(), &nodes[i - 1], &nodes[i], &edge, 1), kAction);
    }
    runnable = make(driver().cuGraphExecDestroy, kAction, [&](CUgraphExec *made) {
      return driver().cuGraphInstantiateWithFlags(made, graph.get(), 0);
    });
  }

  /// A change does not reach the launches that are already queued.
  void run(std::span<const Link> links, Stream stream) {
    for (size_t i = 0; i < links.size(); ++i)
      if (launches[i].set(links[i].arguments, links[i].programs)) {
        const CUDA_KERNEL_NODE_PARAMS node = launches[i].node();
        check(driver().cuGraphExecKernelNodeSetParams(runnable.get(), nodes[i], &node), "change a launch");
      }
    check(driver().cuGraphLaunch(runnable.get(), static_cast<CUstream>(stream)), "launch a graph");
  }

  unsigned long long streamId;

private:
  std::vector<GpuLaunch> launches;
  std::vector<CUgraphNode> nodes;
  Owned<CUgraph_st> graph{nullptr, nullptr};
  Owned<CUgraphExec_st> runnable{nullptr, nullptr};
};

LaunchChain::LaunchChain() = default;
LaunchChain::~LaunchChain() = default;

void LaunchChain::run(std::span<const Link> links, int device, Stream stream) {
  if (device == kCpu)
    return interpret(links);
  // A graph's kernels run on the SMs of the context that made it, whichever stream it is launched in.
  if (isCaptured(stream) || isGreen(stream)) {
    for (const Link &link : links)
      link.runner->run(link.arguments, link.programs, stream);
    return;
  }
  unsigned long long id = 0; // A handle can name another stream in each thread, or after it is destroyed.
  check(driver().cuStreamGetId(static_cast<CUstream>(stream), &id), "query a stream");
  std::list<Graph> own;
  std::unique_lock lock(mutex);
  if (const auto found = std::ranges::find(idle, id, &Graph::streamId); found != idle.end())
    own.splice(own.end(), idle, found);
  lock.unlock();
  // It goes back only after a success, when its nodes are known to match its launches.
  (own.empty() ? own.emplace_back(links, id) : own.front()).run(links, stream);
  lock.lock();
  idle.splice(idle.begin(), own);
  if (idle.size() > kMostGraphs)
    idle.pop_back();
}

} // namespace moejit::runtime
