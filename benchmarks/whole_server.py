"""Times whole vLLM engines on random weights, with MOEJIT_SERVE=off and with MOEJIT_SERVE=required.

    python benchmarks/whole_server.py --out results

It needs vLLM, an installed moejit, a GPU with 140 GB, and about 15 minutes. The folder gets rows.json and the logs.
"""

import argparse
import contextlib
import importlib.metadata
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import server_engine
from server_models import BATCHES, GROUPS, OUTPUT_TOKENS, Model

from moejit._tuning import jit_tune

_TUNED_TOKENS = (*BATCHES, 128, 1024, 4096, 8192)  # The sizes of the steps in these runs.


class EngineProcess:
    def __init__(self, model: Model, setting: str, folder: Path, environment: dict[str, str], options: Any) -> None:
        self.model, self.setting = model, setting
        self.log: Path = options.out / f"{folder.name}-{setting}.log"
        self._pipe, other_end = multiprocessing.Pipe()
        arguments = other_end, folder, environment, _engine_options(model, options), self.log
        self._process = multiprocessing.get_context("spawn").Process(target=server_engine.serve, args=arguments)
        self._process.start()
        other_end.close()

    def send(self, message: object) -> None:
        self._pipe.send(message)

    def receive(self) -> Any:
        try:
            return self._pipe.recv()
        except EOFError:
            raise SystemExit(f"error: an engine has ended; see {self.log}") from None

    def call(self, name: str, *arguments: object) -> Any:
        self.send((name, arguments))
        return self.receive()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()


def _engine_options(model: Model, options: Any) -> dict[str, Any]:
    config, length = model.config, max(model.input_tokens) + 2 * OUTPUT_TOKENS
    token_bytes = (
        (options.layers or config["num_hidden_layers"]) * config["num_key_value_heads"] * config["head_dim"] * 4
    )
    return {
        "max_model_len": length,
        # No larger than a case needs, since FlashInfer autotunes for every size up to it.
        "max_num_batched_tokens": min(8192, max(BATCHES) * max(model.input_tokens)),
        "kv_cache_memory_bytes": max(BATCHES) * length * token_bytes,
        "gpu_memory_utilization": 0.05,  # It is only checked against the free memory, which the others take too.
        "attention_backend": options.attention_backend,
    }


def _start(model: Model, folder: Path, options: Any) -> Iterator[EngineProcess]:
    for setting in ("off", "required"):
        yield EngineProcess(model, setting, folder, {"MOEJIT_SERVE": setting}, options)
    if model.tunes_triton:
        environment = {"MOEJIT_SERVE": "off", "VLLM_TUNED_CONFIG_FOLDER": str(folder / "table")}
        yield EngineProcess(model, "tuned", folder, environment, options)


def _prepare(model: Model, folder: Path, options: Any) -> None:
    """Writes the model's config, compiles moejit's kernels as for an image, and tunes Triton's if they are to be."""
    folder.mkdir()
    layers = {"num_hidden_layers": options.layers} if options.layers else {}
    (folder / "config.json").write_text(json.dumps(model.config | layers))
    jit_tune.run("compile", ["--server", "vllm", "--model", str(folder)])
    if model.tunes_triton:
        flags = ["--model", folder, "--save-dir", folder / "table", "--budget", options.tuning_budget]
        flags += ["--skew", server_engine.SKEW, "--tokens", *_TUNED_TOKENS]
        subprocess.run([sys.executable, "-m", "moejit.vllm", "tune", *map(str, flags)], check=True)


def _await_start(engines: Sequence[EngineProcess]) -> None:
    """They load and compile side by side, but each autotunes while the others wait."""
    for engine in engines:
        engine.receive()
    for engine in engines:
        engine.call("autotune")
    for engine in engines:
        engine.send("go on")
    for engine in engines:
        engine.receive()


def _measure(model: Model, engines: Sequence[EngineProcess], rounds: int) -> Iterator[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for input_tokens in model.input_tokens:
        for batch in BATCHES:
            times: dict[str, list[float]] = {engine.setting: [] for engine in engines}
            for engine in engines:
                engine.call("seconds", min(batch, 2) if input_tokens > 1024 else batch, input_tokens, 8, 0)
            # They take turns in rotating order, so that the GPU's clock treats them alike.
            for turn in range(rounds):
                for engine in [*engines[turn % len(engines) :], *engines[: turn % len(engines)]]:
                    times[engine.setting].append(engine.call("seconds", batch, input_tokens, OUTPUT_TOKENS, turn + 1))
            rows.append({"model": model.name, "input_tokens": input_tokens, "batch": batch, "seconds": times})
    described = {engine.setting: engine.call("describe") for engine in engines}
    for engine in engines:
        engine.send(("experts_hit", ()))
    hit = {engine.setting: engine.receive() for engine in engines}
    for row in rows:
        yield row | {"experts_hit": {name: each[row["batch"]] for name, each in hit.items()}, "engines": described}


def _as_text(row: dict[str, Any]) -> str:
    times = {setting: statistics.median(seconds) for setting, seconds in row["seconds"].items()}
    ours = times.pop("required")
    others = ", ".join(f"{name} {1000 * time:.0f} ms ({time / ours:.2f}x)" for name, time in times.items())
    case = f"{row['input_tokens']} in, batch {row['batch']}, {row['experts_hit']['required']:.1f} experts hit"
    return f"{row['model']}: {case}: moejit {1000 * ours:.0f} ms, {others}"


def _rows_of(group: str, options: Any) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as running:
        folders = [(model, Path(scratch, f"{group}-{index}")) for index, model in enumerate(GROUPS[group])]
        for model, folder in folders:
            _prepare(model, folder, options)
        engines = [engine for model, folder in folders for engine in _start(model, folder, options)]
        for engine in engines:
            running.callback(engine.stop)
        _await_start(engines)
        for model in GROUPS[group]:
            yield from _measure(model, [engine for engine in engines if engine.model is model], options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS), help="by default all")
    parser.add_argument("--rounds", type=int, default=3, help="of each case; a time is their median")
    parser.add_argument("--layers", type=int, help="fewer than the models' 48, for a quick trial or a smaller GPU")
    parser.add_argument("--tuning-budget", type=int, default=80, help="seconds for tuning vLLM's Triton kernel")
    parser.add_argument("--attention-backend", help="vLLM's flag of that name")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    gpu = subprocess.check_output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"], text=True)
    versions = {name: importlib.metadata.version(name) for name in ("moejit", "vllm", "torch", "triton")}
    result: dict[str, Any] = {"gpu": gpu.strip(), "versions": versions, "rows": []}
    for group in options.only:
        for row in _rows_of(group, options):
            print(_as_text(row), flush=True)
            result["rows"].append(row)
            (options.out / "rows.json").write_text(json.dumps(result, indent=1) + "\n")


if __name__ == "__main__":
    main()
