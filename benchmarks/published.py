"""Rewrites the tables of speed-ups in docs/performance.md from the measured rows in published.json."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

ROWS = Path(__file__).with_name("published.json")
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"

_MARKED_TABLE = re.compile(r"(?P<start><!-- published\.json: (?P<comparison>\S+) -->\n).*?(?=<!-- end -->)", re.DOTALL)


@dataclass(frozen=True)
class Layer:
    """A benchmark layer, with its results in one comparison."""

    name: str
    experts: int
    topk: int
    hidden: int
    intermediate: int
    format_flags: list[str]
    speedups: dict[int, float]  # By token count.
    microseconds: dict[int, float]  # moejit's time. Empty if the comparison gives only speed-ups.

    @property
    def sizes(self) -> str:
        return f"{self.experts}, {self.topk}, {self.hidden}, {self.intermediate}"

    def flags(self) -> list[str]:
        """The flags that name this layer to jit-tune."""
        return [
            f"--experts={self.experts}",
            f"--topk={self.topk}",
            f"--hidden={self.hidden}",
            f"--intermediate={self.intermediate}",
            *self.format_flags,
        ]


def layers(comparison: str = "tuned-h200") -> list[Layer]:
    rows = json.loads(ROWS.read_bytes())

    def by_tokens(values: list[float] | None) -> dict[int, float]:
        return dict(zip(rows["tokens"], values, strict=True)) if values else {}

    return [
        Layer(
            name,
            **rows["layers"][name],
            speedups=by_tokens(row["speedups"]),
            microseconds=by_tokens(row.get("microseconds")),
        )
        for name, row in rows["comparisons"][comparison].items()
    ]


def _cell(layer: Layer, tokens: int) -> str:
    speedup = f"{layer.speedups[tokens]:.2f}x"
    if not layer.microseconds:
        return speedup
    time = layer.microseconds[tokens]
    return f"{time:.{1 if time < 100 else 0}f} ({speedup})"


def table(measured: list[Layer]) -> str:
    """A Markdown table with a row for each layer, and a sentence that sums it up."""
    token_counts = list(measured[0].speedups)
    header = ["Layer", "E, top-k, H, I", *map(str, token_counts)]
    lines = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    for layer in measured:
        cells = [layer.name, layer.sizes, *(_cell(layer, tokens) for tokens in token_counts)]
        lines.append(f"| {' | '.join(cells)} |")
    speedups = [speedup for layer in measured for speedup in layer.speedups.values()]
    summary = f"The geometric mean is {geometric_mean(speedups):.2f}x, and the worst case {min(speedups):.2f}x."
    return "\n".join([*lines, "", summary, ""])


def with_current_tables(page: str) -> str:
    """Replaces what stands between each `<!-- published.json: COMPARISON -->` and the next `<!-- end -->`."""
    return _MARKED_TABLE.sub(lambda marked: marked["start"] + table(layers(marked["comparison"])), page)


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text("utf-8")), "utf-8")
