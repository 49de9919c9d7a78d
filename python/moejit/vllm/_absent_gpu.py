"""Lets vLLM choose and build its MoE layers on CPU tensors, as it would for a GPU that is not there."""

import sys
import types

import torch

_NEED_A_DRIVER = ("vllm._C_stable_libtorch", "vllm.vllm_flash_attn._vllm_fa2_C")
_CUTLASS_QUESTIONS = ("group_gemm_supported", "scaled_mm_supports_fp8", "scaled_mm_supports_block_fp8")


def stand_in_for_gpu() -> None:
    """Call it before importing vLLM. The GPU is the one that `torch.cuda` names, for the rest of the process."""
    for name in _NEED_A_DRIVER:
        sys.modules[name] = types.ModuleType(name)
    for question in _CUTLASS_QUESTIONS:
        setattr(torch.ops._C, f"cutlass_{question}", lambda _: True)
    import vllm.platforms
    from vllm.platforms.cuda import NonNvmlCudaPlatform
    from vllm.platforms.interface import DeviceCapability

    class Platform(NonNvmlCudaPlatform):
        device_type, dispatch_key, dist_backend = "cpu", "CPU", "gloo"
        get_device_name = classmethod(lambda *_, **__: torch.cuda.get_device_name())
        get_device_capability = classmethod(lambda *_, **__: DeviceCapability(*torch.cuda.get_device_capability()))
        get_device_total_memory = classmethod(lambda *_, **__: 141 << 30)

    vllm.platforms.current_platform = Platform()
