"""Keeps each layer in a process of its own, since a kernel that faults ruins its whole process."""

import multiprocessing
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import layer_worker
from benchmark_layers import Layer
from floor import Rates
from measurements import Row

from moejit.vllm._contest import Result


class _Crash(Exception):
    pass


class LayerProcess:
    """If a contender crashes or hangs the process, a new process goes on without that contender.

    `failure` says why the layer was given up. `patience` is the seconds that the process may stay silent.
    """

    def __init__(self, layer: Layer, contenders: Sequence[str], patience: float) -> None:
        self.layer, self._contenders, self._patience = layer, list(contenders), patience
        self.failure: str | None = None
        self._crashed: dict[str, str] = {}
        self._start()

    def warm_up(self, token_counts: Sequence[int]) -> None:
        """Other layers may do this at the same time."""
        list(self._rows(token_counts, None))

    def measure(self, token_counts: Sequence[int], rates: Rates) -> Iterator[Row]:
        """This needs the GPU to itself."""
        for row in self._rows(token_counts, rates):
            crashed = {name: asdict(Result(failure=reason)) for name, reason in self._crashed.items()}
            yield replace(row, results=row.results | crashed)

    def stop(self) -> None:
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # A forked process cannot use CUDA.
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=layer_worker.serve, args=(far_end, self.layer))
        self._process.start()
        far_end.close()
        self._suspect: str | None = None

    def _rows(self, token_counts: Sequence[int], rates: Rates | None) -> Iterator[Row]:
        missing = list(token_counts)
        while missing and self.failure is None:
            try:
                for row in self._request(missing, rates):
                    missing.remove(row.tokens)
                    yield row
                return
            except _Crash as crash:
                self._recover(str(crash))

    def _recover(self, reason: str) -> None:
        self.stop()
        print(f"{self.layer.name}: {self._suspect or 'the layer'} failed: {reason}", file=sys.stderr, flush=True)
        if self._suspect is not None and len(self._contenders) > 1:
            self._contenders.remove(self._suspect)
            self._crashed[self._suspect] = reason
            self._start()
        else:
            self.failure = f"{self._suspect}: {reason}" if self._suspect else reason

    def _request(self, token_counts: Sequence[int], rates: Rates | None) -> Iterator[Row]:
        try:
            if not self._pipe.poll():  # Else the process has already failed, and its message says why.
                self._pipe.send((self._contenders, list(token_counts), rates))
            while self._pipe.poll(self._patience):
                kind, content = self._pipe.recv()
                if kind == layer_worker.DONE:
                    return
                if kind == layer_worker.FAILED:
                    raise _Crash(content)
                if kind == layer_worker.RUNNING:
                    self._suspect = content
                else:
                    yield content
        except (EOFError, ConnectionError):
            self._process.join()
            raise _Crash(f"its process ended with status {self._process.exitcode}") from None
        raise _Crash(f"it gave no answer for {self._patience:g} seconds")
