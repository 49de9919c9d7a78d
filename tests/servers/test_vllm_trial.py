"""In a release that nobody has tested, a tiny layer must give the right result before any layer is served."""

import pytest
import torch
from checkpoints import Checkpoint, gated, relu2
from test_vllm_formats import FORMATS, small
from vllm_layers import IN_VLLM, NAME, build, check, load, online, reason_in

import moejit

pytestmark = [*IN_VLLM, pytest.mark.usefixtures("untested")]

CHECKED = "moejit checked the untested vllm 99.0: through its loader and its layer, a random"


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_passes_and_is_served(kind, log, config):
    checkpoint = small(kind)
    check(load(checkpoint), checkpoint)
    assert f"{CHECKED} {FORMATS[kind] or 'bf16'} layer" in log.text
    assert log.text.count("moejit serves") == 1
    assert config.compilation_config.static_all_moe_layers == [NAME]


def test_the_tiny_layer_has_the_models_activation_and_one_rank(log):
    checkpoint = Checkpoint("fp8-block", intermediate=640, gated=False)
    options = {"activation": "relu2_no_mul", "ckpt_names": ("gate_proj", "down_proj", None), "top_k": 1}
    layer = load(checkpoint, tp_size=4, apply_router_weight_on_input=True, **options)
    check(layer, checkpoint, relu2, tp=4, on_input=True)
    assert CHECKED in log.text


def test_weights_that_are_quantised_while_loading_pass(log):
    build(quant_config=online("int8_per_channel_weight_only"))
    assert f"{CHECKED} int8_w8a16 layer" in log.text


def test_each_kind_of_layer_is_tried_once(log):
    for index, activation in enumerate(["silu", "silu", "gelu"]):
        build(prefix=f"model.layers.{index}.mlp.experts", activation=activation)
    assert log.text.count(CHECKED) == 2


@pytest.fixture
def swapping_loader(monkeypatch):
    """A release that keeps up before gate, with every shape as it was."""
    from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts

    load_w13 = RoutedExperts._load_w13

    def swapped(self, *arguments, shard_id, **options):
        return load_w13(self, *arguments, shard_id={"w1": "w3", "w3": "w1"}[shard_id], **options)

    monkeypatch.setattr(RoutedExperts, "_load_w13", swapped)


@pytest.mark.parametrize("kind", ["bf16", "fp8-block", "int4-group", "nvfp4"])
def test_a_release_that_lays_weights_out_differently_is_left_alone(kind, swapping_loader, log, monkeypatch):
    assert "process_weights_after_loading" not in vars(build(kind).routed_experts.quant_method)
    assert reason_in(log).startswith("vllm 99.0 is untested, and a random") and "is off by" in reason_in(log)
    monkeypatch.setenv("MOEJIT_SERVE", "required")
    with pytest.raises(moejit.Error, match="is off by"):
        build(kind, prefix="model.layers.1.mlp.experts")


def test_that_release_would_have_given_wrong_results(swapping_loader, monkeypatch):
    monkeypatch.setattr("moejit._serving.trial.untested_release", lambda _: None)
    checkpoint = Checkpoint("bf16")
    with pytest.raises(AssertionError, match="the worst token is off"):
        check(load(checkpoint), checkpoint, gated(torch.nn.functional.silu))


def test_a_release_that_renames_what_the_plugin_reads_is_left_alone(log, monkeypatch):
    monkeypatch.setattr("moejit.vllm._activation._MODEL_FIELDS", {"gemm1_alpha": "a_field_that_is_gone"})
    assert "process_weights_after_loading" not in vars(build().routed_experts.quant_method)
    assert "describes its layer in a new way (AttributeError" in reason_in(log)
