"""The search of `jit-tune tune`, over a caller's own space and timing function."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moejit._core import ArgumentError, Error, search_grid

Config = dict[str, Any]
_Point = list[int]  # For each tunable, the index of its value.

_NEAREST_WINNERS = 2
_ABSENT = object()  # The value of a tunable that a seed leaves out.

logger = logging.getLogger("moejit")


@dataclass(frozen=True)
class Outcome:
    tokens: int
    config: Config
    time: float
    incumbent_time: float  # Infinite if it failed.


def search(
    space: Mapping[str, Sequence[Any]],
    measure: Callable[[Config, int], float],
    tokens: Iterable[int],
    *,
    seeds: Callable[[int], Sequence[Config]] | None = None,
    prepare: Callable[[list[Config], int], object] | None = None,
    budget: float = math.inf,
) -> Iterator[Outcome]:
    """Searches for the fastest config at each token count, and yields each outcome as soon as it is known.

    Args:
        space: Each tunable's choices, in order: a step goes to the one before or after.
        measure: Times a config at a token count, in any unit. For one that is wrong or cannot run, it raises an
            exception or returns infinity.
        tokens: The token counts. The winners of the nearest earlier ones are tried first.
        seeds: Where to start at a token count. The first is the incumbent, which stays unless it is clearly beaten.
            By default that is the middle of the space.
        prepare: Gets each batch of configs before they are measured, to compile them in parallel.
        budget: Seconds for all token counts. The seeds and the finalists are measured regardless.

    Yields:
        An object with the `tokens`, the winning `config`, its `time`, and the `incumbent_time`.

    Raises:
        Error: Every config that was tried at a token count failed.
    """
    if empty := [name for name, choices in space.items() if not choices]:
        raise ArgumentError(f"space has no choices for {empty[0]}")
    middle = {name: choices[len(choices) // 2] for name, choices in space.items()}
    counts, end = list(dict.fromkeys(tokens)), time.monotonic() + budget
    winners: dict[int, Config] = {}
    for count in counts:
        now = time.monotonic()
        deadline = now + (end - now) / (len(counts) - len(winners))
        starts = list(seeds(count) if seeds else []) or [middle]
        nearest = sorted((abs(other - count), other) for other in winners)[:_NEAREST_WINNERS]
        grid = _Grid(space, [*starts, *(winners[other] for _, other in nearest)])
        timer = _Timer(grid, measure, prepare, count, deadline)
        result = search_grid(grid.choice_counts, grid.seeds, timer.measure, timer.time, timer.is_out_of_time)
        if result is None:
            reason = f"; the last with {timer.last_failure!r}" if timer.last_failure else ""
            raise Error(f"every config that was tried for {count} tokens failed{reason}") from timer.last_failure
        point, best_time, incumbent_time = result
        winners[count] = grid.config_at(point)
        yield Outcome(count, grid.config_at(point), best_time, incumbent_time)


class _Grid:
    """Numbers the values of each tunable: first its choices, and then any other values that seeds have."""

    def __init__(self, space: Mapping[str, Sequence[Any]], seeds: Sequence[Config]) -> None:
        self._values: dict[str, list[Any]] = {name: [] for config in (*seeds, space) for name in config}
        for name, choices in space.items():
            for choice in choices:
                self._index_of(name, choice)
        self.choice_counts = [len(values) for values in self._values.values()]
        self.seeds = [[self._index_of(name, seed.get(name, _ABSENT)) for name in self._values] for seed in seeds]

    def config_at(self, point: _Point) -> Config:
        chosen = ((name, values[index]) for (name, values), index in zip(self._values.items(), point, strict=True))
        return {name: value for name, value in chosen if value is not _ABSENT}

    def _index_of(self, name: str, value: object) -> int:
        values = self._values[name]  # A list, since a value need not be hashable.
        for index, known in enumerate(values):
            if type(known) is type(value) and known == value:  # True is not 1.
                return index
        values.append(value)
        return len(values) - 1


@dataclass
class _Timer:
    """Times the points of a grid at one token count. One that fails takes an infinite time."""

    grid: _Grid
    measure_config: Callable[[Config, int], float]
    prepare: Callable[[list[Config], int], object] | None
    tokens: int
    deadline: float
    has_measured_seeds: bool = False
    last_failure: Exception | None = None

    def is_out_of_time(self) -> bool:
        return self.has_measured_seeds and time.monotonic() >= self.deadline

    def measure(self, points: list[_Point]) -> list[float]:
        if points and self.prepare and not self.is_out_of_time():
            self.prepare([self.grid.config_at(point) for point in points], self.tokens)
        times = [math.inf if self.is_out_of_time() else self.time(point) for point in points]
        self.has_measured_seeds = True
        return times

    def time(self, point: _Point) -> float:
        try:
            taken = float(self.measure_config(self.grid.config_at(point), self.tokens))
        except Exception as failure:
            logger.info("%s failed for %d tokens: %r", self.grid.config_at(point), self.tokens, failure)
            self.last_failure = failure
            return math.inf
        return taken if math.isfinite(taken) else math.inf
