"""Times calls on the GPU as a server would make them."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median

import torch

from moejit._core import ArgumentError

_REPLAYS = 5


def gpu() -> torch.device:
    if not torch.cuda.is_available():
        raise ArgumentError("this command measures kernels, so it needs a GPU, and torch finds none")
    return torch.device("cuda", torch.cuda.current_device())


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def microseconds(launches: Sequence[Callable[[], object]]) -> float:
    """The mean time of the launches, in the median replay of a CUDA graph that holds them all."""
    launches[0]()  # Whatever compiles does so outside the capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for launch in launches:
            launch()
    # All replays are queued at once, so the GPU never waits for the host. The first is not timed.
    events = [torch.cuda.Event(enable_timing=True) for _ in range(_REPLAYS + 1)]  # type: ignore[no-untyped-call]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    milliseconds: float = median(start.elapsed_time(end) for start, end in pairwise(events))
    return 1000 * milliseconds / len(launches)
