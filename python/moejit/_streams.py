import torch


def current_stream(tensor: torch.Tensor) -> int:
    """The address of torch's current stream on the tensor's device."""
    # torch.cuda.current_stream takes microseconds to wrap this in an object.
    return torch._C._cuda_getCurrentRawStream(tensor.get_device()) if tensor.is_cuda else 0
