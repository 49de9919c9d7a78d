"""Draws the speed-ups on the H200, from published.json, as docs/speed.svg."""

import math
from html import escape

import published

CHART = published.PAGE.with_name("speed.svg")
TITLE = "Speed-up of a layer over vLLM's tuned Triton kernel, on an H200"
WIDTH, LEFT, RIGHT, TOP, BOTTOM, HEIGHT = 880, 44, 868, 72, 312, 364
BAR = 15
GREY = "#59636e"
SHADES = ("#b5d4ee", "#86b8e2", "#5598d2", "#2c76b9", "#175591", "#0b3563")  # From few tokens to many.


def text(x: float, y: float, words: str, anchor: str = "middle", size: int = 12, colour: str = "#1f2328") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} font-size="{size}" fill="{colour}">{escape(words, quote=False)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def draw(layers: list[published.Layer]) -> str:
    most = math.ceil(max(speedup for layer in layers for speedup in layer.speedups.values()))
    unit, room = (BOTTOM - TOP) / most, (RIGHT - LEFT) / len(layers)
    # A background of its own keeps it legible on a dark page.
    parts = [box(0, 0, WIDTH, HEIGHT, "#ffffff"), text(LEFT, 26, TITLE, "start", 16), text(LEFT, 52, "Tokens", "start")]
    for i, (tokens, shade) in enumerate(zip(layers[0].speedups, SHADES, strict=True)):
        x = LEFT + 56 + 58 * i
        parts += [box(x, 42, 12, 12, shade), text(x + 16, 52, str(tokens), "start")]
    parts += [box(RIGHT - 62, 47, 24, 1.5, "#d1242f"), text(RIGHT, 52, "vLLM", "end")]
    for level in range(most + 1):
        y = BOTTOM - level * unit
        parts += [box(LEFT, y, RIGHT - LEFT, 1, "#d8dee4"), text(LEFT - 8, y + 4, f"{level}x", "end", colour=GREY)]
    for i, layer in enumerate(layers):
        centre = LEFT + (i + 0.5) * room
        for j, (speedup, shade) in enumerate(zip(layer.speedups.values(), SHADES, strict=True)):
            parts.append(
                box(centre + (j - len(SHADES) / 2) * BAR, BOTTOM - speedup * unit, BAR - 1, speedup * unit, shade)
            )
        for line, words in enumerate(layer.name.split(", ")):
            parts.append(text(centre, BOTTOM + 16 + 14 * line, words, size=11, colour=GREY if line else "#1f2328"))
    parts.append(box(LEFT, BOTTOM - unit, RIGHT - LEFT, 1.5, "#d1242f"))
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="Helvetica, Arial, sans-serif" role="img">'
    return "\n".join([start, f"<title>{TITLE}</title>", *parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw(published.layers()), "utf-8")
