"""Hard data, at token counts that get each kind of config."""

import pytest
import torch
from accuracy import assert_accurate, in_batches, quantized
from layers import FORMATS, FP8, assert_right, dequantized, make_layer

import moejit

SIZES = pytest.mark.parametrize("tokens", [2, 150])
BLOCK_SCALED = ["nvfp4", "mxfp8", "mxfp4_w4a8", "int4_w4a8"]


def with_outliers(layer, count):
    layer["hidden_states"][:, torch.randperm(layer["hidden_states"].size(1))[:count]] *= 100
    return layer


def of_one_sign(mode, device, tokens, **sizes):
    layer = make_layer("bf16", device, tokens, **sizes)
    # Rows of several sizes, which keep the size of their input.
    weights = {name: layer[name].abs() * layer[name].size(2) ** -0.5 for name in ("w1", "w2")}
    weights = {name: values * (0.5 + torch.rand_like(values[:, :, :1])) for name, values in weights.items()}
    return layer | {"hidden_states": layer["hidden_states"].abs()} | quantized(mode, **weights)


@SIZES
@pytest.mark.parametrize(
    "mode", ["int8_block", "int8_channel", "int8_static", "block128", "block32", "channel", *BLOCK_SCALED]
)
def test_outlier_channels(mode, tokens, device):
    layer = with_outliers(make_layer(mode, device, max(tokens, 16), 2, 1, hidden=1024, intermediate=256), 4)
    assert_accurate(in_batches(moejit.fused_experts, layer, tokens), layer)


@SIZES
def test_steady_outliers_in_two_blocks_of_columns(tokens, device):
    # Each is the largest of its block, and so exact in FP8. Under the first one's scale the second would be 5% off.
    layer = make_layer("bf16", device, max(tokens, 16), 2, 1, hidden=1024)
    layer["hidden_states"][:, 5], layer["hidden_states"][:, 300] = 100, 60
    layer["w1"][:, :, 5] /= 30
    layer |= quantized("block128", w1=layer["w1"], w2=layer["w2"])
    assert_accurate(in_batches(moejit.fused_experts, layer, tokens), layer)


@pytest.mark.parametrize("options", [{"gemm1_clamp_limit": 7.0}, {"activation": "swigluoai"}])
def test_outlier_channels_under_a_gate_that_saturates(options, device):
    layer = with_outliers(make_layer("block128", device, 150, 2, 1, hidden=1024, **options), 24)
    assert_accurate(moejit.fused_experts(**layer), layer)


@SIZES
def test_outliers_in_the_intermediate(tokens, device):
    layer = make_layer("bf16", device, max(tokens, 16), 2, 1, intermediate=1024)
    layer["w1_bias"] = torch.zeros(2, 2048, device=device)
    layer["w1_bias"][:, [5, 1029]] = 10
    layer["w2"][:, :, 5] /= 100
    layer |= quantized("int8_block", w1=layer["w1"], w2=layer["w2"])
    assert_accurate(in_batches(moejit.fused_experts, layer, tokens), layer)


@SIZES
@pytest.mark.parametrize(
    "mode", ["channel", "tensor", "block128", "block16", "int8_block", "int4", "bf16", *BLOCK_SCALED]
)
def test_products_of_one_sign(mode, tokens, device):
    layer = of_one_sign(mode, device, max(tokens, 16), experts=2, topk=1, hidden=1280, intermediate=128)
    assert_accurate(in_batches(moejit.fused_experts, layer, tokens), layer)


@pytest.mark.parametrize("tokens", [1, 8, 32, 256, 1024, 2048, 4096, 8192])
@pytest.mark.parametrize("width", [1024, 4096])
def test_scouts_layer_with_products_of_one_sign(width, tokens, gpu):
    layer = of_one_sign("channel", gpu, tokens, experts=16, topk=1, hidden=5120, intermediate=width)
    assert_accurate(moejit.fused_experts(**layer), layer)


GROUPED = ["mxfp4", "mxfp4_f16", "block16", "block128", "fp8_weights_f16", "int4", "int4_zp_f16", "uint8"]


@SIZES
@pytest.mark.parametrize("mode", [*GROUPED, "nvfp4", "nvfp4_f16", "mxfp4_w4a8"])
def test_zero_weights_under_the_largest_scale(mode, tokens, device):
    layer = make_layer(mode, device, tokens, hidden=136, intermediate=128)
    flag, rows, _ = FORMATS[mode]
    zero = {"int4_w4a16": 0x88, "int8_w8a16": 0x80}.get(flag, 0)
    for name in ("w1", "w2"):
        scales = layer[f"{name}_scale"]
        layer[name].view(torch.uint8)[0, : max(rows, 1)] = zero
        scales[0, 0] = 254 if scales.dtype == torch.uint8 else torch.finfo(scales.dtype).max
        if f"{name}_zp" in layer:
            layer[f"{name}_zp"][0, 0] = zero
    assert_right(moejit.fused_experts(**layer), layer)


@SIZES
@pytest.mark.parametrize("exponent", [-80, 80])
@pytest.mark.parametrize("mode", ["mxfp4", "block16", "int4", "uint8", "mxfp4_w4a8", "int4_w4a8"])
def test_a_scale_of_any_size_that_the_input_makes_up_for(mode, exponent, tokens, device):
    layer = make_layer(mode, device, tokens)
    usual = moejit.fused_experts(**layer)
    layer["hidden_states"] *= 2.0**-exponent
    scales = layer["w1_scale"]
    layer["w1_scale"] = (scales.int() + exponent).byte() if "mxfp4" in mode else scales * 2.0**exponent
    assert torch.equal(moejit.fused_experts(**layer), usual)


@pytest.mark.parametrize(("mode", "codes", "scale"), [("fp8_weights_f16", 2**-9, 1000.0), ("uint8_zp_f16", 1, 3e-7)])
def test_f16_weights_are_rounded_once_whatever_their_scale(mode, codes, scale, device):
    layer = make_layer(mode, device, 150)
    if layer["w1"].dtype == FP8:
        layer["w1"] = (layer["w1"].float().sign() * codes).to(FP8)
    layer["w1_scale"], layer["w2_scale"] = torch.full_like(layer["w1_scale"].float(), scale), layer["w2_scale"].float()
    layer["hidden_states"] /= 16 * dequantized(layer, "w1").std().item()
    assert_accurate(moejit.fused_experts(**layer), layer)


@SIZES
@pytest.mark.parametrize("name", ["w1", "w2"])
@pytest.mark.parametrize(
    "mode", ["fp8_weights", "fp8_weights_f16", "block16", "channel", "mxfp4", "mxfp4_f16", "nvfp4", "mxfp4_w4a8"]
)
def test_a_nan_weight_reaches_the_tokens_of_its_expert(mode, name, tokens, device):
    layer = make_layer(mode, device, tokens, topk=1)
    expert = layer["topk_ids"][0, 0]
    layer[f"{name}_scale" if "fp4" in mode else name].view(torch.uint8)[expert, 3, 1] = 255
    spoilt = moejit.fused_experts(**layer).isnan()[:, 3]
    assert torch.equal(spoilt, layer["topk_ids"][:, 0] == expert)


@SIZES
@pytest.mark.parametrize("where", ["hidden_states", "w1_bias"])
def test_static_int8_keeps_a_nan(where, tokens, device):
    layer = make_layer("int8_static", device, tokens, topk=1, bias=True)
    expert = layer["topk_ids"][0, 0]
    layer[where][0 if where == "hidden_states" else expert, 3] = torch.nan
    reached = (
        torch.arange(tokens, device=device) == 0 if where == "hidden_states" else layer["topk_ids"][:, 0] == expert
    )
    assert torch.equal(~moejit.fused_experts(**layer).isfinite(), reached[:, None].expand(-1, 256))


@SIZES
@pytest.mark.parametrize("mode", ["channel", "int8_block"])
def test_tiny_activations_keep_their_bits(mode, tokens, device):
    layer = make_layer(mode, device, tokens)
    layer["hidden_states"] *= 2.0**-60
    layer["w1_scale"] *= 2.0**60
    assert_right(moejit.fused_experts(**layer), layer)
