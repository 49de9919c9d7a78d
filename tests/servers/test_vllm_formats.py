"""Each format goes through vLLM's own loader, with no flag, and must give what its true values give."""

import pytest
import torch
from checkpoints import CONFIGS, Checkpoint, clamped_swish, gated, modelopt, random_tokens, relu2, route, situ, spread
from vllm_layers import (
    IN_VLLM,
    MAX_TOKENS,
    NAME,
    addresses_of,
    build,
    build_for,
    check,
    experts_of,
    fill,
    finish_loading,
    forward,
    load,
    model_config,
    online,
    quant_config,
    reason_in,
    reload,
)

pytestmark = IN_VLLM

# The format in which each kind of checkpoint runs on an H200.
FORMATS = {
    "bf16": None,
    "fp8-channel": "fp8_w8a8",
    "fp8-block": "fp8_w8a8",
    "int8-channel": "int8_w8a8",
    **dict.fromkeys(["int8-group", "gptq-int8"], "int8_w8a16"),
    **dict.fromkeys(["int4-group", "int4-asymmetric", "gptq", "gptq-autoround", "awq", "awq-autoround"], "int4_w4a16"),
    "int4-w4a8": "int4_w4a8",
    **dict.fromkeys(["mxfp4", "mxfp4-ct", "mxfp4-ct-w4a4", "mxfp4-autoround"], "mxfp4_w4a16"),
    "mxfp4-ct-w4a8": "mxfp4_w4a8",
    **dict.fromkeys(["mxfp8", "mxfp8-modelopt", "mxfp8-ct", "mxfp8-autoround"], "fp8_w8a16"),
    **dict.fromkeys(["nvfp4", "nvfp4-w4a16", "nvfp4-ct", "nvfp4-ct-w4a16"], "nvfp4_w4a16"),
}
# One kind for each way in which the weights reach moejit.
WAYS = ["int4-group", "gptq", "awq", "int4-w4a8", "mxfp4", "mxfp4-ct", "mxfp8", "mxfp8-ct", "nvfp4", "nvfp4-ct"]
NO_GATE = {"activation": "relu2_no_mul", "ckpt_names": ("gate_proj", "down_proj", None)}


def small(kind, tp=1, **options):
    """No two sizes are equal, so a transposed tensor shows. vLLM takes int4 W4A8 only in multiples of 256."""
    hidden, shard = (512, 256) if kind == "int4-w4a8" else (384, 128)
    return Checkpoint(kind, hidden=hidden, intermediate=tp * shard, **options)


def format_of(layer):
    return experts_of(layer).layer.quantization


def demand(activation, config):
    """As --quantization-config does."""
    from vllm.config.quantization import resolve_quantization_config

    config.model_config = model_config()
    config.model_config.quantization_config = resolve_quantization_config(None, {"moe": {"activation": activation}})


@pytest.mark.parametrize("kind", FORMATS)
def test_a_checkpoint_is_served_as_downloaded(kind):
    checkpoint = small(kind)
    layer = load(checkpoint)
    assert format_of(layer) == FORMATS[kind]
    check(layer, checkpoint)


@pytest.mark.parametrize("kind", WAYS)
def test_weights_stay_in_the_memory_that_they_were_loaded_into(kind):
    checkpoint = small(kind)
    layer = fill(build_for(checkpoint), checkpoint)
    loaded = set(addresses_of(layer).values())
    module, options = finish_loading(layer).routed_experts, experts_of(layer).options
    read = module.w13_weight, module.w2_weight, options["w1_scale"], options["w2_scale"]
    assert {tensor.data_ptr() for tensor in read} <= loaded


@pytest.mark.parametrize(
    ("kind", "method"), [*((kind, None) for kind in WAYS), ("gptq", "moe_wna16"), ("fp8-block", None)]
)
def test_the_second_rank_gets_the_scales_of_its_columns(kind, method):
    checkpoint = Checkpoint(kind, intermediate=384) if kind == "fp8-block" else small(kind, tp=2)
    layer = build_for(checkpoint, method=method, tp_size=2)
    layer.moe_config.moe_parallel_config.tp_rank = 1
    finish_loading(fill(layer, checkpoint))
    x, logits = random_tokens(5, checkpoint)
    whole, first = (checkpoint.expected(x, *route(x, logits, 2, False), tp=tp) for tp in (1, 2))
    checkpoint.assert_close(forward(layer, x, logits), whole - first)


@pytest.mark.parametrize("kind", ["nvfp4", "nvfp4-ct", "awq"])
def test_expert_parallelism(kind, config):
    config.parallel_config.enable_expert_parallel = True
    checkpoint = small(kind)
    check(load(checkpoint, tp_size=2), checkpoint, tokens=12, ep=2)


@pytest.mark.parametrize("mode", ["layerwise", "direct"])
@pytest.mark.parametrize("kind", WAYS)
def test_reloading(kind, mode, config, monkeypatch):
    monkeypatch.setenv("VLLM_RELOAD_MODE", mode)
    second = small(kind, seed=1)
    check(reload(small(kind), second, config), second)


@pytest.mark.parametrize("mode", ["layerwise", "direct"])
@pytest.mark.parametrize("kind", ["nvfp4", "nvfp4-ct"])
def test_nvfp4_without_a_gate(kind, mode, config, monkeypatch):
    monkeypatch.setenv("VLLM_RELOAD_MODE", mode)
    first, second = small(kind, gated=False), small(kind, gated=False, seed=1)
    check(load(first, **NO_GATE, prefix="first.experts"), first, relu2)
    check(reload(first, second, config, **NO_GATE), second, relu2)


@pytest.mark.parametrize(("kind", "name"), [("nvfp4", "weight_scale_2"), ("nvfp4-ct", "weight_global_scale")])
def test_gate_and_up_keep_their_own_global_scales(kind, name):
    checkpoint = small(kind)
    for expert in range(checkpoint.experts):
        checkpoint.tensors[f"{expert}.up_proj.{name}"] *= 4 if kind == "nvfp4" else 1 / 4
        checkpoint.values[expert, "up_proj"] *= 4
    check(load(checkpoint), checkpoint)


@pytest.mark.parametrize("kind", ["nvfp4", "nvfp4-ct"])
def test_load_balancing_moves_the_global_scales_with_their_experts(kind):
    checkpoint = small(kind)
    layer = load(checkpoint)
    for tensor in layer.routed_experts.get_expert_weights():
        tensor.data.copy_(tensor.view(torch.uint8).flip(0).view(tensor.dtype))
    last = checkpoint.experts - 1
    checkpoint.values = {(last - expert, name): values for (expert, name), values in checkpoint.values.items()}
    check(layer, checkpoint)


@pytest.mark.parametrize(
    ("algorithm", "kind"), [("NVFP4", "nvfp4"), ("W4A16_NVFP4", "nvfp4-w4a16"), ("MXFP8", "mxfp8")]
)
def test_modelopts_mixed_precision(algorithm, kind):
    layers = {NAME: {"quant_algo": algorithm, "group_size": 16}, "lm_head": {"quant_algo": "FP8"}}
    checkpoint = small(kind)
    check(load(checkpoint, quant_config=quant_config(modelopt("MIXED_PRECISION", quantized_layers=layers))), checkpoint)


def test_w4afp8():
    from vllm.model_executor.layers.quantization.w4afp8 import W4AFP8Config

    checkpoint = Checkpoint("w4afp8", hidden=512, intermediate=256)
    mapper = W4AFP8Config.from_config({}).get_checkpoint_weight_mapper()
    mapped = mapper.apply((f"{NAME}.{name}", tensor) for name, tensor in checkpoint.tensors.items())
    checkpoint.tensors = {name.removeprefix(f"{NAME}."): tensor for name, tensor in mapped}
    layer = load(checkpoint)
    assert format_of(layer) == "int4_w4a8"
    check(layer, checkpoint)


def test_online_mxfp8():
    checkpoint = small("mxfp8")
    # Quantising these values again loses nothing, since each group's scale is a power of two.
    checkpoint.tensors = {f"{e}.{name}.weight": values.bfloat16() for (e, name), values in checkpoint.values.items()}
    layer = load(checkpoint, quant_config=online("mxfp8"))
    assert (format_of(layer), layer.routed_experts.w13_weight.dtype) == ("fp8_w8a16", torch.float8_e4m3fn)
    check(layer, checkpoint)


@pytest.mark.parametrize("kind", ["gptq", "awq"])
def test_more_experts_than_are_rearranged_at_once(kind):
    checkpoint = Checkpoint(kind, experts=19)
    check(load(checkpoint, top_k=19), checkpoint, tokens=1)


@pytest.mark.parametrize(
    ("kind", "method", "backend"),
    [("gptq", "moe_wna16", "auto"), ("awq", "moe_wna16", "auto"), ("awq", None, "marlin")],
)
def test_gptq_and_awq_with_flags(kind, method, backend, config):
    config.kernel_config.moe_backend = backend
    checkpoint = small(kind)
    check(load(checkpoint, method=method), checkpoint)


def test_gptq_with_one_scale_for_each_row():
    checkpoint = small("gptq")
    for (expert, name), values in checkpoint.values.items():
        scales = checkpoint.tensors[f"{expert}.{name}.scales"].T.float()
        values *= scales[:, :1] / spread(scales, *values.shape)
    checkpoint.tensors = {
        name: t[:1] if name.endswith(("scales", "zeros")) else t for name, t in checkpoint.tensors.items()
    }
    check(load(checkpoint, quant_config=quant_config(CONFIGS["gptq"] | {"group_size": -1})), checkpoint)


def test_awq_without_zero_points():
    checkpoint = small("awq-symmetric")
    layer = load(checkpoint)
    assert experts_of(layer).options["w1_zp"] is None
    check(layer, checkpoint)


@pytest.mark.parametrize("kind", ["gptq", "mxfp4-ct-w4a8"])
def test_biases(kind):
    checkpoint = small(kind)
    biases = torch.randn(4, 2 * checkpoint.intermediate).bfloat16(), torch.randn(4, checkpoint.hidden).bfloat16()
    for expert, (first, second) in enumerate(zip(*biases, strict=True)):
        parts = zip(("gate_proj", "up_proj", "down_proj"), (*first.chunk(2), second), strict=True)
        checkpoint.tensors |= {f"{expert}.{name}.bias": bias for name, bias in parts}
    check(load(checkpoint, has_bias=True), checkpoint, biases=biases)


@pytest.mark.parametrize(
    ("kind", "up_cap"),
    [
        ("bf16", None),
        ("bf16", -1.0),
        *((kind, 0.75) for kind in ("fp8-block", "int4-group", "mxfp4", "mxfp4-ct", "nvfp4")),
    ],
)
def test_situ(kind, up_cap):
    checkpoint = small(kind)
    layer = load(checkpoint, activation="situ", activation_situ_beta=0.5, activation_situ_linear_beta=up_cap)
    check(layer, checkpoint, situ(0.5, max(up_cap or 0, 0)))


def test_gated_relu2(monkeypatch):
    from vllm.model_executor.layers.fused_moe.experts.marlin_moe import MarlinExperts

    # Only a kernel for consumer Blackwell lists this function. Elsewhere vLLM refuses the layer before moejit sees it.
    monkeypatch.setattr(MarlinExperts, "_supports_activation", staticmethod(lambda _: True))
    checkpoint = small("nvfp4")
    check(load(checkpoint, activation="relu2"), checkpoint, gated(relu2))


@pytest.mark.parametrize("kind", ["nvfp4", "mxfp8", "awq"])
def test_the_constants_of_swiglu_reach_every_format(kind):
    checkpoint, constants = small(kind), {"swiglu_limit": 1.0, "swiglu_alpha": 3.0, "swiglu_beta": 0.5}
    layer = load(checkpoint, activation="swigluoai_uninterleave", **constants)
    check(layer, checkpoint, gated(clamped_swish(1, 3), 1, 0.5))


def test_kimi_k3s_padded_shards():
    checkpoint = small("mxfp4")
    situ_options = {"activation": "situ", "activation_situ_beta": 0.5}
    layer = build("mxfp4", 4, checkpoint.hidden, 256, intermediate_size_unpadded=128, tp_size=2, **situ_options)
    check(finish_loading(fill(layer, checkpoint)), checkpoint, situ(0.5, None), tp=2)


def deepseek_v4():
    from vllm.models.deepseek_v41.quant_config import DeepseekV4FP8Config

    return {"quant_config": DeepseekV4FP8Config.from_config(CONFIGS["fp8-block"]), "swiglu_limit": 0.5}


def test_deepseek_v4_keeps_16_bit_activations_though_it_states_mxfp8():
    checkpoint = small("mxfp4")
    layer = load(checkpoint, **deepseek_v4())
    assert format_of(layer) == "mxfp4_w4a16"
    check(layer, checkpoint, gated(clamped_swish(0.5), 0.5))


@pytest.mark.parametrize(
    ("kind", "activation", "name"),
    [
        ("mxfp4", "fp8_per_token", "mxfp4_w4a8"),
        ("mxfp4-ct-w4a8", None, "mxfp4_w4a16"),
        ("int4-w4a8", None, "int4_w4a16"),
        ("mxfp8", "mxfp8", "fp8_w8a8"),
    ],
)
def test_the_activations_that_a_user_demands(kind, activation, name, config):
    demand(activation, config)
    checkpoint = small(kind)
    layer = load(checkpoint)
    assert format_of(layer) == name
    assert experts_of(layer).options.get("power_of_two_scales", False) == (activation == "mxfp8")
    checkpoint.kind = name  # The activations decide how near the result must be.
    check(layer, checkpoint, tokens=MAX_TOKENS)


def test_a_demand_for_one_layer():
    from vllm.config.quantization import resolve_quantization_config
    from vllm.model_executor.layers.quantization.online.base import OnlineQuantizationConfig

    quantization, targets = quant_config(CONFIGS["mxfp4"]), {NAME: {"activation": "fp8_per_token"}}
    arguments = resolve_quantization_config(None, {"targets": targets})
    quantization.online_quantization_config = OnlineQuantizationConfig(arguments)
    layers = (build(quant_config=quantization, prefix=prefix) for prefix in (NAME, "another.experts"))
    assert [format_of(finish_loading(layer)) for layer in layers] == ["mxfp4_w4a8", "mxfp4_w4a16"]


def test_a_demand_that_moejit_cannot_meet(config, log):
    demand("fp8_per_block_dynamic", config)
    build("mxfp4")
    assert "demands fp8_per_block_dynamic activations" in reason_in(log)
    assert "16-bit or fp8_per_token" in reason_in(log)


@pytest.mark.parametrize("kind", ["nvfp4", "nvfp4-ct", "deepseek"])
def test_a_strict_vllm_keeps_the_checkpoints_activations(kind, config, monkeypatch, log):
    monkeypatch.setenv("VLLM_STRICT_QUANT_SCHEME", "1")
    build(**deepseek_v4()) if kind == "deepseek" else build(kind)
    assert "VLLM_STRICT_QUANT_SCHEME demands" in reason_in(log)


@pytest.mark.parametrize("kind", ["nvfp4-w4a16", "int4-w4a8", "mxfp4-ct"])
def test_a_strict_vllm_is_served_where_moejit_has_those_activations(kind, monkeypatch):
    monkeypatch.setenv("VLLM_STRICT_QUANT_SCHEME", "1")
    assert format_of(load(small(kind))) == FORMATS[kind]


@pytest.mark.parametrize(
    ("kind", "name"),
    [("nvfp4", "nvfp4_w4a4"), ("nvfp4-ct", "nvfp4_w4a4"), ("nvfp4-w4a16", "nvfp4_w4a16"), ("mxfp8", "fp8_w8a8")],
)
def test_tensor_cores_with_scales_get_the_checkpoints_activations(kind, name, config, monkeypatch):
    monkeypatch.setattr("moejit._core.has_scaled_products", lambda _: True)
    checkpoint = small(kind, seed=1)
    layer = reload(small(kind), checkpoint, config)
    assert format_of(layer) == name
    if name == "nvfp4_w4a4":
        assert [experts_of(layer).options[scale] for scale in ("a1_scale", "a2_scale")] == pytest.approx([0.002] * 2)
    checkpoint.kind = name
    check(layer, checkpoint)


def test_tensor_cores_with_scales_get_deepseek_v4s_mxfp8(pretend_gpu, monkeypatch):
    monkeypatch.setattr("moejit._core.has_scaled_products", lambda _: True)
    pretend_gpu("NVIDIA B200", (10, 0))  # On Hopper, vLLM itself replaces the scheme.
    monkeypatch.setenv("MOEJIT_SERVE", "untuned")
    checkpoint = small("mxfp4")
    layer = load(checkpoint, **deepseek_v4())
    assert (format_of(layer), experts_of(layer).options["power_of_two_scales"]) == ("mxfp4_w4a8", True)
    checkpoint.kind = "mxfp4_w4a8"
    check(layer, checkpoint, gated(clamped_swish(0.5), 0.5))


def test_w4a8_keeps_16_bit_activations_without_fp8_instructions(pretend_gpu, monkeypatch):
    pretend_gpu("NVIDIA A100", (8, 0))
    monkeypatch.setenv("MOEJIT_SERVE", "untuned")
    assert format_of(load(small("mxfp4-ct-w4a8"))) == "mxfp4_w4a16"


def test_blackwell_keeps_its_fp4_tensor_cores_unless_told(on_evidence, pretend_gpu, monkeypatch, log):
    pretend_gpu("NVIDIA B200", (10, 0))
    checkpoint = small("nvfp4")
    build_for(checkpoint)
    assert "set MOEJIT_SERVE=untuned to serve it without evidence" in reason_in(log)
    monkeypatch.setenv("MOEJIT_SERVE", "untuned")
    check(load(checkpoint, prefix="model.layers.1.mlp.experts"), checkpoint)


def test_an_unknown_format_is_named_as_the_user_knows_it(log):
    build(quant_config=online("mxfp4"))
    assert "these experts get from online; use a checkpoint with" in reason_in(log)
