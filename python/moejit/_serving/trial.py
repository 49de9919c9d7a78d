"""The check by which a plug-in earns the right to serve in a release of its server that nobody has tested.

A tiny layer of the model's format goes through the server's own loader and layer, and so through the plug-in. Its
result must be near that of plain arithmetic on the checkpoint's values.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from moejit._serving.layer import Layer
from moejit._serving.policy import Declined, is_on_trial, logger
from moejit._serving.releases import tested_releases, untested_release
from moejit._serving.trial_checkpoint import EXPERTS, WIDTH, TrialCheckpoint
from moejit._tuning.reference import TOLERANCES, errors

# Builds and loads the tiny layer, and gives its checkpoint, its result, and whether it weights its input.
Run = Callable[[], tuple[TrialCheckpoint, torch.Tensor, bool]]

# Why each kind of layer failed, or None if it passed.
_verdicts: dict[tuple[type, str, str, str], str | None] = {}


def demand_trial(server: str, layer: Layer, method: Any, run: Run) -> None:
    """Tries the first layer of each kind, if the release is untested. `method` is the server's quant method.

    Raises:
        Declined: The trial failed.
    """
    release = untested_release(server)
    if release is None or is_on_trial.get():
        return
    kind = type(method), layer.format_name, str(layer.block_shape), str(layer.activation)
    if kind not in _verdicts:
        _verdicts[kind] = _verdict(release, layer, run)
    if failure := _verdicts[kind]:
        raise Declined(f"{release} is untested, and {failure}; {_cure(server)}")


@contextlib.contextmanager
def declining_surprises(server: str) -> Iterator[None]:
    """In an untested release, any exception may mean that the plug-in no longer understands the server."""
    try:
        yield
    except Declined:
        raise
    except Exception as error:
        if not (release := untested_release(server)):
            raise
        raise Declined(
            f"{release} is untested, and describes its layer in a new way ({error!r}); {_cure(server)}"
        ) from error


def _verdict(release: str, layer: Layer, run: Run) -> str | None:
    what = f"a random {layer.format_name} layer with {EXPERTS} experts of {WIDTH} by {WIDTH}"
    token = is_on_trial.set(True)
    try:
        with torch.no_grad():
            checkpoint, result, weight_on_input = run()
    except Exception as error:
        return f"{what} could not be loaded and run through it ({error!r})"
    finally:
        is_on_trial.reset(token)
    _, error_of_worst = errors(result.float().cpu(), checkpoint.expected(weight_on_input=weight_on_input))
    allowed = TOLERANCES[_fewest_bits(layer, checkpoint)]
    outcome = f"is off by {error_of_worst:.2%} from plain arithmetic, where {allowed:.0%} is allowed"
    if not error_of_worst <= allowed:
        return f"{what} that it loaded {outcome}"
    logger.info("moejit checked the untested %s: through its loader and its layer, %s %s", release, what, outcome)
    return None


def _fewest_bits(layer: Layer, checkpoint: TrialCheckpoint) -> int:
    """Of what is rounded on the way from the checkpoint to the result."""
    if layer.format_name.endswith("a4"):
        return 4
    return 8 if layer.format_name.endswith("a8") or checkpoint.is_quantized_online else 16


def _cure(server: str) -> str:
    return f"upgrade moejit, or use {tested_releases(server)}"
