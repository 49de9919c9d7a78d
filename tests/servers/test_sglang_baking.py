"""`jit-tune compile --server sglang` builds for the very layer that the plug-in warms up."""

import pytest
from baking import baked_layer
from checkpoints import Checkpoint
from sglang_layers import IN_SGLANG, load
from test_sglang_formats import FORMATS, skip_if_misread

pytestmark = IN_SGLANG


@pytest.mark.parametrize("ranks", ["tp", "ep"])
@pytest.mark.parametrize("kind", ["bf16", "fp8-channel", "fp8-block", *FORMATS])
def test_every_format(kind, ranks, warmed_layers):
    skip_if_misread(kind)
    checkpoint = Checkpoint(kind, hidden=384, intermediate=256)
    load(checkpoint, **{ranks: 2})
    flags = ["--tp-size", "2", *["--enable-expert-parallel"] * (ranks == "ep")]
    assert warmed_layers == [baked_layer("sglang", checkpoint, *flags)]


def test_scout_leaves_its_router_weight_to_moejit(warmed_layers):
    checkpoint = Checkpoint("fp8-channel")
    load(checkpoint, top_k=1, apply_router_weight_on_input=True)
    assert warmed_layers == [baked_layer("sglang", checkpoint, "--apply-router-weight-on-input", topk=1)]
