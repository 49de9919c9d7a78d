"""Random experts as checkpoints store them, and what they should give."""

import torch
from torch.nn.functional import gelu, silu

FP8 = torch.float8_e4m3fn


def compressed_tensors(layout, weights, activations=None):
    group = {"targets": ["Linear"], "weights": {"symmetric": True, **weights}, "input_activations": activations}
    return {"quant_method": "compressed-tensors", "format": layout, "ignore": [], "config_groups": {"group_0": group}}


def per_channel(kind):
    common = {"num_bits": 8, "type": kind, "symmetric": True}
    weights, activations = {"strategy": "channel", "dynamic": False}, {"strategy": "token", "dynamic": True}
    return compressed_tensors(f"{kind}-quantized", common | weights, common | activations)


def in_groups(bits, kind, size, **fields):
    return {"num_bits": bits, "type": kind, "strategy": "group", "group_size": size, "symmetric": True} | fields


def grouped(bits, symmetric=True):
    return compressed_tensors("pack-quantized", in_groups(bits, "int", 32, symmetric=symmetric))


def microscaled(bits, **fields):
    return in_groups(bits, "float", 32, scale_dtype="torch.uint8", **fields)


def modelopt(algorithm, **fields):
    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": [], **fields}


def auto_round(packing, **fields):
    common = {"quant_method": "auto-round", "bits": 4, "group_size": 32, "sym": True, "data_type": "int"}
    return common | {"packing_format": f"auto_round:{packing}"} | fields


OTHER_GPUS = {"NVIDIA B200": (10, 0), "NVIDIA A100-SXM4-80GB": (8, 0), "NVIDIA L40S": (8, 9)}

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True, "desc_act": False}
NVFP4 = in_groups(4, "float", 16, strategy="tensor_group")
FP8_TOKENS = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True, "symmetric": True}

# The quantization_config of each format's config.json.
CONFIGS = {
    "bf16": None,
    "fp8-static": {"quant_method": "fp8", "activation_scheme": "static"},
    "fp8-channel": per_channel("float"),
    "fp8-block": {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
    "int8-channel": per_channel("int"),
    "int8-group": grouped(8),
    "int4-group": grouped(4),
    "int4-asymmetric": grouped(4, symmetric=False),
    "int4-w4a8": compressed_tensors("pack-quantized", in_groups(4, "int", 128), FP8_TOKENS),
    "w4afp8": {"quant_method": "w4afp8"},
    "gptq": GPTQ,
    "gptq-int8": GPTQ | {"bits": 8},
    "gptq-asymmetric": GPTQ | {"sym": False},
    "awq": {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "gemm"},
    "awq-symmetric": auto_round("auto_awq"),
    "gptq-autoround": auto_round("auto_gptq"),
    "awq-autoround": auto_round("auto_awq", sym=False),
    "mxfp4": {"quant_method": "mxfp4"},
    "mxfp4-ct": compressed_tensors("mxfp4-pack-quantized", microscaled(4)),
    "mxfp4-ct-w4a4": compressed_tensors("mxfp4-pack-quantized", microscaled(4), microscaled(4, dynamic=True)),
    "mxfp4-ct-w4a8": compressed_tensors("mxfp4-pack-quantized", microscaled(4), microscaled(8, dynamic=True)),
    "mxfp4-autoround": auto_round("llm_compressor", data_type="mx_fp", act_bits=4, act_data_type="mx_fp"),
    "mxfp8": {"quant_method": "mxfp8", "activation_scheme": "dynamic", "weight_block_size": [1, 32]},
    "mxfp8-modelopt": modelopt("MXFP8"),
    "mxfp8-ct": compressed_tensors("mxfp8-quantized", microscaled(8), microscaled(8, dynamic=True)),
    "mxfp8-autoround": auto_round("llm_compressor", bits=8, data_type="mx_fp", act_bits=8, act_data_type="mx_fp"),
    "nvfp4": modelopt("NVFP4", group_size=16),
    "nvfp4-w4a16": modelopt("W4A16_NVFP4", group_size=16),
    "nvfp4-ct": compressed_tensors("nvfp4-pack-quantized", NVFP4, NVFP4 | {"dynamic": "local"}),
    "nvfp4-ct-w4a16": compressed_tensors("nvfp4-pack-quantized", NVFP4),
}


def pack(values, bits, dtype):
    """Packs along the last axis, the first value lowest."""
    if bits == 4:
        values = values[..., ::2] + 16 * values[..., 1::2]
    return values.to(torch.uint8).contiguous().view(dtype)


def spread(scales, rows, columns):
    """Gives each weight the scale of its block."""
    return scales.repeat_interleave(rows // len(scales), 0).repeat_interleave(columns // scales.shape[1], 1)


def random_scales(rows, columns, block, deviation):
    """Scales that differ widely make a wrong one show."""
    values = 0.5 + torch.rand(rows // block[0], columns // block[1])
    return (values / deviation / columns**0.5).bfloat16().float()


def random_e2m1(rows, columns):
    """Packed codes, and their values."""
    codes = torch.randint(16, (rows, columns))
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * (1 - 2 * (codes // 8))
    return pack(codes, 4, torch.uint8), values


def bf16_matrix(_kind, rows, columns):
    weight = (torch.randn(rows, columns) / columns**0.5).bfloat16()
    return {"weight": weight}, weight.float()


def mxfp4_matrix(kind, rows, columns):
    codes, values = random_e2m1(rows, columns)
    exponents = torch.randint(121, 124, (rows, columns // 32), dtype=torch.uint8)
    tensors = {"weight" if kind == "mxfp4" else "weight_packed": codes, "weight_scale": exponents}
    return tensors, values * spread(2 ** (exponents - 127.0), rows, columns)


def mxfp8_matrix(_kind, rows, columns):
    weight = (30 * torch.randn(rows, columns)).to(FP8)
    exponents = torch.randint(117, 120, (rows, columns // 32), dtype=torch.uint8)
    return {"weight": weight, "weight_scale": exponents}, weight.float() * spread(
        2 ** (exponents - 127.0), rows, columns
    )


def nvfp4_matrix(kind, rows, columns):
    """Each matrix has a global scale of its own, so those of gate and up differ."""
    codes, values = random_e2m1(rows, columns)
    scales = (100 + 200 * torch.rand(rows, columns // 16)).to(FP8)
    overall, of_input = random_scales(rows, columns, (rows, columns), 600).squeeze(), torch.tensor(0.002)
    if "-ct" in kind:
        tensors = {"weight_packed": codes, "weight_global_scale": 1 / overall[None]}
        activations = {"input_global_scale": 1 / of_input[None]}
    else:
        tensors, activations = {"weight": codes, "weight_scale_2": overall}, {"input_scale": of_input}
    tensors |= {"weight_scale": scales} | ({} if kind.endswith("w4a16") else activations)
    return tensors, values * spread(scales.float(), rows, columns) * overall


def w8a8_matrix(kind, rows, columns):
    weight = (30 * torch.randn(rows, columns)).clamp(-127, 127).to(torch.int8 if kind == "int8-channel" else FP8)
    block = {"fp8-static": (rows, columns), "fp8-block": (128, 128)}.get(kind, (1, columns))
    scale = random_scales(rows, columns, block, 30)
    tensors = {"weight": weight, "weight_scale_inv" if kind == "fp8-block" else "weight_scale": scale}
    if kind == "fp8-static":
        tensors.update(weight_scale=scale.squeeze(), input_scale=torch.tensor(0.1))
    return tensors, weight.float() * spread(scale, rows, columns)


def pack_as_awq(values):
    """Packs eight rows into a word, the even ones first."""
    return pack(values.T.unflatten(1, (-1, 4, 2)).transpose(2, 3).flatten(1), 4, torch.int32)


def grouped_matrix(kind, rows, columns):
    bits, group = 8 if "int8" in kind else 4, 128 if kind in ("int4-w4a8", "w4afp8") else 32
    codes, middle = torch.randint(2**bits, (rows, columns)), 2 ** (bits - 1)
    has_zeros = "asymmetric" in kind or kind in ("awq", "awq-autoround")
    zeros = middle + torch.randint(-2, 3, (rows, columns // group)) * has_zeros
    scale = random_scales(rows, columns, (1, group), middle / 2)
    if kind.startswith("awq"):
        tensors = {"qweight": pack_as_awq(codes), "qzeros": pack_as_awq(zeros), "scales": scale.bfloat16().T}
    elif kind.startswith("gptq"):
        tensors = {
            "qweight": pack(codes, bits, torch.int32).T,
            "qzeros": pack(zeros.T - 1, bits, torch.int32),  # GPTQ stores one less.
            "scales": scale.bfloat16().T,
            "g_idx": torch.arange(columns, dtype=torch.int32) // group,
        }
    elif kind == "w4afp8":  # Its values are in two's complement.
        weight = pack((codes - middle) % 16, bits, torch.int8)
        tensors = {"weight": weight, "weight_scale_inv": scale, "input_scale": torch.tensor([0.05])}
    else:
        tensors = {"weight_packed": pack(codes, bits, torch.int32), "weight_scale": scale.bfloat16()}
        if has_zeros:
            tensors["weight_zero_point"] = pack(zeros.T, bits, torch.int32).T
    return tensors, (codes - spread(zeros, rows, columns)) * spread(scale, rows, columns)


def random_matrix(kind, rows, columns):
    """Its tensors by name, and its true values."""
    if kind in ("fp8-static", "fp8-channel", "fp8-block", "int8-channel"):
        return w8a8_matrix(kind, rows, columns)
    makers = {"bf16": bf16_matrix, "mxfp4": mxfp4_matrix, "mxfp8": mxfp8_matrix, "nvfp4": nvfp4_matrix}
    return makers.get(kind.partition("-")[0], grouped_matrix)(kind, rows, columns)


class Checkpoint:
    def __init__(self, kind, experts=4, hidden=128, intermediate=128, gated=True, seed=0):
        torch.manual_seed(seed)
        self.kind, self.experts, self.hidden, self.intermediate = kind, experts, hidden, intermediate
        self.tensors, self.values = {}, {}
        for expert in range(experts):
            for name in ("gate_proj", "up_proj", "down_proj") if gated else ("gate_proj", "down_proj"):
                shape = (hidden, intermediate) if name == "down_proj" else (intermediate, hidden)
                tensors, self.values[expert, name] = random_matrix(kind, *shape)
                self.tensors.update({f"{expert}.{name}.{part}": tensor for part, tensor in tensors.items()})

    def stacked(self):
        """The tensors of all experts, by the names of the servers' parameters."""
        parts = {name.split(".")[2] for name in self.tensors}
        return {
            f"{matrix}_{part}": torch.stack(
                [
                    torch.cat([self.tensors[f"{expert}.{name}.{part}"] for name in names])
                    for expert in range(self.experts)
                ]
            )
            for matrix, names in (("w13", ("gate_proj", "up_proj")), ("w2", ("down_proj",)))
            for part in parts
        }

    def matrices(self, name):
        """The true values of one projection of all experts."""
        return torch.stack([self.values[expert, name] for expert in range(self.experts)])

    def expected(self, x, weights, ids, activation=None, *, on_input=False, tp=1, ep=1, biases=None, width=None):
        """The first rank's part of the result."""
        width, result = width or self.intermediate // tp, torch.zeros(x.shape)
        for expert in range(self.experts // ep):
            token, choice = torch.where(ids == expert)
            weight = weights[token, choice, None].float()
            before, after = (weight, 1) if on_input else (1, weight)
            first, second = (bias[expert] for bias in biases) if biases else (0, 0)
            w1 = [
                self.values[key][:width] for key in ((expert, "gate_proj"), (expert, "up_proj")) if key in self.values
            ]
            inner = (activation or gated(silu))(before * x[token].float() @ torch.cat(w1).T + first)
            result.index_add_(0, token, after * (inner @ self.values[expert, "down_proj"][:, :width].T + second))
        return result

    def assert_close(self, result, expected):
        """Each token is as near as a few roundings of its activations allow."""
        has_fp8_activations = self.kind.startswith("fp8") or self.kind.endswith(("w4a8", "w4afp8"))
        bound = 0.1 if has_fp8_activations else 0.05 if self.kind == "int8-channel" else 0.02
        bound = 0.3 if self.kind == "nvfp4_w4a4" else bound  # E2M1 errs by about a tenth, and a token meets it twice.
        miss, size = (result.float() - expected).norm(dim=1), expected.norm(dim=1)
        assert size.any()
        assert (miss <= bound * size).all(), f"the worst token is off by {(miss / size).max():.3f}"


def assert_static_rounding(result, x, weights, ids, w1, w2, scale, dtype, *, weights_tokens):
    """Checks a top-1 layer of relu2 with the router weight on its input, whose activations have one static scale.

    The weight goes on the tokens before they are rounded, or else on the first product. The other order is far off.
    """

    def rounded(values):
        steps = values.float() / scale
        return scale * (
            steps.round().clamp(-128, 127) if dtype == torch.int8 else steps.clamp(-448, 448).to(FP8).float()
        )

    def error(before, after):
        first = after * torch.einsum("mh,mih->mi", rounded(x * before.to(x.dtype)), w1[ids[:, 0]])
        expected = torch.einsum("mi,mhi->mh", rounded(relu2(first)), w2[ids[:, 0]])
        return (result.float() - expected).norm() / expected.norm()

    errors = error(weights, 1), error(torch.ones(1), weights)
    same_order, other_order = errors if weights_tokens else reversed(errors)
    assert same_order < 0.015 and other_order > 0.04, (same_order, other_order)


def random_tokens(tokens, checkpoint):
    """Hidden states and router logits."""
    return torch.randn(tokens, checkpoint.hidden).bfloat16(), torch.randn(tokens, checkpoint.experts)


def route(hidden_states, gating_output, topk, renormalize):
    """The servers' own routers need a GPU."""
    weights, ids = gating_output.float().softmax(1).topk(topk)
    return weights, ids.int()


def gated(function, limit=torch.inf, beta=0, interleaved=False):
    def activation(values):
        gate, up = (values[:, ::2], values[:, 1::2]) if interleaved else values.chunk(2, 1)
        return function(gate) * (up.clamp(-limit, limit) + beta)

    return activation


def clamped_swish(limit, alpha=1):
    return lambda gate: gate.clamp(max=limit) * (alpha * gate.clamp(max=limit)).sigmoid()


def gelu_tanh(values):
    return gelu(values, approximate="tanh")


def relu2(values):
    return values.relu() ** 2


def situ(gate_cap, up_cap=None):
    def activation(values):
        gate, up = values.chunk(2, 1)
        return gate_cap * (gate / gate_cap).tanh() * gate.sigmoid() * (up_cap * (up / up_cap).tanh() if up_cap else up)

    return activation
