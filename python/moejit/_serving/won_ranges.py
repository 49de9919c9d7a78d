"""The files that say at which token counts moejit beat a server's kernel."""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from moejit._core import replace_file, user_table_folder

_FORMAT = 1
_TRITON_KERNELS = ("TritonExperts", "TritonWNA16Experts")

logger = logging.getLogger("moejit")

Ranges = list[tuple[int, int]]


def layer_key(
    experts: int,
    topk: int,
    hidden: int,
    intermediate: int,
    format_name: str,
    block_shape: list[int] | None,
    global_experts: int = 0,
) -> str:
    """Names one rank's share of a layer. `format_name` is a `--dtype` of jit-tune, such as bf16 or fp8_w8a8."""
    blocks = f",block_shape=[{block_shape[0]},{block_shape[1]}]" if block_shape else ""
    share = f"_of_{global_experts}" if global_experts > experts else ""
    return f"E={experts}{share},k={topk},H={hidden},N={intermediate},format={format_name}{blocks}"


def won_ranges(device_name: str, layer_key: str, kernels: Sequence[str]) -> Ranges | None:
    """The inclusive ranges of token counts at which moejit beat the first of these kernels that it was compared with.

    None if there is no such comparison. A file that names no kernel is from release 0.1.0, which timed Triton's.
    """
    path = _ranges_path(device_name, layer_key)
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != _FORMAT:
            raise ValueError(f"its format is not {_FORMAT}")
        against = dict(
            content["against"] if "against" in content else dict.fromkeys(_TRITON_KERNELS, _checked(content["won"]))
        )
        return next((_checked(against[kernel]) for kernel in kernels if kernel in against), None)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        logger.warning("Ignoring %s: %r", path, error)
        return None


def save_won_ranges(device_name: str, layer_key: str, against: Mapping[str, Iterable[tuple[int, int]]]) -> Path:
    """Replaces what `won_ranges` returns with the ranges won against each kernel, and gives the file's path."""
    path = _ranges_path(device_name, layer_key)
    checked = {kernel: _checked(ranges) for kernel, ranges in against.items()}
    text = json.dumps({"format": _FORMAT, "won": next(iter(checked.values())), "against": checked})
    replace_file(path, f"{text}\n".encode())
    return path


def _ranges_path(device_name: str, layer_key: str) -> Path:
    """A file for each layer lets comparisons run side by side without a lock."""
    # A service may have no HOME, and then the user database names the home folder.
    folder = user_table_folder() or Path(os.path.expanduser("~/.config/moejit"))
    forced = f",as={architecture}" if (architecture := os.environ.get("MOEJIT_ARCH")) else ""
    return folder / re.sub(r"[\s/]+", "_", f"{layer_key},device_name={device_name}{forced}.won.json")


def _checked(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result = sorted((int(first), int(last)) for first, last in ranges)
    if not all(0 <= first <= last for first, last in result):
        raise ValueError(f"{result} are not ranges of token counts")
    return result
