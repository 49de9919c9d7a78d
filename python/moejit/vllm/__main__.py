"""Tunes vLLM's Triton kernel for an MoE layer, compares vLLM's layer with moejit, or says what moejit would serve."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from moejit import ArgumentError, Error
from moejit._tuning.command_line import Parser
from moejit.vllm import compare, doctor, tune


def _token_counts(text: str) -> list[int]:
    if not all(word.isdecimal() and 1 <= int(word) <= 1 << 16 for word in text.split(",")):
        raise argparse.ArgumentTypeError(f"{text} is not a token count from 1 to 65536")
    return [int(word) for word in text.split(",")]


def _rank_count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text} is not a positive integer")
    return int(text)


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is not a number of at least 0")


def _parser() -> argparse.ArgumentParser:
    parser = Parser("python -m moejit.vllm", description=__doc__, allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, summary: str | None) -> argparse.ArgumentParser:
        layer = "All other flags name the layer, as for `jit-tune shape`: --model DIR --tp-size 4."
        command = commands.add_parser(name, help=summary, description=summary, epilog=layer, allow_abbrev=False)
        command.add_argument("--tokens", "--batch-size", type=_token_counts, nargs="+", help="the token counts")
        command.add_argument("--skew", type=_amount, default=0, help="of the routing; 1 is strongly uneven")
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        return command

    tuning = add("tune", tune.__doc__)
    tuning.add_argument("--save-dir", type=Path, default=Path(), help="where the table goes; by default ./")
    tuning.add_argument("--budget", type=_amount, default=240, help="seconds for the search; by default 240")
    tuning.add_argument("--fused-moe", type=Path, help="vLLM's fused_moe.py, where vLLM cannot be imported")
    comparing = add("compare", compare.__doc__)
    comparing.add_argument("--no-save", action="store_true", help="leave the plug-in as it is")
    comparing.add_argument(
        "--moe-backend",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="values of vLLM's flag, by default auto",
    )
    examining = commands.add_parser("doctor", help=doctor.__doc__, description=doctor.__doc__, allow_abbrev=False)
    examining.add_argument("--model", required=True, help="a folder, or a hub id in the Hugging Face cache")
    examining.add_argument("--device-name", help="a GPU's product name, in place of this machine's")
    examining.add_argument("--tp-size", "--tensor-parallel-size", type=_rank_count, default=1, help="as for vLLM")
    examining.add_argument("--enable-expert-parallel", action="store_true", help="as for vLLM")
    examining.add_argument("--moe-backend", default="auto", metavar="NAME", help="as for vLLM")
    examining.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options, layer_flags = _parser().parse_known_args(arguments)
    try:
        if options.command == "doctor":
            doctor.run(_parser().parse_args(arguments))
        else:
            command = tune if options.command == "tune" else compare
            options.tokens = sorted({count for counts in options.tokens or [command.TOKENS] for count in counts})
            command.run(layer_flags, options)
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ArgumentError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
