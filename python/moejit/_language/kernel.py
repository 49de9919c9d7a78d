from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

import torch

from moejit import _core
from moejit._language import launch_op
from moejit._language.results import CompiledKernel, Trial, TuningResult
from moejit._language.values import DType

Reference = Callable[..., torch.Tensor | Sequence[torch.Tensor] | None]


def in_order(names: Sequence[str], arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
    """The arguments of a call, with those that have keywords in their places."""
    rest = names[len(arguments) :]
    for name in keywords:
        if name not in rest:
            cause = "got {} twice" if name in names else "has no argument {}; it has: " + ", ".join(names)
            raise _core.ArgumentError("the kernel " + cause.format(name))
    for name in rest:
        if name not in keywords:
            raise _core.ArgumentError(f"the kernel needs its argument {name}")
    return (*arguments, *[keywords[name] for name in rest])


def for_core(parameters: Mapping[str, object]) -> dict[str, object]:
    return {name: value.torch_dtype if isinstance(value, DType) else value for name, value in parameters.items()}


class Kernel:
    """A tile template with its parameters fixed. It is compiled on its first call, or read from the cache.

    Keep it alive while a call, or a CUDA graph that captured one, may still run.
    """

    def __init__(self, file: str | PathLike[str], /, **parameters: bool | float | str | torch.dtype) -> None:
        self._adopt(_core.Kernel(file, for_core(parameters)))

    def _adopt(self, kernel: _core.Kernel) -> None:
        self._kernel = kernel
        self._key = launch_op.register(kernel)
        arguments = kernel.arguments()
        self._names = tuple(name for name, _ in arguments)
        self._is_written = tuple(is_written for _, is_written in arguments)

    @classmethod
    def _of(cls, kernel: _core.Kernel) -> "Kernel":
        made = cls.__new__(cls)
        made._adopt(kernel)
        return made

    def __call__(
        self, /, *arguments: torch.Tensor | float, programs: int = 0, **keywords: torch.Tensor | float
    ) -> None:
        """Runs on the tensors' device: in its current stream, or in the interpreter on the CPU.

        `programs` is the size of the grid; 0 fills the GPU once, as `persistent` wants. A tunable that the kernel was
        not given has the value that `tune` chose, or else its first.

        Tensors may overlap, and the program's order holds between them. If programs could then race, 0 means one
        program. A call that cannot be kept in order raises `ArgumentError`.
        """
        if keywords:
            arguments = in_order(self._names, arguments, keywords)
        if launch_op.is_needed():
            launch_op.launch(self._key, self._is_written, arguments, programs)
        else:
            self._kernel.launch(arguments, programs)

    @property
    def tunables(self) -> dict[str, tuple[Any, ...]]:
        """The choices of each tunable that the kernel was not given. The first is the default."""
        return self._kernel.tunables()

    def tune(
        self,
        /,
        *arguments: torch.Tensor | float,
        programs: int = 0,
        reference: Reference | None = None,
        tolerance: float | None = None,
        budget: float = 60.0,
        again: bool = False,
        **keywords: torch.Tensor | float,
    ) -> TuningResult:
        """Finds the fastest config that gives the right results, and stores it for later calls with these shapes.

        The default config's results count as right, unless there is a `reference`. That gets the kernel's arguments,
        and either writes the results as the kernel does, or returns a tensor for each one that the kernel writes.
        `tolerance` replaces the default, which depends on the dtype.

        No new config is tried after `budget` seconds. A stored winner is returned at once, unless `again` is set. The
        tensors are left as they were.
        """
        if keywords:
            arguments = in_order(self._names, arguments, keywords)
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():  # type: ignore[no-untyped-call]
            raise _core.Error("tuning waits for the GPU, so it must come before the capture of a CUDA graph")
        write_results = None if reference is None else lambda: self._write(arguments, reference(*arguments))
        config, time, default_time, trials = self._kernel.tune(
            arguments, programs, write_results, tolerance, budget, again
        )
        return TuningResult(config, time, default_time, [Trial(*trial) for trial in trials])

    def _write(self, arguments: tuple[Any, ...], results: torch.Tensor | Sequence[torch.Tensor] | None) -> None:
        if results is None:
            return
        results = [results] if isinstance(results, torch.Tensor) else results
        written = {
            name: x for name, x, is_written in zip(self._names, arguments, self._is_written, strict=True) if is_written
        }
        if [getattr(x, "shape", None) for x in results] != [x.shape for x in written.values()]:
            wanted = ", ".join(f"{name} {list(x.shape)}" for name, x in written.items())
            raise _core.ArgumentError(f"reference must return None, or tensors that are shaped like: {wanted}")
        # A result may be one of the arguments, which an earlier copy would change.
        for tensor, result in zip(written.values(), [x.clone() for x in results], strict=True):
            tensor.data.copy_(result)

    def compile(self, arch: str | None = None, **config: bool | float | str | torch.dtype) -> CompiledKernel:
        """Compiles for an architecture such as "sm_90a", with some tunables set. It needs no GPU.

        The default is the architecture of the current GPU, or else the one that the interpreter passes for.
        """
        if arch is None:
            arch = _core.architecture(torch.cuda.current_device() if torch.cuda.is_available() else -1)
        return CompiledKernel(**self._kernel.compile(arch, for_core(config)))
