"""Compares moejit with vLLM on the layers of docs/performance.md, and prints a table like the one there.

Needs a GPU and vLLM. vLLM runs with the tables that it finds, unless --tune makes new ones first.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

import published


def moejit_vllm(*arguments: str) -> Any:
    """In a process of its own, since vLLM reads a layer's table only once."""
    done = subprocess.run([sys.executable, "-m", "moejit.vllm", *arguments, "--json"], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", metavar="DIR", help="tune vLLM's kernel first, and keep its tables here")
    parser.add_argument("--skew", default="0", help="of the routing; 1 is strongly uneven")
    options = parser.parse_args(arguments)
    if options.tune:
        os.environ["VLLM_TUNED_CONFIG_FOLDER"] = options.tune

    layers, speedups = published.layers(), []
    tokens = [str(count) for count in layers[0].speedups]
    print(f"| Layer | E, top-k, H, I | {' | '.join(tokens)} |\n{'|---' * (2 + len(tokens))}|")
    for layer in layers:
        flags = [*layer.flags(), "--skew", options.skew, "--tokens", *tokens]
        if options.tune:
            moejit_vllm("tune", *flags, "--save-dir", options.tune)
        cells = []
        for row in moejit_vllm("compare", *flags, "--no-save")["rows"]:
            time = row["moejit_microseconds"]
            speedups.append(row["vllm_microseconds"] / time)
            cells.append(f"{time:.{1 if time < 100 else 0}f} ({speedups[-1]:.2f}x)")
        print(f"| {layer.name} | {layer.sizes} | {' | '.join(cells)} |", flush=True)
    print(f"\nThe geometric mean is {geometric_mean(speedups):.2f}x, and the worst case {min(speedups):.2f}x.")


if __name__ == "__main__":
    main()
