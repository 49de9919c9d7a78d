"""The Markdown that README.md and docs/performance.md show of the measured rows."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean

from benchmark_layers import LAYERS, TOKENS
from measurements import Measurements, Row

from moejit.vllm._contest import DEFAULT_BACKEND, MOEJIT

_PACKAGE_NAMES = {
    "vllm": "vLLM",
    "triton": "Triton",
    "flashinfer-python": "FlashInfer",
    "nvidia-cutlass-dsl": "CuTe DSL",
    "humming-kernels": "Humming",
}


def rows_by_layer(card: Measurements) -> dict[str, dict[int, Row]]:
    """By the layer's name and the token count, in the order of the benchmark."""
    rows = {layer.name: {row.tokens: row for row in card.rows if row.layer == layer.name} for layer in LAYERS}
    return {name: by_tokens for name, by_tokens in rows.items() if by_tokens}


def lead(cards: Sequence[Measurements]) -> str:
    figures = " and ".join(f"**{geometric_mean(_speedups(card)):.2f}x** on an {card.card}" for card in cards)
    return (
        f"Its speed-up over vLLM's own MoE layer, with the kernel that vLLM chooses, is {figures},\n"
        "as a geometric mean over [layers of real models](#speed)."
    )


def headline(cards: Sequence[Measurements]) -> str:
    layers = {row.layer for card in cards for row in card.rows}
    tokens = {row.tokens for card in cards for row in card.rows}
    lines = [
        [card.card, card.versions["vllm"], str(len(s)), f"**{geometric_mean(s):.2f}x**", f"{min(s):.2f}x"]
        for card, s in zip(cards, map(_speedups, cards), strict=True)
    ]
    return _paragraphs(
        "This is the speed-up of one MoE layer over vLLM's own layer, with the kernel that vLLM chooses by default.\n"
        f"The cases are {len(layers)} layers from real models, at batches of {min(tokens)} to {max(tokens)} tokens:",
        _table(["GPU", "vLLM", "Cases", "Geometric mean", "Worst case"], lines),
        "![Speed-up over vLLM's default kernel, by layer and batch size](docs/speed.svg)",
    )


def tables(cards: Sequence[Measurements]) -> str:
    return _paragraphs(
        "Each cell gives moejit's time for one layer in microseconds, and in brackets its speed-up over vLLM's own\n"
        "layer with its default kernel. The columns are batch sizes in tokens. moejit uses its shipped tables, or the\n"
        "cost model for a layer that has none.",
        *(paragraph for card in cards for paragraph in _section(card)),
    )


def _section(card: Measurements) -> list[str]:
    layers, speedups = rows_by_layer(card), _speedups(card)
    versions = ", ".join(f"{_PACKAGE_NAMES.get(name, name)} {version}" for name, version in card.versions.items())
    lines = [[name, *_description(list(rows.values())), *_cells(rows, _time)] for name, rows in layers.items()]
    timed = [row for row in card.rows if row.speedup()]
    ours, theirs = (_share_of_floor(timed, name) for name in (MOEJIT, DEFAULT_BACKEND))
    error_ratio = max(row.results[MOEJIT]["error"] / row.results[DEFAULT_BACKEND]["error"] for row in timed)
    paragraphs = [
        f"### On an {card.card}",
        f"The versions were {versions}.",
        _table(["Layer", "E, top-k, H, I", "vLLM's kernel", *map(str, TOKENS)], lines),
        f"{_summary(speedups)}\nmoejit runs at {ours:.0%} of the floor's speed, and vLLM at {theirs:.0%}.\n"
        f"moejit's error against exact arithmetic is at most {error_ratio:.2f} times vLLM's error.",
    ]
    # Beside moejit and the default kernel.
    contested = {name: rows for name, rows in layers.items() if any(len(row.results) > 2 for row in rows.values())}
    return paragraphs + (_against_fastest(contested) if contested else [])


def _against_fastest(layers: dict[str, dict[int, Row]]) -> list[str]:
    lines, speedups = [], []
    for name, rows in layers.items():
        timed = dict.fromkeys(b for row in rows.values() for b in row.results if b != MOEJIT and row.microseconds(b))
        lines.append([name, ", ".join(f"`{backend}`" for backend in timed), *_cells(rows, _fastest)])
        speedups += [speedup for row in rows.values() if (speedup := row.speedup(row.fastest_backend()))]
    return [
        "These are the speed-ups over the fastest `--moe-backend` in each case. It is named unless it is the default.",
        _table(["Layer", "Backends timed", *map(str, TOKENS)], lines),
        _summary(speedups),
    ]


def _description(rows: Sequence[Row]) -> list[str]:
    kernels = dict.fromkeys(kernel for row in rows if (kernel := row.results[DEFAULT_BACKEND]["kernel"]))
    router = ", with the router" if any(row.includes_router for row in rows) else ""
    return [", ".join(map(str, rows[0].sizes)), ", ".join(f"`{kernel}`" for kernel in kernels) + router]


def _cells(rows: dict[int, Row], cell: Callable[[Row], str]) -> list[str]:
    return [cell(rows[tokens]) if tokens in rows else "Not measured" for tokens in TOKENS]


def _time(row: Row) -> str:
    time, speedup = row.results[MOEJIT]["microseconds"], row.speedup()
    return f"{time:.{1 if time < 100 else 0}f} ({f'{speedup:.2f}x' if speedup else 'vLLM failed'})"


def _fastest(row: Row) -> str:
    backend = row.fastest_backend()
    if (speedup := row.speedup(backend)) is None:
        return "vLLM failed"
    return f"{speedup:.2f}x" + ("" if backend == DEFAULT_BACKEND else f" `{backend}`")


def _speedups(card: Measurements) -> list[float]:
    return [speedup for row in card.rows if (speedup := row.speedup())]


def _share_of_floor(rows: Sequence[Row], contender: str) -> float:
    return geometric_mean(row.floor_microseconds / row.results[contender]["microseconds"] for row in rows)


def _summary(speedups: Sequence[float]) -> str:
    mean, worst = geometric_mean(speedups), min(speedups)
    return f"The geometric mean of these {len(speedups)} cases is {mean:.2f}x, and the worst case {worst:.2f}x."


def _table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in (header, *lines))
    return "\n".join([first, "|---" * len(header) + "|", *others])


def _paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(paragraphs)
