"""Times calls on the GPU as a server would make them."""

from collections.abc import Callable, Sequence
from statistics import median

import torch

from moejit._core import ArgumentError

Launches = Sequence[Callable[[], object]]

_REPLAYS = 5


def gpu() -> torch.device:
    if not torch.cuda.is_available():
        raise ArgumentError("this command measures kernels, so it needs a GPU, and torch finds none")
    return torch.device("cuda", torch.cuda.current_device())


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def wait_for(device: torch.device) -> None:
    """Raises if a kernel has faulted. The process then cannot use the GPU again."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def capture(launches: Launches) -> Callable[[], object]:
    """A function that replays the launches from a CUDA graph."""
    launches[0]()  # Whatever compiles does so outside the capture.
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
    # After a failed capture, `graph` alone would leave its stream current.
    with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream):
        for launch in launches:
            launch()
    return graph.replay


def microseconds(launches: Launches) -> float:
    """The mean time of the launches, in the median replay of a CUDA graph that holds them all."""
    return microseconds_in_turns([launches], _REPLAYS)[0]


def microseconds_in_turns(contenders: Sequence[Launches], rounds: int) -> list[float]:
    """The same for each contender. Their order rotates, so that a GPU that warms up or throttles favours none."""
    replays = [capture(launches) for launches in contenders]
    count = len(contenders)
    order = [(first + place) % count for first in range(rounds + 1) for place in range(count)]
    events = [torch.cuda.Event(enable_timing=True) for _ in order]  # type: ignore[no-untyped-call]
    # All replays are queued at once, so the GPU never waits for the host.
    for contender, event in zip(order, events, strict=True):
        replays[contender]()
        event.record()
    torch.cuda.synchronize()
    milliseconds: list[list[float]] = [[] for _ in contenders]
    for turn in range(count, len(order)):  # The first round is not timed.
        milliseconds[order[turn]].append(events[turn - 1].elapsed_time(events[turn]))
    return [1000 * median(times) / len(launches) for times, launches in zip(milliseconds, contenders, strict=True)]
