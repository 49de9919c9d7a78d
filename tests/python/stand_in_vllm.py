"""vLLM's kernels and CUDA graphs need a GPU. Here plain torch takes their place, and times are made up."""

import contextlib
import os
import sys
from types import SimpleNamespace

import torch
from layers import exact

from moejit._tuning import timing


def given(arguments):
    return {name: value for name, value in arguments.items() if value is not None}


class OwnLayer:
    """Each backend does what its name says."""

    routes_by_itself, activation_bits = False, 16

    def __init__(self, testbed, backend):
        if backend == "unknown":
            raise ValueError("no such backend")
        self.layer, self.backend, self.kernel = given(testbed.layer), backend, f"{backend.title()}Experts"

    def launch(self, batch, from_logits):
        def call():
            if self.backend == "raising":
                raise RuntimeError("no compiler")
            if self.backend == "crashing" or (self.backend == "crashing_at_8" and len(batch.logits) == 8):
                os._exit(11)
            result = exact(self.layer | vars(batch)).float()
            if self.backend == "wrong":
                result[-1] *= 1.2
            return result

        call.microseconds = 8.0 if self.backend == "faster_at_4" and len(batch.logits) == 4 else 20.0
        return call


def install(patch, device="cpu"):
    """`patch` is a MonkeyPatch. moejit takes 10 microseconds."""
    module = SimpleNamespace(
        OwnLayer=OwnLayer,
        as_in_worker=lambda *_: contextlib.nullcontext(),
        autotuning=contextlib.nullcontext,
        forget_autotuning=lambda: None,
    )

    def made_up(contenders, rounds):
        return [getattr(launches[0], "microseconds", 10.0) for launches in contenders]

    patch.setitem(sys.modules, "moejit.vllm._own_layer", module)
    patch.setattr(timing, "gpu", lambda: torch.device(device))
    patch.setattr(timing, "capture", lambda launches: lambda: [launch() for launch in launches])
    patch.setattr(timing, "microseconds_in_turns", made_up)


def serve(*arguments):
    """The benchmark's worker, in a process that has the stand-in."""
    import layer_worker
    import pytest

    install(pytest.MonkeyPatch())
    layer_worker.serve(*arguments)
