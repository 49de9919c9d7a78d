"""What is particular to NVFP4's two levels of scales, and to 4-bit weights with FP8 activations."""

import pytest
import torch
from layers import FP8, assert_right, dequantized, make_layer, pack, with_quantized_input

import moejit


def columns_of_w2(layer, columns):
    """Picks them through the layer itself: w1 meets zeros, and its bias makes the intermediate one-hot."""
    width = 2 * layer["w2"].size(2)
    layer = layer | {"hidden_states": layer["hidden_states"] * 0, "topk_weights": None}
    one_hot = torch.eye(width, device=layer["w2"].device)
    return torch.cat([moejit.fused_experts(**layer, w1_bias=one_hot[column, None]) for column in columns])


def picking_layer(mode, device, width, **options):
    layer = make_layer(mode, device, 1, 1, 1, hidden=256, intermediate=width, activation="relu2_no_mul", **options)
    codes = (torch.arange(256)[:, None] + torch.arange(width)) % 16
    return layer | {"w2": pack(codes[None], 2).to(device)}


@pytest.mark.parametrize("mode", ["nvfp4", "nvfp4_f16"])
def test_every_nvfp4_code_is_exact_under_every_scale(mode, device):
    layer = picking_layer(mode, device, 16)
    scales = torch.arange(256, dtype=torch.uint8, device=device).view(FP8)
    layer |= {"w2_scale": scales.view(1, 256, 1), "w2_global_scale": torch.ones(1, device=device)}
    expected = dequantized(layer, "w2")[0].T
    torch.testing.assert_close(columns_of_w2(layer, range(16)).double(), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("spread", [0, 11, 12, 40, 200])
def test_mxfp4_reaches_the_fp8_tensor_cores_exactly_however_far_apart_its_scales_lie(spread, device):
    layer = picking_layer("mxfp4_w4a8", device, 160, power_of_two_scales=True)
    drops = torch.randint(spread + 1, (1, 256, 5))
    drops[0, :, 0], drops[0, :, 1] = 0, spread
    layer["w2_scale"] = (127 + spread // 2 - drops).byte().to(device)
    columns = [0, 33, 63, 70, 101, 159]
    assert torch.equal(columns_of_w2(layer, columns).double(), dequantized(layer, "w2")[0].T[columns])


def test_one_distant_scale_among_many_close_ones_is_not_missed(device):
    layer = picking_layer("mxfp4_w4a8", device, 1056, power_of_two_scales=True)
    layer["w2_scale"][0, 201, 17] -= 20
    columns = [17 * 32 + 4, 1055]
    assert torch.equal(columns_of_w2(layer, columns).double(), dequantized(layer, "w2")[0].T[columns])


@pytest.mark.parametrize("tokens", [2, 150])
def test_distant_scales_in_the_first_gemm(tokens, device):
    layer = make_layer("mxfp4_w4a8", device, tokens, hidden=360)
    layer["w1_scale"][:, :, 3] += 30
    layer["hidden_states"][:, 96:128] = 0
    assert_right(moejit.fused_experts(**layer), layer)


@pytest.mark.parametrize("mode", ["int4_w4a8", "int4_w4a8_f16"])
def test_int4_reaches_the_fp8_tensor_cores_exactly(mode, device):
    layer = picking_layer(mode, device, 160, power_of_two_scales=True)
    columns = [0, 33, 63, 70, 101, 159]
    expected = dequantized(layer, "w2")[0].T[columns]
    assert torch.equal(columns_of_w2(layer, columns), expected.to(layer["hidden_states"].dtype))


@pytest.mark.parametrize("tokens", [2, 150])
def test_int4_with_one_scale_for_each_row(tokens, device):
    layer = make_layer("int4_w4a8", device, tokens, hidden=128)
    by_row = {name: layer[name].squeeze(2) for name in ("w1_scale", "w2_scale")}
    assert_right(moejit.fused_experts(**layer | by_row | {"block_shape": None}), layer)


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_gate_and_up_may_share_a_global_scale(shape, device):
    layer = make_layer("nvfp4", device, 5)
    shared = layer["w1_global_scale"][:, 1]
    result = moejit.fused_experts(**layer | {"w1_global_scale": shared.view(shape)})
    assert_right(result, layer | {"w1_global_scale": shared.contiguous()})


def test_mxfp8_takes_its_scales_in_either_dtype(device):
    layer = make_layer("mxfp8", device, 40)
    typed = {name: layer[name].view(torch.float8_e8m0fnu) for name in ("w1_scale", "w2_scale")}
    assert torch.equal(moejit.fused_experts(**layer | typed), moejit.fused_experts(**layer))


@pytest.mark.parametrize(
    ("mode", "changes", "message"),
    [
        ("nvfp4", {"w1_global_scale": None}, "w1_global_scale is missing"),
        ("nvfp4", {"w2_global_scale": torch.ones(4, 2)}, r"w2_global_scale must be f32\[4\], but"),
        ("nvfp4", {"w1_global_scale": torch.ones(4).half()}, r"must be f32\[4\] or f32\[4, 2\]"),
        ("nvfp4", {"block_shape": [1, 32]}, r"block_shape must be \[1, 16\]"),
        ("nvfp4", {"a1_scale": torch.ones(1)}, "a1_scale does not go with nvfp4_w4a16"),
        ("mxfp4", {"w1_global_scale": torch.ones(4)}, "w1_global_scale does not go with mxfp4_w4a16"),
        ("int4_w4a8", {"block_shape": [0, 16]}, "multiple of 32 columns for int4_w4a8"),
        ("int4_w4a8", {"w1_zp": torch.ones(4, 96, 2, dtype=torch.uint8)}, "w1_zp does not go with int4_w4a8"),
        ("bf16", {"activation": "situ"}, "gemm1_alpha is missing"),
        ("bf16", {"activation": "situ", "gemm1_alpha": 4, "gemm1_beta": 0}, "gemm1_beta must be positive"),
    ],
)
def test_what_does_not_suit_a_format_is_refused(mode, changes, message):
    with pytest.raises(moejit.ArgumentError, match=message):
        moejit.fused_experts(**make_layer(mode, "cpu", 2) | changes)


def test_w4a8_refuses_an_input_that_arrives_quantised():
    quantized = with_quantized_input(make_layer("channel", "cpu", 2), 256)
    given = {name: quantized[name] for name in ("hidden_states", "a1q_scale")}
    with pytest.raises(moejit.ArgumentError, match="a1q_scale does not go with mxfp4_w4a8"):
        moejit.fused_experts(**make_layer("mxfp4_w4a8", "cpu", 2) | given)
