"""What the plug-ins' recordings of routing share."""

import os
import time
from pathlib import Path

import torch

from moejit._core import Error
from moejit._serving.policy import logger
from moejit._serving.settings import RECORD_VARIABLE
from moejit._tuning.recorder import save_routing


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
            save_routing(self._path, rows)
            self._saved = self._count
        except (Error, OSError, RuntimeError) as error:
            logger.warning("moejit cannot save %s: %s", self._path, error)
        self._due = time.monotonic() + self.SECONDS_BETWEEN_SAVES


def refuse(reason: Exception) -> None:
    logger.warning("moejit does not record routing: %s", reason)
