"""A simpler form of tuner/search/search.cpp, over a caller's own space and timing function.

It climbs and times its finalists in the same way, but has no cost model and knows no families of configs.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from moejit._core import ArgumentError, Error

Config = dict[str, Any]

_FIRST_BEAM_WIDTHS = (3, 2)
_WITHIN_REACH = 1.15  # Of the best time, for a config to be worth improving.
_CLEAR_GAIN = 0.99
_NEIGHBOURS, _MOST_GAINS, _FINALISTS, _TURNS = 2, 5, 3, 5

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
        nearest = sorted((abs(other - count), other) for other in winners)[:_NEIGHBOURS]
        state = _Search(space, measure, prepare, count)
        state.try_all([*starts, *(winners[other] for _, other in nearest)], math.inf)
        state.climb(deadline)
        outcome = state.decide(starts[0])
        winners[count] = dict(outcome.config)
        yield outcome


class _Search:
    """The search at one token count."""

    def __init__(
        self,
        space: Mapping[str, Sequence[Any]],
        measure: Callable[[Config, int], float],
        prepare: Callable[[list[Config], int], object] | None,
        tokens: int,
    ) -> None:
        self.space, self.measure, self.prepare, self.tokens = space, measure, prepare, tokens
        self.tried: list[Config] = []
        self.fastest: list[tuple[float, Config]] = []
        self.last_failure: Exception | None = None

    def try_all(self, configs: Iterable[Config], deadline: float) -> None:
        first = len(self.tried)
        for config in configs:
            if config not in self.tried:
                self.tried.append(config)
        fresh = self.tried[first:]
        if fresh and self.prepare and time.monotonic() < deadline:
            self.prepare([dict(config) for config in fresh], self.tokens)
        for config in fresh:
            if time.monotonic() < deadline and math.isfinite(taken := self.time_of(config)):
                self.fastest.append((taken, config))
        self.fastest.sort(key=lambda entry: entry[0])

    def climb(self, deadline: float) -> None:
        """The beam narrows to one config, which goes on until it has no step left to try."""
        widths = iter(_FIRST_BEAM_WIDTHS)
        while time.monotonic() < deadline:
            known = len(self.tried)
            # If every seed failed, a step may still lead to a config that runs.
            beam = self.leaders(next(widths, 1)) or list(self.tried)
            self.try_all([step for config in beam for step in self.steps(config)], deadline)
            self.try_all([leap for config in beam for leap in self.combined_gains(config)], deadline)
            if len(self.tried) == known or not self.fastest:
                return

    def decide(self, incumbent: Config) -> Outcome:
        """Finalists are timed again in turns, since the first to win a noisy race is often just lucky."""
        finalists = [incumbent, *(config for config in self.leaders(_FINALISTS) if config != incumbent)]
        turns: list[list[float]] = [[] for _ in finalists]
        for turn in range(_TURNS):
            for place in range(len(finalists)):
                i = (place + turn) % len(finalists)
                turns[i].append(math.inf if math.inf in turns[i] else self.time_of(finalists[i]))
        # One that failed once is not trusted. If that is the incumbent, the fastest of the others wins.
        sound = [(config, times) for config, times in zip(finalists, turns, strict=True) if math.inf not in times]
        held = math.inf if math.inf in turns[0] else median(turns[0])
        challengers = [
            (median(times), config)
            for config, times in sound
            if held == math.inf
            or (median(times) < _CLEAR_GAIN * held and all(a < b for a, b in zip(times, turns[0], strict=True)))
        ]
        if not sound:
            reason = f"; the last with {self.last_failure!r}" if self.last_failure else ""
            raise Error(f"every config that was tried for {self.tokens} tokens failed{reason}") from self.last_failure
        taken, winner = min(challengers, key=lambda entry: entry[0], default=(held, incumbent))
        return Outcome(self.tokens, dict(winner), taken, held)

    def time_of(self, config: Config) -> float:
        try:
            taken = float(self.measure(dict(config), self.tokens))
        except Exception as failure:
            logger.info("%s failed for %d tokens: %r", config, self.tokens, failure)
            self.last_failure = failure
            return math.inf
        return taken if math.isfinite(taken) else math.inf

    def leaders(self, count: int) -> list[Config]:
        return [config for taken, config in self.fastest[:count] if taken <= _WITHIN_REACH * self.fastest[0][0]]

    def steps(self, config: Config) -> Iterator[Config]:
        for name, choices in self.space.items():
            near = choices  # A seed may lie outside the space.
            if name in config and config[name] in choices:
                place = choices.index(config[name])
                near = choices[max(place - 1, 0) : place + 2]
            yield from (config | {name: choice} for choice in near)

    def combined_gains(self, base: Config) -> list[Config]:
        """Adds the single changes that beat `base` to one another, best first, and offers each sum."""
        leaps, gains = [], dict[str, Any]()
        for _, config in self.fastest:
            if config == base or len(gains) == _MOST_GAINS:
                break
            changes = {name: value for name, value in config.items() if value != base.get(name)}
            if len(changes) == 1:
                gains = changes | gains
                leaps.append(base | gains)
        return leaps
