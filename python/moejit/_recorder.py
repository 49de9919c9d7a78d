"""Records a server's routing for `jit-tune --routing`."""

import os
import struct
import time
from pathlib import Path

import torch

from moejit._core import ArgumentError, Error
from moejit._serving import RECORD_VARIABLE, logger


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
        Path(path).write_bytes(_npy(rows))
        return len(rows)

    def _synchronize(self) -> None:
        """The server may run in another stream than the caller's."""
        if self._rows.is_cuda:
            torch.cuda.synchronize(self._rows.device)


class ServerRecording:
    """What a plug-in records on one rank.

    Every forward pass, real or not, copies its ids to `stage`, which is all that a CUDA graph has to replay. The
    plug-in brackets the real ones with `begin_step` and `end_step`, which move their tokens to a ring on the device.
    """

    CAPACITY = 8192  # Tokens, each with a row for every layer.
    SECONDS_BETWEEN_SAVES = 30.0

    def __init__(self, stage: torch.Tensor, data_rank: int, pipeline_rank: int) -> None:
        """`stage` is int32 [tokens, layers, topk]."""
        self._path = Path(os.environ[RECORD_VARIABLE], f"routing-dp{data_rank}-pp{pipeline_rank}.npy").absolute()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._stage, self._ring = stage, stage.new_empty(self.CAPACITY, *stage.shape[1:])
        self._stream: torch.cuda.Stream | None = None
        self._started = False
        self._pending = self._count = self._saved = 0
        self._due = 0.0
        logger.info("moejit will record routing to %s once the server has warmed up", self._path)

    def start(self) -> None:
        self._started, self._due = True, time.monotonic() + self.SECONDS_BETWEEN_SAVES

    @torch.inference_mode()
    def begin_step(self, tokens: int) -> None:
        """`tokens` leaves out the padding, which must follow them."""
        self._pending = min(tokens, self.CAPACITY) if self._started else 0
        # A layer that is dense, skipped or on another rank must not pass off old rows as new.
        self._stage[: self._pending] = -1

    @torch.inference_mode()
    def end_step(self) -> None:
        if self._pending:
            first = self._count % self.CAPACITY
            fitting = min(self._pending, self.CAPACITY - first)
            self._ring[first : first + fitting] = self._stage[:fitting]
            self._ring[: self._pending - fitting] = self._stage[fitting : self._pending]
            self._count, self._pending = self._count + self._pending, 0
            self._stream = torch.cuda.current_stream(self._ring.device) if self._ring.is_cuda else None
        self.save_if_due()

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        """Replaces the file if there are new tokens. A failure must not stop the server, and is only logged."""
        if self._count == self._saved:
            return
        try:
            if self._stream:
                self._stream.synchronize()
            tokens = self._ring[: self._count].cpu().roll(-self._count, 0)
            # The tuner takes consecutive rows as a batch, and a mix of layers would even out their loads.
            rows = tokens.transpose(0, 1).flatten(0, 1)
            rows = rows[(rows >= 0).all(1)]
            if len(rows) == 0:
                raise Error("no router has reported its ids")
            draft = self._path.with_suffix(".partial")
            draft.write_bytes(_npy(rows))
            draft.replace(self._path)
            self._saved = self._count
        except (Error, OSError, RuntimeError) as error:
            logger.warning("moejit cannot save %s: %s", self._path, error)
        self._due = time.monotonic() + self.SECONDS_BETWEEN_SAVES


def refuse(reason: Exception) -> None:
    logger.warning("moejit does not record routing: %s", reason)


def _npy(rows: torch.Tensor) -> bytes:
    # numpy is not a dependency. Its format wants the data at a multiple of 64 bytes.
    header = f"{{'descr': '<i4', 'fortran_order': False, 'shape': {tuple(rows.shape)}}}".ljust(117) + "\n"
    data = bytearray(rows.nbytes)
    torch.frombuffer(data, dtype=torch.int32).copy_(rows.flatten())
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data
