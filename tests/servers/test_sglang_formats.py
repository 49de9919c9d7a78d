"""The formats that SGLang would give to another runner than Triton, loaded by SGLang's own loader."""

import types

import pytest
import torch
from checkpoints import CONFIGS, Checkpoint, clamped_swish, gated, gelu_tanh, random_tokens, relu2, route, situ
from comparisons import save_comparison
from sglang_layers import (
    IN_SGLANG,
    MAX_TOKENS,
    NAME,
    build,
    check,
    fill,
    finish_loading,
    forward,
    load,
    quantization_config,
    runner,
)

import moejit
from moejit._serving.won_ranges import layer_key

pytestmark = IN_SGLANG

# What each kind of checkpoint runs as.
FORMATS = {
    **dict.fromkeys(["mxfp4", "mxfp4-ct", "mxfp4-ct-w4a4"], "mxfp4_w4a16"),
    **dict.fromkeys(["nvfp4", "nvfp4-w4a16", "nvfp4-ct", "nvfp4-ct-w4a16"], "nvfp4_w4a16"),
    **dict.fromkeys(["int4-group", "int4-asymmetric", "awq", "gptq", "awq-autoround", "gptq-autoround"], "int4_w4a16"),
    **dict.fromkeys(["int8-group", "gptq-int8"], "int8_w8a16"),
    **dict.fromkeys(["int4-w4a8", "w4afp8"], "int4_w4a8"),
    "mxfp4-ct-w4a8": "mxfp4_w4a8",
    "mxfp8": "fp8_w8a16",
}
# One kind for each way of loading.
LOADERS = ["mxfp4-ct", "mxfp8", "nvfp4", "nvfp4-ct", "int4-asymmetric", "w4afp8", "awq", "gptq"]


def check_ranks(checkpoint, layers, activation=None, factor=1, **options):
    """The results of all ranks sum to that of the whole layer."""
    x, logits = random_tokens(5, checkpoint)
    expected = factor * checkpoint.expected(x, *route(x, logits, 2, False), activation, **options)
    checkpoint.assert_close(sum(forward(layer, x, logits).float() for layer in layers), expected)


def is_served(layer):
    return type(layer.quant_method).__module__.startswith("moejit.")


def reason(log):
    return log.text.partition(f"moejit does not serve {NAME}: ")[2]


def skip_if_misread(kind):
    if kind == "mxfp4-ct-w4a8" and not quantization_config(kind).target_scheme_map["Linear"]["input_activations"]:
        pytest.skip("this SGLang drops what an MXFP4 checkpoint says of its activations")


@pytest.mark.parametrize("kind", FORMATS)
def test_format(kind, log):
    skip_if_misread(kind)
    checkpoint = Checkpoint(kind, hidden=256)
    layer = load(checkpoint)
    assert layer.quant_method.options[f"use_{FORMATS[kind]}"] and f"moejit serves {NAME}" in log.text
    check(layer, checkpoint)
    held, stored = (sum(t.nbytes for t in tensors.values()) for tensors in (layer.state_dict(), checkpoint.tensors))
    assert held <= 1.01 * stored


@pytest.mark.parametrize("kind", LOADERS)
def test_tensor_parallel_shards(kind):
    checkpoint = Checkpoint(kind, intermediate=256)
    check_ranks(checkpoint, [load(checkpoint, tp=2, rank=rank) for rank in range(2)])


@pytest.mark.parametrize(
    ("kind", "name"), [("nvfp4", "nvfp4_w4a4"), ("nvfp4-ct", "nvfp4_w4a4"), ("nvfp4-w4a16", "nvfp4_w4a16")]
)
def test_tensor_cores_with_scales_get_the_checkpoints_activations(kind, name, monkeypatch):
    monkeypatch.setattr("moejit._core.has_scaled_products", lambda _: True)
    checkpoint = Checkpoint(kind)
    layer = load(checkpoint)
    assert layer.quant_method.stored.quantization == name
    if name == "nvfp4_w4a4":
        assert [layer.a1_scale, layer.a2_scale] == pytest.approx([0.002] * 2)
    checkpoint.kind = name
    check(layer, checkpoint)


@pytest.mark.parametrize("kind", ["nvfp4", "w4afp8"])
def test_expert_parallel_shards(kind):
    checkpoint = Checkpoint(kind)
    with runner("flashinfer_trtllm_routed"):  # It would be given global ids.
        check_ranks(checkpoint, [load(checkpoint, ep=2, rank=rank) for rank in range(2)])


@pytest.mark.parametrize(("kind", "tp", "group"), [("int4-w4a8", 2, 64), ("int4-asymmetric", 8, 16), ("gptq", 8, 16)])
def test_shards_that_cut_groups_of_integers_repeat_the_scales(kind, tp, group):
    checkpoint = Checkpoint(kind)
    layers = [load(checkpoint, tp=tp, rank=rank) for rank in range(tp)]
    assert layers[0].quant_method.options["block_shape"] == [0, group]
    check_ranks(checkpoint, layers)


def test_a_scale_for_each_row():
    checkpoint = Checkpoint("gptq", hidden=256)
    for name in [name for name in checkpoint.tensors if name.endswith("scales")]:
        expert, projection, _ = name.split(".")
        scales = checkpoint.tensors[name].float()
        checkpoint.values[int(expert), projection] *= (scales[:1] / scales).T.repeat_interleave(32, 1)
        checkpoint.tensors[name] = checkpoint.tensors[name][:1]
    config = quantization_config("gptq", group_size=-1)
    check_ranks(checkpoint, [load(checkpoint, quant_config=config, tp=2, rank=rank) for rank in range(2)])


@pytest.mark.parametrize("kind", LOADERS)
def test_an_update_loads_in_place(kind):
    from sglang.srt.model_loader.loader import DefaultModelLoader

    layer, update = load(Checkpoint(kind)), Checkpoint(kind, seed=1)
    for name in [name for name in update.tensors if name.endswith("input_scale")]:
        update.tensors[name] = 1.5 * update.tensors[name]
    addresses = [tensor.data_ptr() for tensor in (*layer.parameters(), *layer.buffers())]
    DefaultModelLoader.restore_weights_before_loading(layer, torch.device("cpu"))
    check(finish_loading(fill(layer, update)), update)
    # CUDA graphs hold them.
    assert addresses == [tensor.data_ptr() for tensor in (*layer.parameters(), *layer.buffers())]


def test_an_update_in_16_bits_is_refused():
    with pytest.raises(ValueError, match=r"cannot load weights in torch\.bfloat16"):
        fill(build("mxfp8"), Checkpoint("bf16"))


@pytest.mark.parametrize("matrix", ["up_proj", "down_proj"])
def test_w4afp8_rounds_with_the_largest_static_scale(matrix):
    checkpoint = Checkpoint("w4afp8")
    # So large a scale rounds every activation to zero.
    checkpoint.tensors[f"3.{matrix}.input_scale"] = torch.tensor([1e6])
    assert not forward(load(checkpoint), *random_tokens(MAX_TOKENS, checkpoint)).any()


@pytest.mark.parametrize(
    ("kind", "options", "function"),
    [
        ("nvfp4", {"activation": "relu2", "is_gated": False}, relu2),
        ("nvfp4", {"activation": "gelu_tanh"}, gated(gelu_tanh)),
        # Kimi-K3 says this of a compressed-tensors checkpoint.
        ("mxfp4", {"activation": "situ", "gemm1_alpha": 2.0, "gemm1_clamp_limit": 3.0}, situ(2, 3)),
        (
            "mxfp8",
            {"gemm1_alpha": 3.0, "gemm1_clamp_limit": 1.0, "gate_up_interleaved": False},
            gated(clamped_swish(1, 3), 1, 1),
        ),
    ],
)
def test_activations(kind, options, function):
    checkpoint = Checkpoint(kind, gated=options.get("is_gated", True))
    check(load(checkpoint, **options), checkpoint, function)


def test_the_result_goes_where_kimi_k3_asks():
    from sglang.srt.layers import zero_copy_context

    checkpoint = Checkpoint("mxfp4")
    layer, (x, logits) = load(checkpoint), random_tokens(5, checkpoint)
    with zero_copy_context.set_moe_output(latent := torch.zeros_like(x)):
        forward(layer, x, logits)
    checkpoint.assert_close(latent, checkpoint.expected(x, *route(x, logits, 2, False)))


def deepseek_v4(intermediate=128):
    """Its checkpoint, and what SGLang makes of its config."""
    checkpoint, config = Checkpoint("mxfp4", intermediate=intermediate), quantization_config("fp8-block")
    dtypes = {"weight": torch.int8, "weight_scale": torch.float8_e8m0fnu}
    checkpoint.tensors = {name: t.view(dtypes[name.split(".")[2]]) for name, t in checkpoint.tensors.items()}
    config.is_fp4_experts = True
    return checkpoint, config


@pytest.mark.parametrize("name", ["flashinfer_mxfp4", "marlin", "auto"])
def test_deepseek_v4(name):
    from sglang.srt.layers.moe.topk import TopK, TopKOutputFormat
    from sglang.srt.layers.quantization.mxfp4_flashinfer_trtllm_moe import maybe_fuse_routed_scale_and_shared_add

    checkpoint, config = deepseek_v4(intermediate=192)
    options = {"quant_config": config, "swiglu_limit": 2.0, "routed_scaling_factor": 1.5, "tp": 2}
    with runner(name):
        layers = [load(checkpoint, rank=rank, **options) for rank in range(2)]
        check_ranks(checkpoint, layers, gated(clamped_swish(2), 2), factor=1.5)

    # Neither the router nor the model applies the factor again.
    assert not layers[0].should_fuse_routed_scaling_factor_in_topk
    assert maybe_fuse_routed_scale_and_shared_add(layers[0], torch.ones(1), None, 1.5) == 1
    router = TopK(2, layer_id=0, fused_gate_packed_ids=True)
    router.bind_runner_backend(layers[0].runner_backend)
    assert router.topk_config.output_format == TopKOutputFormat.STANDARD
    assert not router.topk_config.fused_gate_packed_ids


def test_mxfp4_gets_fp8_activations_when_the_user_asks():
    from sglang.srt.runtime_context import get_exec

    checkpoint, config = deepseek_v4()
    with runner("flashinfer_mxfp4"), get_exec().moe.override(flashinfer_mxfp4_moe_precision="fp8"):
        layer = load(checkpoint, quant_config=config)
    assert layer.quant_method.options["use_mxfp4_w4a8"]
    checkpoint.kind = "mxfp4-w4a8"
    check(layer, checkpoint)


def test_the_runner_of_a_model_with_its_own_choices_is_set_aside_and_restored():
    from sglang.srt.layers.moe import utils
    from sglang.srt.runtime_context import get_model

    if not hasattr(utils, "moe_backends_from_flags"):
        pytest.skip("this SGLang has one runner for all models")
    with runner("flashinfer_trtllm_routed"):
        choices = utils.moe_backends_from_flags()
    checkpoint = Checkpoint("nvfp4")
    with get_model().override(moe_backends=choices):
        check(load(checkpoint), checkpoint)
        assert utils.get_moe_runner_backend().is_flashinfer_trtllm_routed()


@pytest.mark.parametrize(("name", "tp"), [("marlin", 1), ("marlin", 2), ("flashinfer_mxfp4", 4)])
def test_gpt_oss(name, tp):
    """Its loader deals out whole groups, so that the last rank has fewer, and gives only the first rank w2's bias."""
    from sglang.srt.models.gpt_oss import GptOssForCausalLM
    from sglang.srt.runtime_context import get_parallel

    checkpoint = Checkpoint("mxfp4", hidden=160, intermediate=224)
    stacked, biases = checkpoint.stacked(), [torch.randn(4, size).bfloat16() for size in (2 * 224, 160)]
    tensors = {}
    for matrix, projection, bias in zip(("w13", "w2"), ("gate_up_proj", "down_proj"), biases, strict=True):
        parts = {"blocks": stacked[f"{matrix}_weight"], "scales": stacked[f"{matrix}_weight_scale"], "bias": bias}
        for part, tensor in parts.items():
            interleaved = torch.stack(tensor.chunk(2, 1), 2).flatten(1, 2)
            tensors[f"experts.{projection}_{part}"] = interleaved if matrix == "w13" else tensor

    def load_rank(rank):
        model = torch.nn.Module()
        model.config = types.SimpleNamespace(intermediate_size=224, num_local_experts=4)
        model._is_on_this_pp_rank = lambda _: True
        options = {"gemm1_alpha": 1.702, "gemm1_clamp_limit": 7.0, "with_bias": True, "tp": tp, "rank": rank}
        with runner(name), get_parallel().override(moe_tp_size=tp, moe_tp_rank=rank):
            model.experts = build("mxfp4", 4, 160, 224, **options)
            GptOssForCausalLM._load_mxfp4_experts_weights(model, tensors.items())
        return finish_loading(model.experts)

    layers = [load_rank(rank) for rank in range(tp)]
    assert layers[0].w2_weight.shape == (4, 160, {1: 224, 2: 128, 4: 64}[tp] // 2)
    check_ranks(checkpoint, layers, gated(clamped_swish(7, 1.702), 7, 1), biases=biases)


def test_nemotron_is_taken_from_cutlass(monkeypatch):
    checkpoint, options = Checkpoint("bf16", gated=False), {"activation": "relu2", "is_gated": False}
    with runner("flashinfer_cutlass"):
        check(load(checkpoint, routed_scaling_factor=2.5, **options), checkpoint, relu2, factor=2.5)
        monkeypatch.setenv("MOEJIT_SERVE", "on")  # There is no evidence against that runner.
        assert build(**options).runner_backend.is_flashinfer_cutlass()


def test_a_loader_that_skips_processing_is_served_from_the_first_call():
    checkpoint = Checkpoint("w4afp8")
    layer = fill(build("w4afp8"), checkpoint)
    check(layer, checkpoint)
    assert layer.a1_scale == layer.w13_input_scale.max()


def test_weights_in_moejits_layout_are_not_exported():
    from sglang.srt.model_executor.model_runner_components.weight_exporter import WeightExporter

    exporter = WeightExporter.__new__(WeightExporter)
    exporter.get_model = lambda: build("awq")
    sent, why = exporter.send_weights_to_remote_instance(None, None, None)
    assert not sent and "from a server without moejit" in why


def test_a_failed_warm_up_stops_the_server(monkeypatch):
    def fail(*_, **__):
        raise moejit.Error("no compiler")

    monkeypatch.setattr(moejit, "warmup", fail)
    with pytest.raises(moejit.Error, match=r"MOEJIT_SERVE=off.*no compiler"):
        load(Checkpoint("nvfp4"))


def test_a_layer_that_falls_back_is_built_for_the_runner_that_was_named(on_evidence, log):
    with runner("marlin"):
        layer = build("mxfp4")
        assert not is_served(layer) and "not measured against SGLang's marlin runner" in reason(log)
        assert layer.quant_method.use_marlin and layer.w2_weight.shape[1] == 256


def test_a_format_that_sglang_converts_cannot_alternate(log):
    save_comparison("NVIDIA H200", layer_key(4, 2, 128, 128, "nvfp4_w4a16", None), [(2, 3)])
    assert not is_served(build("nvfp4")) and "cannot share its weights" in reason(log)


@pytest.mark.parametrize(
    ("settings", "changes", "words"),
    [
        (lambda context: context.get_model(), {"load_format": "sharded_state"}, "load them from a checkpoint"),
        (
            lambda context: context.get_model(),
            {"remote_instance_weight_loader_start_seed_via_transfer_engine": True},
            "shared with another process",
        ),
        (lambda context: context.get_exec().kernel, {"enable_nvidia_megakernel": True}, "--enable-nvidia-megakernel"),
        (lambda context: context.get_lora(), {"enable_lora": True}, "LoRA"),
    ],
)
def test_deployments_that_need_sglangs_layout_fall_back(settings, changes, words, log):
    from sglang.srt import runtime_context

    with settings(runtime_context).override(**changes):
        assert not is_served(build("nvfp4")) and words in reason(log)


def test_groups_in_activation_order_fall_back(log, monkeypatch):
    assert not is_served(build(quant_config=quantization_config("gptq", desc_act=True)))
    monkeypatch.setitem(CONFIGS["int4-group"]["config_groups"]["group_0"]["weights"], "actorder", "group")
    assert not is_served(build("int4-group"))
    assert log.text.count("its groups are in activation order") == 2


def test_a_shard_that_cuts_groups_of_floats_falls_back(log):
    assert not is_served(build("mxfp4", tp=8)) and "add --ep-size" in reason(log)


def test_weights_that_are_quantised_while_loading_fall_back(log):
    config = quantization_config("nvfp4")
    config.is_checkpoint_nvfp4_serialized = False
    assert not is_served(build(quant_config=config)) and "while loading" in reason(log)


def test_a_model_that_leaves_the_sum_to_flashinfer_falls_back(monkeypatch):
    from sglang.srt.runtime_context import override_platform

    monkeypatch.setenv("MOEJIT_SERVE", "required")
    with runner("flashinfer_mxfp4"), override_platform(is_sm100=True), pytest.raises(moejit.Error, match="marlin"):
        build("mxfp4", activation="situ")


def test_a_model_with_its_own_quantization_falls_back(log):
    config = quantization_config("nvfp4")
    config.__class__ = type("OwnConfig", (type(config),), {"__module__": "sglang.srt.models.own"})
    assert not is_served(build(quant_config=config)) and "arranges its experts' weights itself" in reason(log)
