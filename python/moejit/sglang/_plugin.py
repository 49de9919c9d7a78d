"""Hooks moejit into SGLang."""

import importlib.util
from typing import Any

from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
from sglang.srt.layers.quantization.fp8 import Fp8MoEMethod
from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from moejit._serving import policy, releases, settings
from moejit.sglang import _construction, _selection


def install() -> None:
    if settings.records() and releases.can_record("sglang"):
        from moejit.sglang import _recording

        _recording.install()
    if settings.setting() != "off":
        _hook_layers()
    if importlib.util.find_spec("ray"):
        from moejit.sglang import _ray

        _ray.install()


def _hook_layers() -> None:
    HookRegistry.register(f"{FusedMoE.__module__}.FusedMoE.__init__", _construction.build, HookType.AROUND)
    if hasattr(Fp8MoEMethod, "_tp_weight_block_sizes"):  # Since 1.0.
        HookRegistry.register(f"{Fp8MoEMethod.__module__}.Fp8MoEMethod._tp_weight_block_sizes", _square, HookType.AFTER)


def _square(blocks: tuple[Any, Any], method: Any, *, layer: Any, **_: Any) -> tuple[Any, Any]:
    """Where a shard cuts FP8 blocks, SGLang refines w1's and w2's differently, but moejit needs one shape.

    Having SGLang load that shape keeps weight updates working, which a finer copy of the scales would miss.
    Scales that another process wrote or will read must keep SGLang's shapes.
    """
    if blocks[1] is None or not method._resolve_moe_runner_backend().is_triton() or not _selection.loads_checkpoint():
        return blocks
    square = _selection.common_blocks(*blocks)
    try:
        _selection.check_deployment()
        description = _selection.describe(layer, "fp8_w8a8", square)
        policy.choose(description, _selection.TRITON_RIVALS, can_alternate=False)
    except policy.Declined:
        # The reason comes up again, and is logged, once the weights are loaded.
        return blocks
    layer._weight_export_error = (
        f"moejit has refined the FP8 scales of {layer.layer_name} to blocks of {square}, which no loader expects; "
        "export the weights from a server without moejit"
    )
    return square, square
