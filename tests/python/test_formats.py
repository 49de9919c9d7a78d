import random
from types import SimpleNamespace

import pytest
import torch
from layers import (
    ACTIVATIONS,
    CUSTOM,
    FORMATS,
    FP8,
    MODES,
    assert_right,
    dequantized,
    exact,
    make_layer,
    with_quantized_input,
)

import moejit
from moejit._tuning import jit_tune


def short(value):
    return "custom" if value == CUSTOM else None


def options_for(activation):
    required = {"swigluoai_uninterleave": {"gemm1_clamp_limit": 7}, "situ": {"gemm1_alpha": 4}}
    return {"activation": activation} | required.get(activation, {})


@pytest.mark.parametrize("tokens", [1, 40])
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=short)
def test_every_activation_with_biases(activation, tokens, device):
    layer = make_layer("f16", device, tokens, hidden=128, intermediate=88, bias=True, **options_for(activation))
    layer["hidden_states"] *= 4
    assert_right(moejit.fused_experts(**layer), layer)


@pytest.mark.parametrize(
    ("activation", "options"),
    [
        ("silu", {"gemm1_clamp_limit": 0.5}),
        ("swiglustep", {"gemm1_clamp_limit": 0.5}),
        ("situ", {"gemm1_alpha": 0.5, "gemm1_beta": 0.75}),
        ("situ", {"gemm1_alpha": 1e6, "gemm1_beta": 1e6}),
        ("swigluoai_uninterleave", {"gemm1_clamp_limit": 1.5}),
        ("swigluoai_uninterleave", {"gemm1_alpha": 0.7, "gemm1_beta": -2, "gemm1_clamp_limit": 1.5}),
    ],
)
def test_an_activation_honours_its_options(activation, options, device):
    layer = make_layer("bf16", device, 3, activation=activation, **options)
    assert_right(moejit.fused_experts(**layer), layer)


@pytest.mark.parametrize("tokens", [2, 40])
@pytest.mark.parametrize("activation", ["silu", "swiglustep", "swigluoai"])
def test_a_limit_does_not_hide_a_nan(activation, tokens, device):
    layer = make_layer("bf16", device, tokens, activation=activation, gemm1_clamp_limit=7.0)
    layer["hidden_states"][0, 3] = torch.nan
    spoilt = moejit.fused_experts(**layer).isnan()
    assert spoilt[0].all()
    assert not spoilt[1:].any()


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("def activation(x):\n    return swish(x)", moejit.TemplateError, "custom.tile:2:12: swish is not defined"),
        ("def activation(x):\n    return bf16(x)", moejit.TemplateError, "cannot store"),
        ("def activation(x):\n    return max(x, 0)", moejit.ArgumentError, "element by element.*line 2 has max"),
        ("def activation(a, b, c):\n    return a", moejit.ArgumentError, "only `def activation"),
        ("E = 3\ndef activation(a, b):\n    return a", moejit.ArgumentError, "only `def activation"),
        ("def activation(x):\n    return x", moejit.ArgumentError, r"w1 must be bf16\[4, 96, 256\]"),
    ],
)
def test_a_mistake_in_a_custom_activation_is_named(text, error, message):
    with pytest.raises(error, match=message):
        moejit.fused_experts(**make_layer("bf16", "cpu", 2), activation=text)


@pytest.mark.parametrize("seed", range(2 * len(MODES)))
def test_drawn_shapes_modes_and_routings(seed, device):
    draw = random.Random(seed)
    mode, experts = MODES[seed % len(MODES)], draw.choice([1, 3, 7])
    tokens, topk = draw.choice([1, 2, 5, 37, 130]), draw.randint(1, min(experts, 3))
    layer = make_layer(
        mode,
        device,
        tokens,
        experts,
        topk,
        hidden=draw.choice([88, 232, 256, 360, 520]),
        intermediate=draw.choice([80, 88, 128, 232, 360]),
        seed=seed,
        bias=draw.choice([None, True, torch.float32]),
        **options_for(draw.choice(list(ACTIVATIONS))),
    )
    layer |= draw.choice([{}, {}, {"apply_router_weight_on_input": True}, {"topk_weights": None}])
    if draw.random() < 0.3:
        layer["expert_map"] = torch.tensor([-1, *draw.sample(range(experts), experts)], dtype=torch.int32).to(device)
    if draw.random() < 0.3:
        layer["topk_ids"] = layer["topk_ids"].long() // 2
    assert_right(moejit.fused_experts(**layer), layer)


@pytest.mark.parametrize("mode", [mode for mode in MODES if FORMATS[mode] and FORMATS[mode][0].endswith("a16")])
def test_each_weight_is_widened_exactly(mode, device):
    """One-hot inputs through an identity pick single weights out of w2."""
    layer = make_layer(mode, device, 96, experts=1, topk=1, hidden=96, activation="relu2_no_mul")
    dtype = layer["hidden_states"].dtype
    layer["hidden_states"].zero_()
    expected = dequantized(layer, "w2")[0].T
    for column in (0, 37, 95):
        one_hot = torch.zeros(1, 96, device=device)
        one_hot[0, column] = 1
        result = moejit.fused_experts(**layer | {"topk_weights": None, "w1_bias": one_hot})[0]
        torch.testing.assert_close(result, expected[column].to(dtype), rtol=0, atol=0)


@pytest.mark.parametrize("tokens", [1, 60])
@pytest.mark.parametrize(
    ("mode", "group"), [("tensor", None), ("channel", 232), ("block64", 64), ("int8_channel", 232), ("int8_block", 128)]
)
def test_an_input_that_arrives_quantised(mode, group, tokens, device):
    layer = with_quantized_input(make_layer(mode, device, tokens, hidden=232), group)
    layer["a1q_scale"] = layer["a1q_scale"].T.contiguous().T
    assert_right(moejit.fused_experts(**layer), layer)
    assert moejit.fused_experts(**layer, out=torch.empty(tokens, 232, device=device).half()).isfinite().all()


@pytest.mark.parametrize("tokens", [1, 60])
def test_power_of_two_scales_leave_e4m3_values_as_they_are(tokens, device):
    layer = make_layer("block128", device, tokens)
    rounded = layer | {"hidden_states": layer["hidden_states"].to(FP8).bfloat16()}
    given = layer | {"hidden_states": layer["hidden_states"].to(FP8), "a1q_scale": torch.ones(1, 1, device=device)}
    # Any other scale would round the input a second time.
    results = [moejit.fused_experts(**call, power_of_two_scales=True).float() for call in (rounded, given)]
    assert (results[0] - results[1]).norm() < 0.01 * results[1].norm()
    assert_right(results[0], rounded)


@pytest.mark.parametrize("tokens", [1, 60])
@pytest.mark.parametrize(("mode", "padding"), [("bf16", 2), ("bf16", 4), ("block64", 8), ("int4", 4), ("mxfp4", 16)])
def test_weights_with_padded_strides(mode, padding, tokens, device):
    layer = make_layer(mode, device, tokens)
    for name in ("w1", "w2"):
        raw = layer[name].view(torch.uint8)
        padded = raw.new_full((raw.size(0), raw.size(1) + 3, raw.size(2) + padding * layer[name].element_size()), 255)
        layer[name] = padded[:, : raw.size(1), : raw.size(2)].copy_(raw).view(layer[name].dtype)
    assert_right(moejit.fused_experts(**layer), layer)


@pytest.mark.parametrize(
    ("mode", "intermediate", "ranks", "activation"),
    [
        ("block128", 640, 8, "silu"),
        ("block128", 640, 4, "silu"),
        ("channel", 176, 2, "relu2_no_mul"),
        ("tensor", 64, 2, "gelu"),
        ("int8_weights", 176, 2, "swigluoai"),
        ("int4_zp", 384, 4, "silu"),
        ("uint8_zp_f16", 384, 2, "swigluoai"),
        ("mxfp4", 160, 4, "swigluoai"),
        ("mxfp4", 96, 8, "silu"),
        ("mxfp8", 160, 2, "silu"),
        ("mxfp8", 128, 4, "silu"),
        ("nvfp4", 160, 4, "silu"),
        ("nvfp4", 96, 2, "swigluoai"),
        ("nvfp4_f16", 96, 4, "relu2_no_mul"),
        ("mxfp4_w4a8", 160, 4, "swigluoai"),
        ("int4_w4a8", 384, 4, "silu"),
    ],
)
def test_tensor_parallel_ranks_sum_to_the_layer(mode, intermediate, ranks, activation, device):
    layer = make_layer(mode, device, 20, intermediate=intermediate, bias=True, activation=activation)
    shards = [moejit.shard_experts(rank, ranks, **layer) for rank in range(ranks)]
    torch.testing.assert_close(sum(exact(shard) for shard in shards), exact(layer))
    total = sum(moejit.fused_experts(**shard).double() for shard in shards)
    assert_right(total.to(layer["hidden_states"].dtype), layer)


@pytest.mark.parametrize(
    ("mode", "flags", "intermediate", "rank_counts"),
    [
        ("bf16", "", 192, (1, 3, 8)),
        ("channel", "--dtype=fp8_w8a8 --per-channel", 176, (2,)),
        ("block128", "--dtype=fp8_w8a8 --block-shape=128,128", 640, (1, 2, 4, 5, 8)),
        ("block24x64", "--dtype=fp8_w8a8 --block-shape=24,64", 384, (2, 4)),
        ("int4_zp", "--dtype=int4_w4a16 --group-size=128 --zero-points", 384, (1, 3, 4, 8)),
        ("uint8", "--dtype=int8_w8a16 --group-size=64", 384, (2, 8)),
        ("mxfp4", "--dtype=mxfp4_w4a16", 96, (2, 3, 8)),
        ("mxfp4", "--dtype=mxfp4_w4a16", 360, (1, 2, 4)),
        ("nvfp4", "--dtype=nvfp4_w4a16", 96, (2, 4)),
        ("int4_w4a8", "--dtype=int4_w4a8", 384, (3, 4)),
    ],
)
def test_jit_tune_cuts_the_same_shard(mode, flags, intermediate, rank_counts):
    layer = make_layer(mode, "cpu", 1, intermediate=intermediate)
    for ranks in rank_counts:
        sizes = f"--experts=4 --topk=2 --hidden=256 --intermediate={intermediate} --tp-size={ranks}"
        shape = jit_tune.run("shape", f"{sizes} {flags}".split())
        shard = moejit.shard_experts(ranks - 1, ranks, **layer)
        blocks = [0, shape["group_size"]] if shape["group_size"] else shape["block_shape"]
        assert (shard["w1"].size(1) // 2, shard.get("block_shape")) == (shape["intermediate"], blocks), ranks


@pytest.mark.parametrize(
    ("mode", "name", "changes"),
    [
        ("block64", "w1_scale", {"block_shape": [128, 128]}),
        ("block64", "w1_scale", {"block_shape": [32, 32]}),
        ("channel", "w2_scale", {"w2_scale": torch.ones(4, 512, 1)}),
        ("int4_zp", "w2_zp", {"w2_zp": torch.ones(4, 256, 2, dtype=torch.uint8)}),
        ("bf16", "w1_bias", {"w1_bias": torch.ones(4, 1024)}),
    ],
)
def test_a_shard_refuses_factors_that_do_not_fit_the_whole_layer(mode, name, changes):
    with pytest.raises(moejit.ArgumentError, match=f"{name} must be"):
        moejit.shard_experts(0, 2, **make_layer(mode, "cpu", 1, intermediate=256) | changes)


@pytest.mark.parametrize(("block_shape", "words"), [([4, 128], "less than 8 columns"), ([64, 0], "block_shape must")])
def test_a_shard_refuses_blocks_that_it_cannot_cut(block_shape, words):
    layer = make_layer("block64", "cpu", 1, intermediate=128) | {"block_shape": block_shape}
    with pytest.raises(moejit.ArgumentError, match=words):
        moejit.shard_experts(0, 2, **layer)


def test_a_shard_refuses_a_quant_config_unless_it_is_none():
    layer = make_layer("bf16", "cpu", 1)
    assert moejit.shard_experts(0, 2, **layer, quant_config=None).keys() == layer.keys()
    with pytest.raises(moejit.ArgumentError, match="quant_config cannot be sharded"):
        moejit.shard_experts(0, 2, **layer, quant_config=SimpleNamespace())


@pytest.mark.parametrize("mode", ["bf16", "block64", "int4", "nvfp4", "mxfp4_w4a8"])
def test_expert_parallel_ranks_sum_to_the_layer(mode, device):
    layer = make_layer(mode, device, 30, experts=6, topk=3, bias=True)
    total = 0
    for rank in range(3):
        own = {name: value[2 * rank : 2 * rank + 2] for name, value in layer.items() if name.startswith(("w1", "w2"))}
        mapping = torch.tensor([i % 2 if i // 2 == rank else -1 for i in range(6)], dtype=torch.int32, device=device)
        total += moejit.fused_experts(**layer | own, expert_map=mapping).double()
    assert_right(total.bfloat16(), layer)


@pytest.mark.parametrize("mode", ["bf16", "tensor", "block32", "int4", "mxfp4_w4a8"])
def test_batch_invariance(mode, device):
    layer = make_layer(mode, device, 300, hidden=128, intermediate=64, batch_invariant=True)
    layer["hidden_states"][298] *= 1000
    whole = moejit.fused_experts(**layer)
    for tokens in (1, 2, 17):
        part = {name: layer[name][-tokens:] for name in ("hidden_states", "topk_weights", "topk_ids")}
        assert torch.equal(moejit.fused_experts(**layer | part), whole[-tokens:])
    assert_right(whole, layer)


def test_a_quant_config_stands_for_its_arguments():
    layer = make_layer("channel", "cpu", 3, bias=True)
    held = {name: value for name, value in layer.items() if name.endswith(("_scale", "_bias", "w8a8"))}
    rest = {name: value for name, value in layer.items() if name not in held and name != "per_channel_quant"}
    config = SimpleNamespace(**held, per_act_token_quant=True, block_shape=None, quant_dtype=FP8)
    assert torch.equal(moejit.fused_experts(**rest, quant_config=config), moejit.fused_experts(**layer))
    with pytest.raises(moejit.ArgumentError, match="w1_bias cannot go with a quant_config"):
        moejit.fused_experts(**rest, quant_config=config, w1_bias=layer["w1_bias"])
    config.weight_quant_dtype = "mxfp6_e3m2"
    with pytest.raises(moejit.ArgumentError, match="mxfp6_e3m2 weights"):
        moejit.fused_experts(**rest, quant_config=config)


@pytest.mark.parametrize(
    ("mode", "attributes"),
    [
        ("nvfp4", {"weight_quant_dtype": "nvfp4", "use_nvfp4_w4a16": True}),
        ("mxfp8", {"weight_quant_dtype": "mxfp8", "quant_dtype": "mxfp8"}),
        ("mxfp4_w4a8", {"weight_quant_dtype": "mxfp4", "quant_dtype": "mxfp8"}),
        ("mxfp4_w4a8", {"weight_quant_dtype": "mxfp4", "quant_dtype": FP8, "per_act_token_quant": True}),
        ("int4_w4a8", {"weight_quant_dtype": "int4", "quant_dtype": FP8, "_w1": SimpleNamespace(shape=(1, 128))}),
    ],
)
def test_a_quant_config_names_its_format_by_dtypes(mode, attributes):
    layer = make_layer(mode, "cpu", 3)
    config = SimpleNamespace(
        **attributes,
        use_fp8_w8a8=attributes.get("quant_dtype") == FP8,
        w1_scale=layer["w1_scale"],
        w2_scale=layer["w2_scale"],
        g1_alphas=layer.get("w1_global_scale"),
        g2_alphas=layer.get("w2_global_scale"),
    )
    tensors = [layer[name] for name in ("hidden_states", "w1", "w2", "topk_weights", "topk_ids")]
    assert torch.equal(moejit.fused_experts(*tensors, quant_config=config), moejit.fused_experts(**layer))
