"""Rewrites the figures in the README, the manual and the chart, and the plug-ins' evidence, from benchmarks/rows."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import plugin_evidence
import speed_chart
import speed_tables
from benchmark_layers import LAYERS
from measurements import FOLDER, Measurements

from moejit.vllm._contest import MOEJIT

ROOT = Path(__file__).parents[1]

# Each page's generated parts. One stands between `<!-- generated: NAME -->` and the next `<!-- end -->`.
_PARTS = {
    "README.md": {"lead": speed_tables.lead, "headline": speed_tables.headline},
    "docs/performance.md": {"tables": speed_tables.tables},
    "docs/serving.md": {"evidence": plugin_evidence.as_table},
}
_EVIDENCE = "python/moejit/_serving/evidence.json"


class Unpublishable(Exception):
    pass


def cards_in(folder: Path) -> list[Measurements]:
    """The newest card comes first."""
    cards = [_checked(path) for path in sorted(folder.glob("*.json"))]
    if not cards:
        raise Unpublishable(f"{folder} has no rows; run against_vllm.py on a GPU")
    return sorted(cards, key=lambda card: card.card, reverse=True)


def generated_files(root: Path, cards: Sequence[Measurements]) -> dict[Path, str]:
    """What each file should hold."""
    files = {root / "docs/speed.svg": speed_chart.draw(cards), root / _EVIDENCE: plugin_evidence.as_json(cards)}
    for page, parts in _PARTS.items():
        text = (root / page).read_text("utf-8")
        for name, write in parts.items():
            marked = re.search(f"<!-- generated: {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
            if marked is None:
                raise Unpublishable(f"{page} has no part that is marked as {name}")
            text = f"{text[: marked.start(1)]}{write(cards)}\n{text[marked.end(1) :]}"
        files[root / page] = text
    return files


def _checked(path: Path) -> Measurements:
    card = Measurements.read(path)
    for row in card.rows:
        if row.layer not in (layer.name for layer in LAYERS):
            raise Unpublishable(f"{path} has rows of {row.layer}, which is not among the benchmark's layers")
        if failure := row.results[MOEJIT]["failure"]:  # Leaving the case out would flatter the mean.
            raise Unpublishable(f"in {path}, moejit failed on {row.layer} at {row.tokens} tokens: {failure}")
    for layer, failure in card.failed_layers.items():
        raise Unpublishable(f"in {path}, {layer} failed, so measure it again: {failure}")
    if not any(row.speedup() for row in card.rows):
        raise Unpublishable(f"{path} has no time of vLLM's default kernel")
    return card


def main(arguments: Sequence[str] | None = None) -> int:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    try:
        files = generated_files(ROOT, cards_in(FOLDER))
    except Unpublishable as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    for path, text in files.items():
        path.write_text(text, "utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
