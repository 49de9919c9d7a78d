"""Random layers, and what they should give, in plain torch."""

import torch
from torch.nn import functional

FP8 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
WHOLE = 1 << 20

# The flag, and the rows and columns per scale.
FORMATS = {
    "bf16": None,
    "f16": None,
    "tensor": ("fp8_w8a8", WHOLE, WHOLE),
    "static": ("fp8_w8a8", WHOLE, WHOLE),
    "channel": ("fp8_w8a8", 1, WHOLE),
    "block128": ("fp8_w8a8", 128, 128),
    "block64": ("fp8_w8a8", 64, 64),
    "block32": ("fp8_w8a8", 32, 32),
    "block16": ("fp8_w8a8", 16, 16),
    "block24x64": ("fp8_w8a8", 24, 64),
    "mxfp8": ("fp8_w8a8", 1, 32),
    "int8_static": ("int8_w8a8", WHOLE, WHOLE),
    "int8_channel": ("int8_w8a8", 1, WHOLE),
    "int8_block": ("int8_w8a8", 128, 128),
    "fp8_weights": ("fp8_w8a16", 1, WHOLE),
    "fp8_weights_f16": ("fp8_w8a16", 128, 128),
    "int8_weights": ("int8_w8a16", 1, WHOLE),
    "int8_weights_f16": ("int8_w8a16", 1, WHOLE),
    "uint8": ("int8_w8a16", 0, 64),
    "uint8_zp_f16": ("int8_w8a16", 0, 128),
    "int4": ("int4_w4a16", 0, 32),
    "int4_zp": ("int4_w4a16", 0, 128),
    "int4_zp_f16": ("int4_w4a16", 0, 16),
    "mxfp4": ("mxfp4_w4a16", 0, 32),
    "mxfp4_f16": ("mxfp4_w4a16", 0, 32),
    "nvfp4": ("nvfp4_w4a16", 0, 16),
    "nvfp4_f16": ("nvfp4_w4a16", 0, 16),
    "nvfp4_w4a4_static": ("nvfp4_w4a4", 0, 16),
    "mxfp4_w4a8": ("mxfp4_w4a8", 0, 32),
    "mxfp4_w4a8_static": ("mxfp4_w4a8", 0, 32),
    "int4_w4a8": ("int4_w4a8", 0, 128),
    "int4_w4a8_f16": ("int4_w4a8", 0, 32),
}
MODES = list(FORMATS)


def swiglu_oai(gate, up, alpha=1.702, beta=1, limit=7):
    gate = gate.clamp(max=limit)
    return (up.clamp(-limit, limit) + beta) * gate * (alpha * gate).sigmoid()


def situ(gate, up, alpha, beta=None):
    return alpha * (gate / alpha).tanh() * gate.sigmoid() * (up if beta is None else beta * (up / beta).tanh())


CUSTOM = """
    def activation(gate, up):
        return 4.0 * tanh(gate / 4.0) * sigmoid(gate) * (up + 0.5) + 0.125
"""
ACTIVATIONS = {
    "silu": lambda gate, up, limit=torch.inf: functional.silu(gate.clamp(max=limit)) * up.clamp(-limit, limit),
    "gelu": lambda gate, up: functional.gelu(gate) * up,
    "gelu_tanh": lambda gate, up: functional.gelu(gate, approximate="tanh") * up,
    "relu2": lambda gate, up: gate.relu().square() * up,
    "situ": situ,
    "swigluoai": swiglu_oai,
    "swigluoai_uninterleave": lambda gate, up, limit, alpha=1, beta=0: swiglu_oai(gate, up, alpha, beta, limit),
    "swiglustep": lambda gate, up, limit=7: functional.silu(gate).clamp(max=limit) * up.clamp(-limit, limit),
    "silu_no_mul": functional.silu,
    "gelu_no_mul": functional.gelu,
    "gelu_tanh_no_mul": lambda x: functional.gelu(x, approximate="tanh"),
    "relu2_no_mul": lambda x: x.relu().square(),
    CUSTOM: lambda gate, up: 4 * (gate / 4).tanh() * gate.sigmoid() * (up + 0.5) + 0.125,
}


def format_of(layer):
    """Such as "fp8_w8a8", or "" for unquantised weights."""
    return next((name.removeprefix("use_") for name in layer if name.startswith("use_") and layer[name]), "")


def exponents_of(scales):
    return (scales.log2().round() + 127).to(torch.uint8)


def spread(blocks, rows, columns, shape):
    """One value per weight, from one per block."""
    down, along = (
        torch.arange(size, device=blocks.device) // step for size, step in zip(shape[1:], (rows, columns), strict=True)
    )
    return blocks[:, down][:, :, along]


def pack(codes, axis):
    low, high = codes.unflatten(axis, (-1, 2)).unbind(axis + 1)
    return (low + 16 * high).to(torch.uint8)


def unpack(packed, axis):
    return torch.stack([packed & 15, packed >> 4], axis + 1).flatten(axis, axis + 1).long()


def make_weights(mode, name, shape, dtype, halves=1):
    size = shape[2] ** -0.5
    if FORMATS[mode] is None:
        return {name: (torch.randn(shape) * size).to(dtype)}
    flag, rows, columns = FORMATS[mode]
    blocks = shape[0], -(-shape[1] // max(rows, 1)), -(-shape[2] // columns)
    # Scales that differ widely make a wrong one show.
    scales = size * (0.4 + 1.2 * torch.rand(blocks))
    options = {f"use_{flag}": True}
    if flag.startswith("mxfp4"):
        values, scales = pack(torch.randint(16, shape), 2), exponents_of(scales / 3)
    elif flag.startswith("nvfp4"):
        values, scales = pack(torch.randint(16, shape), 2), (scales * 256 / size).to(FP8)
        options[f"{name}_global_scale"] = (0.5 + torch.rand(shape[0], halves)).squeeze(1) * size / 768
    elif rows == 0:
        top = 16 if flag.startswith("int4") else 256
        stored = pack if top == 16 else lambda codes, _: codes.to(torch.uint8)
        values, scales = stored(torch.randint(top, shape), 2), (scales * 3 / top).to(dtype)
        options |= {f"{name}_zp": stored(torch.randint(top, blocks), 1)} if "zp" in mode else {}
    else:
        values = torch.randn(shape) * 64
        values = values.clamp(-448, 448).to(FP8) if flag.startswith("fp8") else values.round().clamp(-128, 127).char()
        scales = (scales / 64).to(dtype if mode == "int8_weights_f16" else torch.float32)
        scales = exponents_of(scales) if mode == "mxfp8" else scales
    if rows == WHOLE or (columns == WHOLE and flag.endswith("a16")):
        scales = scales.flatten(1).squeeze(1)
    elif columns == WHOLE:
        options["per_channel_quant"] = True
    elif "fp4" not in flag:
        options["block_shape"] = [rows, columns]
    return options | {name: values, f"{name}_scale": scales}


def make_layer(mode, device, tokens, experts=4, topk=2, hidden=256, intermediate=96, seed=0, bias=None, **options):
    """The arguments of `fused_experts`. `bias` is a dtype, or True for that of the activations."""
    torch.manual_seed(seed)
    dtype = torch.float16 if mode.endswith("_f16") or mode == "f16" else torch.bfloat16
    weights, ids = torch.randn(tokens, experts).softmax(1).topk(topk)
    layer = {
        "hidden_states": (torch.randn(tokens, hidden) * (0.5 + torch.rand(tokens, 1))).to(dtype),
        "topk_weights": weights,
        "topk_ids": ids.int(),
    }
    halves = 1 if options.get("activation", "").endswith("_no_mul") else 2
    for name, rows, columns in (("w1", halves * intermediate, hidden), ("w2", hidden, intermediate)):
        layer |= make_weights(mode, name, (experts, rows, columns), dtype, halves if name == "w1" else 1)
        if bias:
            layer[f"{name}_bias"] = torch.randn(experts, rows).to(dtype if bias is True else bias) / 2
    if mode.endswith("static"):
        layer.update(a1_scale=torch.tensor(0.0413), a2_scale=torch.tensor([0.0971]))
    return {name: value.to(device) if torch.is_tensor(value) else value for name, value in (layer | options).items()}


def with_quantized_input(layer, group):
    """`group` is the columns per scale, or None for one scale in all."""
    x = layer["hidden_states"].float()
    largest = 448 if layer["w1"].dtype == FP8 else 127
    sizes = torch.stack([part.abs().amax(1) for part in x.split(group, 1)], 1) if group else x.abs().amax().view(1, 1)
    values = x / spread(sizes[None] / largest, 1 if group else WHOLE, group or WHOLE, (1, *x.shape))[0]
    values = values.clamp(-448, 448).to(FP8) if largest == 448 else values.round().char()
    return layer | {"hidden_states": values, "a1q_scale": sizes / largest}


def dequantized(layer, name):
    values = scaled_by_block(layer, name)
    if (factors := layer.get(f"{name}_global_scale")) is None:
        return values
    factors = factors.double().view(len(factors), -1)
    repeats = values.size(1) // factors.size(1)
    by_row = (
        factors.repeat(1, repeats) if layer.get("activation") == "swigluoai" else factors.repeat_interleave(repeats, 1)
    )
    return values * by_row[:, :, None]


def scaled_by_block(layer, name):
    values, scales = layer[name], layer.get(f"{name}_scale")
    if scales is None:
        return values.double()
    rows, columns = layer.get("block_shape", (1, 16 if "nvfp4" in format_of(layer) else 32))
    zeros = layer.get(f"{name}_zp")
    if scales.dtype == torch.uint8:  # On a GPU, a power of two from `**` is not exact.
        scales = ((scales.long() - 127 + 1023) << 52).view(torch.float64)
    if "fp4" in format_of(layer):
        values = E2M1.to(values.device)[unpack(values.view(torch.uint8), 2)]
    elif "block_shape" not in layer:
        return values.double() * scales.double().view(scales.size(0), -1, 1)
    elif "int4" in format_of(layer):
        values = unpack(values, 2)
        values = values - (8 if zeros is None else spread(unpack(zeros, 1), 1, columns, values.shape))
    elif values.dtype == torch.uint8:
        values = values.long() - (128 if zeros is None else spread(zeros, 1, columns, values.shape))
    return values.double() * spread(scales.double(), max(rows, 1), columns, values.shape)


def nearest_e2m1(sizes):
    """For finite magnitudes. A tie goes to the even code."""
    even_first = E2M1[[0, 2, 4, 6, 1, 3, 5, 7]].to(sizes.device)
    return even_first[(sizes[..., None] - even_first).abs().argmin(-1)]


def in_nvfp4(values, overall):
    """The nearest that NVFP4 has under a global scale."""
    groups = functional.pad(values.float(), (0, -values.size(1) % 16)).unflatten(1, (-1, 16))
    scales = (groups.abs().amax(2, keepdim=True) * (1 / overall / 6)).clamp(max=448).to(FP8).float() * overall
    steps = torch.where(scales == 0, 0, groups * (1 / scales))
    return (nearest_e2m1(steps.abs()) * steps.sign()).double().mul(scales).flatten(1)[:, : values.size(1)]


def on_static_grid(layer, values, name):
    """A static scale prescribes how integers and NVFP4 round, and that error is the caller's."""
    if "use_nvfp4_w4a4" in layer:
        return in_nvfp4(values.to(layer["hidden_states"].dtype), layer[name].squeeze())
    if name not in layer or "use_int8_w8a8" not in layer:
        return values
    return (values.bfloat16().double() / layer[name].double()).round().clamp(-128, 127) * layer[name].double()


def activated(layer, results):
    name = layer.get("activation", "silu")
    halves = [results] if name.endswith("_no_mul") else results.chunk(2, 1)
    if name == "swigluoai":
        halves = results[:, ::2], results[:, 1::2]
    return ACTIVATIONS[name](*halves, **{key.split("_")[-1]: value for key, value in layer.items() if "gemm1" in key})


def exact(layer, operand=on_static_grid, weights=dequantized, routed=lambda values: values):
    """The layer in float64. By default it rounds nothing but activations that meet a static scale for integers."""
    x, w1, w2 = layer["hidden_states"].double(), weights(layer, "w1"), weights(layer, "w2")
    if (given := layer.get("a1q_scale")) is None:
        x = operand(layer, x, "a1_scale")
    else:
        x = x * (given if given.size(1) == 1 else spread(given[None], 1, layer["block_shape"][1], (1, *x.shape))[0])
    b1, b2 = (layer.get(name, x.new_zeros(len(w1))).double() for name in ("w1_bias", "w2_bias"))
    mapping = layer["expert_map"].tolist() if "expert_map" in layer else range(len(w1))
    result = torch.zeros_like(x)
    for named, expert in enumerate(mapping):
        if expert >= 0:
            token, choice = torch.where(layer["topk_ids"] == named)
            weight = 1 if layer["topk_weights"] is None else layer["topk_weights"][token, choice, None].double()
            before, after = (weight, 1) if layer.get("apply_router_weight_on_input") else (1, weight)
            hidden = activated(layer, before * (x[token] @ w1[expert].T + b1[expert]))
            down = operand(layer, hidden, "a2_scale") @ w2[expert].T + b2[expert]
            result.index_add_(0, token, routed(after * down))
    return result


def assert_right(result, layer):
    """Each token is as near the truth as its formats allow: a few roundings of 2^-4, 2^-7, 2^-8 or 2^-11."""
    truth = exact(layer)
    bound = 0.008 if result.dtype == torch.bfloat16 else 0.001
    # Weights that are scaled in 16 bits are rounded once more, as in vLLM.
    bound *= 1.5 if any(name.endswith("a16") for name in layer) else 1
    bound = (
        0.1
        if format_of(layer).endswith(("fp8_w8a8", "w4a8", "w4a4"))
        else 0.05
        if layer.get("use_int8_w8a8")
        else bound
    )
    miss, size = (result.double() - truth).norm(dim=1), truth.norm(dim=1)
    assert (miss <= bound * size).all(), f"worst token is off by {(miss / size).max():.4f}"
    assert miss.norm() <= 0.7 * bound * size.norm()
