"""The layers and batch sizes of docs/performance.md."""

from dataclasses import dataclass

TOKENS = (1, 8, 32, 256, 2048, 8192)


@dataclass(frozen=True)
class Layer:
    """`flags` name it to jit-tune. `other_backends` are the values of --moe-backend beside the default on Hopper."""

    name: str
    flags: str
    other_backends: tuple[str, ...]


_SCOUT = "--experts 16 --topk 1 --hidden 5120 --intermediate 8192"
_QWEN_FLASH = "--experts 512 --topk 10 --hidden 2560 --intermediate 640"
_DEEPSEEK = "--experts 256 --topk 8 --hidden 7168 --intermediate 2048"
_QWEN_30B = "--experts 128 --topk 8 --hidden 2048 --intermediate 768"
_MIXTRAL = "--experts 8 --topk 2 --hidden 4096 --intermediate 14336"
_GPT_OSS = "--experts 128 --topk 4 --hidden 2880 --intermediate 2880 --activation swigluoai --bias"
_KIMI = "--experts 384 --topk 8 --hidden 7168 --intermediate 2048"
_BLOCKS = "--dtype fp8_w8a8 --block-shape 128,128"

LAYERS = (
    Layer("Llama-4 Scout, TP8, bf16", f"{_SCOUT} --tp-size 8", ("triton",)),
    Layer("Qwen3-30B, bf16", _QWEN_30B, ("triton",)),
    Layer("Mixtral 8x7B, TP2, bf16", f"{_MIXTRAL} --tp-size 2", ("triton",)),
    Layer(
        "Llama-4 Scout, TP8, FP8 per channel",
        f"{_SCOUT} --tp-size 8 --dtype fp8_w8a8 --per-channel",
        ("triton", "humming"),
    ),
    Layer("Qwen3.8-Flash-Next, TP4, FP8 blocks of 32", f"{_QWEN_FLASH} --tp-size 4 {_BLOCKS}", ()),
    Layer("Qwen3.8-Flash-Next, TP2, FP8 blocks of 64", f"{_QWEN_FLASH} --tp-size 2 {_BLOCKS}", ()),
    Layer(
        "DeepSeek-V3, TP8, FP8 blocks of 128",
        f"{_DEEPSEEK} --tp-size 8 {_BLOCKS}",
        ("flashinfer_cutlass", "deep_gemm", "humming"),
    ),
    Layer(
        "DeepSeek-V3, EP8, FP8 blocks of 128",
        f"{_DEEPSEEK} --tp-size 8 --enable-expert-parallel {_BLOCKS}",
        ("triton", "deep_gemm", "humming"),
    ),
    Layer("gpt-oss-120b, MXFP4", f"{_GPT_OSS} --dtype mxfp4_w4a16", ("humming", "marlin")),
    Layer("Kimi-K2.5, TP8, int4", f"{_KIMI} --tp-size 8 --dtype int4_w4a16 --group-size 32", ("marlin", "triton")),
    Layer("Qwen3-30B, int4", f"{_QWEN_30B} --dtype int4_w4a16 --group-size 128", ("marlin", "triton")),
    Layer("DeepSeek-V3, TP8, NVFP4", f"{_DEEPSEEK} --tp-size 8 --dtype nvfp4_w4a16", ("marlin",)),
    Layer("Qwen3-30B, NVFP4", f"{_QWEN_30B} --dtype nvfp4_w4a16", ("marlin",)),
)
