"""Draws the speed-ups as SVG: a panel for each card, with a group of bars for each layer."""

import math
from collections.abc import Sequence
from html import escape

from benchmark_layers import LAYERS, TOKENS
from measurements import Measurements
from speed_tables import rows_by_layer

TITLE = "Speed-up of a layer over vLLM's own, with the kernel that vLLM chooses"
WIDTH, MARGIN, LABELS, TOP, GAP = 880, 16, 290, 96, 28
BAR, GROUP = 5, 40
INK, GREY, GRID, RED = "#1f2328", "#59636e", "#d8dee4", "#d1242f"
SHADES = ("#b5d4ee", "#86b8e2", "#5598d2", "#2c76b9", "#175591", "#0b3563")  # From few tokens to many.


def draw(cards: Sequence[Measurements]) -> str:
    names = [layer.name for layer in LAYERS if any(layer.name in rows_by_layer(card) for card in cards)]
    most = max(2, math.ceil(max(row.speedup() or 0 for card in cards for row in card.rows)))
    height, room = TOP + GROUP * len(names) + 32, (WIDTH - LABELS) / len(cards)
    # A background of its own keeps it legible on a dark page.
    parts = [_box(0, 0, WIDTH, height, "#ffffff"), _text(MARGIN, 26, TITLE, size=16), *_legend()]
    parts += [_text(LABELS - 10, TOP + GROUP * (i + 0.5) + 4, name, "end") for i, name in enumerate(names)]
    for i, card in enumerate(cards):
        parts += _panel(card, names, LABELS + i * room, (room - GAP) / most, most)
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="Helvetica, Arial, sans-serif" role="img">'
    return "\n".join([start, f"<title>{TITLE}</title>", *parts, "</svg>\n"])


def _legend() -> list[str]:
    parts = [_text(MARGIN, 52, "Tokens")]
    for i, (tokens, shade) in enumerate(zip(TOKENS, SHADES, strict=True)):
        x = MARGIN + 56 + 58 * i
        parts += [_box(x, 42, 12, 12, shade), _text(x + 16, 52, str(tokens))]
    return [*parts, _box(WIDTH - 70, 41, 1.5, 14, RED), _text(WIDTH - 62, 52, "vLLM")]


def _panel(card: Measurements, names: Sequence[str], left: float, unit: float, most: int) -> list[str]:
    """`unit` is the length of a speed-up of 1, and `most` the speed-up at which the axis ends."""
    height, layers = GROUP * len(names), rows_by_layer(card)
    parts = [_text(left, TOP - 10, card.card, size=14)]
    for level in range(most + 1):
        x = left + level * unit
        parts += [_box(x, TOP, 1, height, GRID), _text(x, TOP + height + 16, f"{level}x", "middle", colour=GREY)]
    for i, name in enumerate(names):
        top = TOP + GROUP * (i + 0.5) - BAR * len(TOKENS) / 2
        for tokens, row in layers.get(name, {}).items():
            if speedup := row.speedup():
                place = TOKENS.index(tokens)
                parts.append(_box(left, top + BAR * place, speedup * unit, BAR - 0.5, SHADES[place]))
    return [*parts, _box(left + unit, TOP, 1.5, height, RED)]


def _text(x: float, y: float, words: str, anchor: str = "start", size: int = 12, colour: str = INK) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} font-size="{size}" fill="{colour}">{escape(words, quote=False)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'
