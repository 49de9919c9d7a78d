import itertools
import math
import random
import time

import pytest

from moejit import ArgumentError, Error
from moejit._tuning.search import search

SPACE = {
    "rows": [16, 32, 64, 128, 256],
    "columns": [32, 64, 128, 256],
    "stages": [1, 2, 3, 4, 5, 6],
    "warps": [2, 4, 8],
}
FIRST = {name: choices[0] for name, choices in SPACE.items()}


def cost(config, tokens):
    """The best rows follow the tokens, and the best warps follow the tile."""
    rows, columns, stages, warps = (config[name] for name in SPACE)
    misfits = (rows / min(max(tokens, 16), 256), columns / 128, rows * columns / warps / 2048)
    return (
        10
        + sum(abs(math.log2(misfit)) * weight for misfit, weight in zip(misfits, (2, 1, 0.4), strict=True))
        + abs(stages - 4)
    )


def test_it_finds_the_best_through_noise_and_measures_a_small_share():
    noise, measured = random.Random(0), set()

    def measure(config, tokens):
        measured.add((tokens, *config.values()))
        return cost(config, tokens) * noise.gauss(1, 0.005)

    everything = [dict(zip(SPACE, values, strict=True)) for values in itertools.product(*SPACE.values())]
    outcomes = list(search(SPACE, measure, [1, 32, 128, 4096], seeds=lambda tokens: [FIRST]))
    assert [outcome.tokens for outcome in outcomes] == [1, 32, 128, 4096]
    for outcome in outcomes:
        assert cost(outcome.config, outcome.tokens) == min(cost(config, outcome.tokens) for config in everything)
        assert outcome.incumbent_time == pytest.approx(cost(FIRST, outcome.tokens), rel=0.02)
    assert len(measured) < 0.15 * len(outcomes) * len(everything)


def test_batches_are_seeds_with_neighbours_then_single_steps_then_their_sums():
    batches = []
    space = {"a": [0, 1], "b": [0, 1], "c": [0, 1]}

    def prepare(configs, tokens):
        batches.append((tokens, ["".join(map(str, config.values())) for config in configs]))

    def measure(config, tokens):
        return 10 - 2 * config["a"] - config["b"] + config["c"]

    list(search(space, measure, [1, 2], seeds=lambda tokens: [dict.fromkeys(space, 0)], prepare=prepare))
    assert batches[:3] == [(1, ["000"]), (1, ["100", "010", "001"]), (1, ["110"])]
    assert next(batch for tokens, batch in batches if tokens == 2) == ["000", "110"]


@pytest.mark.parametrize(
    ("times", "winner"),
    [
        ([9, 9, 9, 9, 9, 9], "new"),
        ([9.95] * 6, "old"),
        ([5, 11, 11, 11, 11, 11], "old"),
        ([9, 9, 9, 10.1, 9, 9], "old"),
        ([9, 9, 9, math.nan], "old"),
    ],
)
def test_the_incumbent_stays_unless_it_clearly_loses_every_turn(times, winner):
    clocks = {"old": itertools.repeat(10), "new": iter(times)}
    space = {"kind": ["new", "old"]}
    (outcome,) = search(space, lambda config, tokens: next(clocks[config["kind"]]), [1])
    assert (outcome.config, outcome.incumbent_time) == ({"kind": winner}, 10)


def test_failures_cost_only_themselves_even_the_incumbents():
    def measure(config, tokens):
        if config == FIRST or config["columns"] == 256:
            raise RuntimeError("out of shared memory")
        return math.nan if config["stages"] == 4 else cost(config, tokens)

    (outcome,) = search(SPACE, measure, [64], seeds=lambda tokens: [FIRST])
    assert outcome.config == {"rows": 64, "columns": 128, "stages": 3, "warps": 4}
    assert outcome.incumbent_time == math.inf


def test_it_says_why_everything_failed():
    with pytest.raises(Error, match=r"for 8 tokens failed.*ZeroDivisionError"):
        list(search(SPACE, lambda config, tokens: 1 / 0, [8]))
    with pytest.raises(ArgumentError, match="no choices for rows"):
        list(search({"rows": []}, cost, [8]))


def test_a_seed_may_lie_outside_the_space():
    (outcome,) = search(SPACE, cost, [64], seeds=lambda tokens: [FIRST | {"rows": 8, "other": "kept"}])
    assert outcome.config == {"rows": 64, "columns": 128, "stages": 4, "warps": 4, "other": "kept"}


def test_the_budget_is_shared_among_the_token_counts(monkeypatch):
    measured = []

    def measure(config, tokens):
        measured.append(tokens)
        return cost(config, tokens)

    monkeypatch.setattr(time, "monotonic", lambda: len(measured))
    list(search(SPACE, measure, [128, 16], seeds=lambda tokens: [FIRST], budget=60))
    most_retimings = 4 * 5
    assert 30 < measured.count(128) <= 30 + most_retimings
    assert 60 < len(measured) <= 60 + most_retimings


def test_it_climbs_as_far_as_there_are_gains():
    (outcome,) = search({"size": range(40)}, lambda config, tokens: 1.1 ** -config["size"], [1])
    assert outcome.config == {"size": 39}


@pytest.mark.parametrize("kind", [["list"], {"a": "dict"}, None])
def test_the_only_config_that_runs_wins_whatever_its_values_are(kind):
    def measure(config, tokens):
        return 0 if config == {"kind": kind} else math.inf

    (outcome,) = search({"kind": [kind, "broken"]}, measure, [1])
    assert (outcome.config, outcome.time, outcome.incumbent_time) == ({"kind": kind}, 0, math.inf)


def test_a_seed_may_leave_out_a_tunable():
    (outcome,) = search({"a": [1, 2]}, lambda config, tokens: 1 + len(config), [1], seeds=lambda tokens: [{}])
    assert outcome.config == {}


def test_an_incumbent_that_fails_in_the_turns_loses_to_a_slower_config():
    clocks = {"old": iter([10, 10, math.inf]), "new": itertools.repeat(11)}
    (outcome,) = search({"kind": ["new", "old"]}, lambda config, tokens: next(clocks[config["kind"]]), [1])
    assert (outcome.config, outcome.incumbent_time) == ({"kind": "new"}, math.inf)


def test_an_interrupt_ends_the_search():
    def measure(config, tokens):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(search(SPACE, measure, [1]))
