"""Reads the table of speed-ups in docs/performance.md, which is the only place for its figures."""

import re
from dataclasses import dataclass
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


@dataclass(frozen=True)
class Layer:
    name: str
    sizes: str
    speedups: dict[int, float]  # By token count.

    def flags(self) -> list[str]:
        """For jit-tune."""
        names = ("experts", "topk", "hidden", "intermediate")
        flags = [f"--{name}={size}" for name, size in zip(names, self.sizes.split(", "), strict=True)]
        if "FP8" in self.name:
            flags.append("--dtype=fp8_w8a8")
        if "per channel" in self.name:
            flags.append("--per-channel")
        if block := re.search(r"blocks of (\d+)", self.name):
            flags.append(f"--block-shape={block[1]},{block[1]}")
        return flags


def layers() -> list[Layer]:
    table = re.search(r"^\| Layer \| E, top-k, H, I \|.*\n(\|.*\n)+", PAGE.read_text("utf-8"), re.MULTILINE)
    assert table, f"{PAGE} has no table of speed-ups"
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table[0].splitlines())
    result = []
    for name, sizes, *cells in rows:
        speedups = (float(cell.partition("(")[2].removesuffix("x)")) for cell in cells)
        result.append(Layer(name, sizes, dict(zip(map(int, header[2:]), speedups, strict=True))))
    return result
