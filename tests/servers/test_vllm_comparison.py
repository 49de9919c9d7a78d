"""`compare` on vLLM's real layer. vLLM's kernels need a GPU, so where a layer runs, the plug-in is its kernel."""

import importlib
import json
from pathlib import Path

import pytest
import torch
from checkpoints import FP8
from vllm_layers import IN_VLLM

from moejit._serving.won_ranges import won_ranges
from moejit._tuning import timing
from moejit._tuning.reference import exact_result
from moejit._tuning.shape import Shape
from moejit._tuning.testbed import Testbed
from moejit.vllm import _checkpoint, compare
from moejit.vllm.__main__ import main

pytestmark = IN_VLLM

CPU = torch.device("cpu")
SMALL = "--experts 4 --topk 2 --hidden 384 --intermediate 256"
GPT_OSS = "--dtype mxfp4_w4a16 --activation swigluoai --bias"
BLOCKS = "--dtype fp8_w8a8 --block-shape 128,128"
FORMATS = [
    "--dtype bf16",
    "--dtype fp16",
    "--dtype fp8_w8a8",
    "--dtype fp8_w8a8 --per-channel",
    BLOCKS,
    "--dtype fp8_w8a16 --block-shape 1,32 --e8m0-scales",
    "--dtype int8_w8a8 --per-channel",
    "--dtype int8_w8a16 --per-channel",
    "--dtype int8_w8a16 --group-size 64",
    "--dtype int4_w4a16 --group-size 32",
    "--dtype int4_w4a16 --group-size 128 --zero-points",
    "--dtype int4_w4a8 --group-size 128 --hidden 512",
    "--dtype mxfp4_w4a16 --gemm1-clamp-limit 1",
    "--dtype mxfp4_w4a8",
    GPT_OSS,
    "--dtype nvfp4_w4a16",
]
VARIANTS = [
    f"{BLOCKS} --intermediate 640 --tp-size 4",
    f"{BLOCKS} --tp-size 2 --enable-expert-parallel",
    f"{BLOCKS} --e8m0-scales --power-of-two-scales",
    "--dtype fp8_w8a8 --static-scales",
    "--dtype int4_w4a16 --group-size 32 --tp-size 2",
    "--experts 5 --tp-size 2 --enable-expert-parallel --ep-rank 1",
    "--topk 1 --apply-router-weight-on-input",
    "--dtype nvfp4_w4a16 --activation relu2_no_mul",
    "--dtype mxfp4_w4a16 --activation situ --gemm1-alpha 0.5 --gemm1-beta 0.75",
]


def shape_of(flags):
    """Later flags replace those of the small layer."""
    return Shape.of(flags_of(flags))


def flags_of(flags):
    options = {}
    for part in f" {SMALL} {flags}".split(" --")[1:]:
        name, *values = part.split()
        options[name] = values
    return [word for name, values in options.items() for word in (f"--{name}", *values)]


@pytest.fixture(autouse=True)
def on_the_cpu(config, monkeypatch):
    """A replay calls its launches again, and each contender takes twice as long as the one before."""
    monkeypatch.setattr(timing, "gpu", lambda: CPU)
    monkeypatch.setattr(timing, "device_name", lambda _: "NVIDIA H200")
    monkeypatch.setattr(timing, "capture", lambda launches: lambda: [launch() for launch in launches])
    monkeypatch.setattr(timing, "microseconds_in_turns", lambda sides, _: [10.0 * 2**i for i in range(len(sides))])
    monkeypatch.setattr("moejit.warmup", lambda *_, **__: [])  # It would compile for 8192 tokens.
    # vLLM quantises weights with one scale for each tensor again, in a kernel of its own.
    monkeypatch.setattr("vllm._custom_ops.scaled_fp8_quant", lambda values, scale: ((values / scale).to(FP8), scale))


@pytest.fixture
def without_plugin(config, monkeypatch):
    from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts

    monkeypatch.setattr(RoutedExperts, "_get_quant_method", RoutedExperts._get_quant_method.__wrapped__)


def empty_layer(shape, backend="auto"):
    from moejit.vllm import _own_layer

    with _own_layer.as_in_worker(CPU, 8192):
        return _own_layer._empty_layer(shape, backend)


@pytest.mark.parametrize("flags", FORMATS + VARIANTS)
def test_vllms_layer_gives_the_right_result_and_the_plugin_finds_the_ranges(flags, capsys, log):
    assert main(["compare", *flags_of(flags), "--tokens=8", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    (row,) = report["rows"]
    assert (row["moejit_microseconds"], row["vllm_microseconds"], row["agree"]) == (10, 20, True)
    key = compare.key_of(shape_of(flags))
    assert f"({key}) at all token counts" in log.text
    assert won_ranges("NVIDIA H200", key, [report["kernel"]]) == [(4, 16)]


def as_checkpoint(shape, layer, module):
    """The tensors of each expert and projection, of a checkpoint whose first shard is `layer`."""
    for name, parameter in module.named_parameters():
        prefix, _, suffix = name.partition("_")
        matrix = "w1" if prefix == "w13" else "w2"
        source = layer.get(matrix + _checkpoint._SUFFIXES.get(suffix, "?"))
        if source is None:
            continue
        projections = ("gate_proj", "up_proj") if matrix == "w1" else ("down_proj",)
        for expert, stored in enumerate(source):
            parts = stored.chunk(len(projections)) if stored.ndim else [stored] * len(projections)
            for projection, part in zip(projections, parts, strict=True):
                if suffix == "weight_zero_point":
                    part = part.T.contiguous().view(torch.int32).T
                elif suffix == "weight_packed":
                    part = part.view(parameter.dtype)
                elif suffix == "weight_scale_inv":
                    step = 128 // shape.block_shape[0]
                    part = whole_of(part, shape, matrix)[::step, ::step]
                elif shape.ranks > 1:
                    part = whole_of(part, shape, matrix)
                yield name, f"{expert}.{projection}.{suffix}", part


def whole_of(shard, shape, matrix):
    """The other ranks hold zeros. A block's scale is that of its first piece, which is on this rank."""
    return torch.cat([shard, *[torch.zeros_like(shard)] * (shape.ranks - 1)], dim=int(matrix == "w2"))


@pytest.mark.parametrize(
    ("flags", "backend"),
    [
        *((flags, "auto") for flags in FORMATS if flags not in (GPT_OSS, "--dtype int8_w8a16 --per-channel")),
        ("--dtype int4_w4a16 --group-size 32 --zero-points", "marlin"),
        ("--dtype int4_w4a16 --group-size 32", "triton"),
        ("--dtype mxfp4_w4a16 --hidden 160 --intermediate 96", "marlin"),
        (f"{BLOCKS} --intermediate 640 --tp-size 4", "auto"),
        (f"{BLOCKS} --intermediate 640 --tp-size 4", "humming"),
    ],
)
def test_the_parameters_are_those_that_vllms_loader_leaves(flags, backend, without_plugin):
    shape = shape_of(flags)
    layer, filled, loaded = Testbed(shape, CPU).layer, empty_layer(shape, backend), empty_layer(shape, backend)
    _checkpoint.fill_parameters(filled.routed_experts, shape, layer)
    tensors = list(as_checkpoint(shape, layer, loaded.routed_experts))
    assert len(list(loaded.load_weights((name, tensor) for _, name, tensor in tensors))) == len(tensors) > 0
    for name in {name for name, _, _ in tensors}:
        ours, theirs = (getattr(each.routed_experts, name).data.view(torch.uint8) for each in (filled, loaded))
        assert torch.equal(ours, theirs), name


def test_a_backend_that_lacks_the_format_is_refused(without_plugin, capsys):
    assert main(["compare", *flags_of(BLOCKS), "--moe-backend", "auto", "cutlass"]) == 2
    assert "vLLM with --moe-backend cutlass cannot load this layer" in capsys.readouterr().err


def test_the_kernel_is_the_one_that_vllm_chooses_for_the_shard(without_plugin, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    kernels = {}
    for layer in importlib.import_module("benchmark_layers").LAYERS:
        with torch.device("meta"):
            kernels[layer.name] = empty_layer(Shape.of(layer.flags.split())).routed_experts.quant_method.experts_cls
    assert kernels["Llama-4 Scout, TP8, FP8 per channel"].__name__ == "TritonOrCutlassExperts"
    assert kernels["Qwen3.8-Flash-Next, TP4, FP8 blocks of 32"].__name__ == "TritonExperts"
    assert kernels["gpt-oss-120b, MXFP4"].__name__ == "OAITritonMxfp4ExpertsMonolithic"


def test_beside_a_kernel_that_routes_by_itself_moejit_runs_vllms_router(without_plugin, monkeypatch, capsys):
    shape, routed = shape_of(GPT_OSS), []
    layer = Testbed(shape, CPU).layer

    def routes(logits):
        best, ids = logits.topk(shape.topk)
        return best.float().softmax(1), ids

    def kernel(hidden_states, gating_output, **_):
        return exact_result(shape, layer, hidden_states, *routes(gating_output))

    def router(weights, ids, _, logits, renormalize, **__):
        routed.append(renormalize)
        weights[:], ids[:] = routes(logits)

    experts = "vllm.model_executor.layers.fused_moe.experts"
    monkeypatch.setattr(f"{experts}.gpt_oss_triton_kernels_moe.triton_kernel_moe_forward", kernel)
    monkeypatch.setattr("vllm._custom_ops.topk_softmax", router)
    assert main(["compare", *flags_of(GPT_OSS), "--tokens=8"]) == 0
    out = capsys.readouterr().out
    assert out.startswith("vLLM runs OAITritonMxfp4ExpertsMonolithic with --moe-backend auto.\nBoth times include the")
    assert routed and all(routed)
