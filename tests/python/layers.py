"""Random layers, and what they should give, in plain torch."""

import torch

FP8 = torch.float8_e4m3fn
MODES = ["bf16", "f16", "tensor", "static", "channel", "block128", "block64", "block32"]


def quantize(weights, rows, columns):
    experts, height, width = weights.shape
    padded = torch.nn.functional.pad(weights, (0, -width % columns, 0, -height % rows))
    blocks = padded.view(experts, -1, rows, padded.size(2) // columns, columns)
    # Scales that differ widely make a wrong one show.
    scales = blocks.abs().amax((2, 4)) / 448 * (1 + 3 * torch.rand(experts, blocks.size(1), blocks.size(3)))
    values = (blocks / scales[:, :, None, :, None]).view_as(padded)[:, :height, :width]
    return values.to(FP8).contiguous(), scales


def make_layer(mode, device, tokens, experts=4, topk=2, hidden=256, intermediate=96, seed=0):
    """The arguments of `fused_experts`."""
    torch.manual_seed(seed)
    dtype = torch.float16 if mode == "f16" else torch.bfloat16
    weights, ids = torch.randn(tokens, experts).softmax(1).topk(topk)
    layer = {
        "hidden_states": (torch.randn(tokens, hidden) * (0.5 + torch.rand(tokens, 1))).to(dtype),
        "topk_weights": weights,
        "topk_ids": ids.int(),
    }
    for name, rows, columns in (("w1", 2 * intermediate, hidden), ("w2", hidden, intermediate)):
        values = torch.randn(experts, rows, columns) / columns**0.5
        if mode in ("bf16", "f16"):
            layer[name] = values.to(dtype)
        elif mode == "channel":
            layer[name], layer[f"{name}_scale"] = quantize(values, 1, columns)
            layer.update(use_fp8_w8a8=True, per_channel_quant=True)
        elif mode.startswith("block"):
            size = int(mode.removeprefix("block"))
            layer[name], layer[f"{name}_scale"] = quantize(values, size, size)
            layer.update(use_fp8_w8a8=True, block_shape=[size, size])
        else:
            layer[name], scales = quantize(values, rows, columns)
            layer.update({"use_fp8_w8a8": True, f"{name}_scale": scales.flatten()})
    if mode == "static":
        layer.update(a1_scale=torch.tensor(0.02), a2_scale=torch.tensor([0.1]))
    return {name: value.to(device) if torch.is_tensor(value) else value for name, value in layer.items()}


def dequantized(layer, name):
    values, scales = layer[name].double(), layer.get(f"{name}_scale")
    if scales is None:
        return values
    if "block_shape" not in layer:
        return values * scales.view(scales.size(0), -1, 1)
    rows, columns = layer["block_shape"]
    return (
        values * scales.repeat_interleave(rows, 1).repeat_interleave(columns, 2)[:, : values.size(1), : values.size(2)]
    )


def exact(layer):
    """The layer in float64, with no rounding of activations."""
    x, w1, w2 = layer["hidden_states"].double(), dequantized(layer, "w1"), dequantized(layer, "w2")
    mapping = layer["expert_map"].tolist() if "expert_map" in layer else range(len(w1))
    result = torch.zeros_like(x)
    for named, expert in enumerate(mapping):
        if expert >= 0:
            token, choice = torch.where(layer["topk_ids"] == named)
            weight = layer["topk_weights"][token, choice, None].double()
            before, after = (weight, 1) if layer.get("apply_router_weight_on_input") else (1, weight)
            gate, up = (before * x[token] @ w1[expert].T).chunk(2, 1)
            result.index_add_(0, token, after * (torch.nn.functional.silu(gate) * up) @ w2[expert].T)
    return result


def assert_right(result, layer):
    """Each token is as near the truth as its formats allow: a few roundings of 2^-4, 2^-8 or 2^-11."""
    truth = exact(layer)
    bound = 0.1 if layer.get("use_fp8_w8a8") else 0.008 if result.dtype == torch.bfloat16 else 0.001
    miss, size = (result.double() - truth).norm(dim=1), truth.norm(dim=1)
    assert (miss <= bound * size).all(), f"worst token is off by {(miss / size).max():.4f}"
    assert miss.norm() <= 0.7 * bound * size.norm()
