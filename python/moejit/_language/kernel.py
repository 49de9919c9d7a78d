from os import PathLike

import torch

from moejit import _core
from moejit._ops import custom_ops


class Kernel:
    """A tile template with its parameters fixed. It is compiled on its first call, or read from the cache.

    Keep it alive while a call, or a CUDA graph that captured one, may still run.
    """

    def __init__(self, file: str | PathLike[str], /, **parameters: bool | float | str | torch.dtype) -> None:
        self._kernel = _core.Kernel(file, dict(parameters))

    def __call__(self, *arguments: torch.Tensor | float, programs: int = 0) -> None:
        """Runs on the tensors' device: in its current stream, or in the interpreter on the CPU.

        `programs` is the size of the grid; 0 fills the GPU once, as `persistent` wants.

        Tensors may overlap, and the program's order holds between them. If programs could then race, 0 means one
        program. A call that cannot be kept in order raises `ArgumentError`.
        """
        if custom_ops.is_traced():
            raise _core.Error("a Kernel cannot be traced; call it inside a torch.library.custom_op")
        self._kernel.launch(arguments, programs)
