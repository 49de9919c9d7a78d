"""Starts jit-tune. It stands outside the package so that it does not import torch."""

import importlib.util
import os
import sys
from pathlib import Path


def main() -> None:
    package = importlib.util.find_spec("moejit")
    assert package is not None
    assert package.origin is not None
    os.execv(Path(package.origin).with_name("jit-tune"), ["jit-tune", *sys.argv[1:]])
