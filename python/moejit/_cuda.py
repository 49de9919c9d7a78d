"""torch's streams and allocator. Their public wrappers take microseconds, which a decode step cannot spare."""

import torch

from moejit._core import MoeCall


def current_stream(device: int) -> int:
    """The address of torch's current stream on a device, which is -1 for the CPU."""
    return torch._C._cuda_getCurrentRawStream(device) if device >= 0 else 0


def run_with_workspace(call: MoeCall, like: torch.Tensor) -> None:
    size, device = call.workspace_bytes(), like.get_device()
    stream = current_stream(device)
    if device < 0 or device != torch._C._cuda_getDevice():
        workspace = like.new_empty(size, dtype=torch.uint8)
        call.run(workspace.data_ptr(), size, stream)
        return
    address = torch._C._cuda_cudaCachingAllocator_raw_alloc(size, stream)
    try:
        call.run(address, size, stream)
    finally:
        # Only later work in this stream can get the memory.
        torch._C._cuda_cudaCachingAllocator_raw_delete(address)
