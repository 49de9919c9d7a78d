"""The accuracy rule of docs/formats.md in plain torch, and real weights in each format."""

import torch
from layers import E2M1, FORMATS, FP8, WHOLE, dequantized, exact, exponents_of, format_of, pack, spread


def largest_by_block(values, rows, columns):
    experts, height, width = values.shape
    rows, columns = min(rows, height), min(columns, width)
    padded = torch.nn.functional.pad(values.abs(), (0, -width % columns, 0, -height % rows))
    return padded.view(experts, -1, rows, padded.size(2) // columns, columns).amax((2, 4)).clamp(min=1e-30)


def narrowed(values, dtype):
    return values.clamp(-448, 448).to(FP8) if dtype == FP8 else values.round().clamp(-128, 127).to(dtype)


def in_fp4(flag, name, values, group):
    """MXFP4 or NVFP4."""
    scales = largest_by_block(values, 1, group) / 6
    if flag.startswith("nvfp4"):
        overall = scales.amax((1, 2), keepdim=True) / 448
        stored = {f"{name}_scale": (scales / overall).to(FP8), f"{name}_global_scale": overall.flatten()}
        scales = stored[f"{name}_scale"].float() * overall
    else:
        scales = scales.log2().ceil().exp2()
        stored = {f"{name}_scale": exponents_of(scales)}
    wanted = values / spread(scales, 1, group, values.shape)
    return stored | {name: pack((wanted[..., None] - E2M1.to(values.device)).abs().argmin(-1), 2)}


def quantized(mode, **weights):
    """The arguments of `fused_experts` for `w1` and `w2`, rounded to the nearest in a format."""
    if FORMATS[mode] is None:
        return weights
    flag, rows, columns = FORMATS[mode]
    dtype = FP8 if flag.startswith("fp8") else torch.int8
    options = {f"use_{flag}": True}
    if "fp4" in flag:
        for name, values in weights.items():
            options |= in_fp4(flag, name, values.float(), columns)
        return options
    options |= {"block_shape": [rows, columns]} if columns < WHOLE else {"per_channel_quant": rows == 1}
    for name, values in weights.items():
        scales = largest_by_block(values.float(), max(rows, 1), columns) / (448 if dtype == FP8 else 127)
        scales = (scales * 127 / 7).to(values.dtype) if "int4" in flag else scales
        scales = scales.log2().ceil().exp2() if mode == "mxfp8" else scales
        codes = narrowed(values / spread(scales.float(), max(rows, 1), columns, values.shape), dtype)
        options[name] = pack(codes.clamp(-8, 7).long() + 8, 2) if "int4" in flag else codes
        options[f"{name}_scale"] = exponents_of(scales) if mode == "mxfp8" else scales
    return options


def activation_group(layer):
    """Columns of activations per scale, or None if they stay in 16 bits."""
    if format_of(layer).endswith("w4a8"):
        return WHOLE
    group = layer.get("block_shape", (1, WHOLE))[1]
    return group if format_of(layer).endswith("w8a8") and group in (32, 64, 128, WHOLE) else None


def by_the_format(layer):
    """The layer with the format's own scale groups and roundings, and exact sums."""
    wide, narrow = layer["hidden_states"].dtype, torch.int8 if format_of(layer) == "int8_w8a8" else FP8
    group = activation_group(layer)

    def operand(layer, values, name):
        values = values.to(wide).double()
        if not group or not len(values):
            return values
        scales = largest_by_block(values[None], 1, group) / (448 if narrow == FP8 else 127)
        scales = layer[name].double() if name in layer else spread(scales, 1, group, (1, *values.shape))[0]
        return narrowed(values / scales, narrow).double() * scales

    def weights(layer, name):
        grouped = ("block_shape" in layer or "use_mxfp4_w4a16" in layer) and not group
        return dequantized(layer, name).to(wide).double() if grouped else dequantized(layer, name)

    return exact(layer, operand, weights, lambda values: values.to(wide).double()).to(wide)


def errors_of(result, layer):
    """The error of a result, and the most that the rule allows."""
    truth = exact(layer, operand=lambda layer, values, name: values)
    error, own = (float((values.double() - truth).norm() / truth.norm()) for values in (result, by_the_format(layer)))
    return error, max(1.25 * own, 0.045 if activation_group(layer) and format_of(layer) != "int8_w8a8" else 0)


def assert_accurate(result, layer):
    error, allowed = errors_of(result, layer)
    assert error <= allowed


def in_batches(run, layer, size):
    """The result of calls with `size` tokens each."""
    names = "hidden_states", "topk_weights", "topk_ids"
    batches = zip(*(layer[name].split(size) for name in names), strict=True)
    return torch.cat([run(**layer | dict(zip(names, batch, strict=True))) for batch in batches])
