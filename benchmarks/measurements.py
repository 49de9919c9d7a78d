"""The JSON file that holds one card's rows."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from moejit.vllm._contest import DEFAULT_BACKEND, MOEJIT

FOLDER = Path(__file__).with_name("rows")


@dataclass(frozen=True)
class Row:
    """One layer at one batch size. Each result has a `kernel`, its `microseconds`, its `error` and its `failure`."""

    layer: str
    tokens: int
    sizes: list[int]  # The rank's experts, top-k, hidden size and intermediate size.
    includes_router: bool
    floor_microseconds: float
    results: dict[str, dict[str, Any]]  # Under "moejit", and under each value of --moe-backend.

    def microseconds(self, contender: str) -> float | None:
        time: float | None = self.results.get(contender, {}).get("microseconds")
        return time

    def speedup(self, backend: str = DEFAULT_BACKEND) -> float | None:
        ours, theirs = self.microseconds(MOEJIT), self.microseconds(backend)
        return theirs / ours if ours and theirs else None

    def fastest_backend(self) -> str:
        times = {name: time for name in self.results if name != MOEJIT and (time := self.microseconds(name))}
        return min(times, key=times.__getitem__, default=DEFAULT_BACKEND)


@dataclass
class Measurements:
    device: str
    versions: dict[str, str]
    rates: dict[str, float] = field(default_factory=dict)  # Those of the latest run.
    failed_layers: dict[str, str] = field(default_factory=dict)  # Why a layer's latest run ended early.
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "Measurements":
        content = json.loads(path.read_bytes())
        return cls(**content | {"rows": [Row(**row) for row in content["rows"]]})

    @property
    def card(self) -> str:
        """Such as "H100", for an "NVIDIA H100 80GB HBM3"."""
        return next((word for word in self.device.split() if any(map(str.isdigit, word))), self.device)

    def merge(self, row: Row) -> None:
        """It replaces the row of the same layer and batch size."""
        others = [old for old in self.rows if (old.layer, old.tokens) != (row.layer, row.tokens)]
        self.rows = sorted([*others, row], key=lambda each: (each.layer, each.tokens))

    def write(self, path: Path) -> None:
        """A line for each row keeps diffs readable. An interrupted write leaves the old file."""
        content = asdict(self)
        rows = ",\n".join(map(json.dumps, content.pop("rows")))
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"{path.name}.part")
        unfinished.write_text(f'{json.dumps(content).removesuffix("}")}, "rows": [\n{rows}\n]}}\n', "utf-8")
        unfinished.replace(path)
