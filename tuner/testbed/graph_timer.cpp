#include "tuner/testbed/graph_timer.h"

#include "runtime/cuda/driver.h"

#include <algorithm>

namespace moejit::tuner {
using namespace runtime;

double timeGraph(const std::function<void(Stream)> &launch, int replays) {
  constexpr auto kAction = "set up a measurement";
  const Driver &cuda = driver();
  const auto stream =
      make(cuda.cuStreamDestroy, kAction, [&](CUstream *made) { return cuda.cuStreamCreate(made, 0); });
  check(cuda.cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED), "capture a graph");
  launch(stream.get());
  const auto graph = make(cuda.cuGraphDestroy, kAction,
                          [&](CUgraph *made) { return cuda.cuStreamEndCapture(stream.get(), made); });
  const auto runnable = make(cuda.cuGraphExecDestroy, kAction, [&](CUgraphExec *made) {
    return cuda.cuGraphInstantiateWithFlags(made, graph.get(), 0);
  });

  // All replays are queued at once, so the GPU never waits for the host.
  std::vector<Owned<CUevent_st>> events;
  for (int replay = 0; replay <= replays; ++replay) {
    events.push_back(
        make(cuda.cuEventDestroy, kAction, [&](CUevent *made) { return cuda.cuEventCreate(made, 0); }));
    check(cuda.cuGraphLaunch(runnable.get(), stream.get()), "replay a graph");
    check(cuda.cuEventRecord(events.back().get(), stream.get()), "record a time");
  }
  check(cuda.cuCtxSynchronize(), "run the layer");
  std::vector<float> milliseconds(replays);
  for (int replay = 0; replay < replays; ++replay)
    check(cuda.cuEventElapsedTime(&milliseconds[replay], events[replay].get(), events[replay + 1].get()),
          "read a time");
  std::ranges::sort(milliseconds);
  return 500.0 * (milliseconds[(replays - 1) / 2] + milliseconds[replays / 2]);
}

} // namespace moejit::tuner
