"""Records a server's routing for `jit-tune --routing`."""

import io
import os

import numpy
import torch

from moejit._core import ArgumentError, Error, replace_file


class RoutingRecorder:
    """Keeps the expert ids of the latest `capacity` tokens in a ring on the device.

    Put `record` in the forward pass before graphs are captured, call `start` once the server has warmed up, and
    `save` after some traffic. Layers may share a recorder if they run in one stream.
    """

    def __init__(self, topk: int, device: torch.device | str, *, capacity: int = 1 << 16) -> None:
        if topk < 1 or capacity < 1:
            raise ArgumentError(f"topk and capacity must be positive, but are {topk} and {capacity}")
        self._capacity = capacity
        self._started = False
        with torch.inference_mode(False):  # Else `start` could not change them outside that mode.
            # Padding goes to a spare last row, since leaving it out would make shapes depend on data.
            self._rows = torch.zeros(capacity + 1, topk, dtype=torch.int32, device=device)
            self._count = torch.zeros((), dtype=torch.int64, device=device)

    def record(self, topk_ids: torch.Tensor, tokens: torch.Tensor | int | None = None) -> None:
        """Adds a batch. Nothing waits for the device, so a CUDA graph can capture this.

        Args:
            topk_ids: [M, topk], global ids. A row of negative ids is padding.
            tokens: Rows from this one on are padding too. In a graph, give a tensor that is updated for each replay.
        """
        if topk_ids.shape[1:] != self._rows.shape[1:] or topk_ids.device != self._rows.device:
            raise ArgumentError(
                f"topk_ids must be [M, {self._rows.size(1)}] on {self._rows.device}, "
                f"but is {list(topk_ids.shape)} on {topk_ids.device}"
            )
        ids = topk_ids[: self._capacity].int()
        real = (ids >= 0).any(1)
        if tokens is not None:
            real &= torch.arange(ids.size(0), device=ids.device) < tokens
        places = (self._count + real.cumsum(0) - 1) % self._capacity
        self._rows.index_copy_(0, torch.where(real, places, self._capacity), ids)
        self._count.add_(real.sum())

    def start(self) -> None:
        """Forgets all rows so far, such as those of the warm-up."""
        self._synchronize()
        self._count.zero_()
        self._synchronize()
        self._started = True

    def save(self, path: str | os.PathLike[str]) -> int:
        """Writes the rows since `start` as a .npy file, oldest first, and returns their number."""
        self._synchronize()
        count = int(self._count)
        if not self._started or count == 0:
            raise Error("no tokens were recorded after start()")
        rows = self._rows.cpu()[torch.arange(max(0, count - self._capacity), count, device="cpu") % self._capacity]
        save_routing(path, rows)
        return len(rows)

    def _synchronize(self) -> None:
        """The server may run in another stream than the caller's."""
        if self._rows.is_cuda:
            torch.cuda.synchronize(self._rows.device)


def save_routing(path: str | os.PathLike[str], rows: torch.Tensor) -> None:
    """Replaces a .npy file with int32 rows from the CPU."""
    content = io.BytesIO()
    numpy.save(content, rows.contiguous().numpy())  # jit-tune reads only row-major files.
    replace_file(path, content.getvalue())
