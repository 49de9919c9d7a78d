"""In a release that nobody has tested, a tiny layer must give the right result before any layer is served."""

import pytest
from checkpoints import Checkpoint
from sglang_layers import IN_SGLANG, NAME, build, check, finish_loading, load
from test_sglang_formats import FORMATS

pytestmark = [*IN_SGLANG, pytest.mark.usefixtures("untested")]

CHECKED = "moejit checked the untested sglang 99.0: through its loader and its layer, a random"


@pytest.mark.parametrize("kind", ["bf16", "fp8-channel", "fp8-block", *FORMATS])
def test_every_format_passes_and_is_served(kind, log):
    checkpoint = Checkpoint(kind, intermediate=256)
    check(load(checkpoint, tp=2), checkpoint, tp=2)
    assert log.text.count(CHECKED) == log.text.count("moejit serves") == 1


@pytest.mark.parametrize("kind", ["bf16", "nvfp4"])
def test_a_release_that_lays_weights_out_differently_is_left_alone(kind, log, monkeypatch):
    from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE

    load_w13 = FusedMoE._load_w13

    def swapped(self, *arguments, shard_id, **options):
        return load_w13(self, *arguments, shard_id={"w1": "w3", "w3": "w1"}[shard_id], **options)

    monkeypatch.setattr(FusedMoE, "_load_w13", swapped)
    layer = build(kind)
    if kind == "bf16":  # A layer of the Triton runner is judged once it is loaded.
        finish_loading(layer)
    assert f"moejit does not serve {NAME}: sglang 99.0 is untested, and a random" in log.text
    assert "is off by" in log.text and "moejit serves" not in log.text
