"""The table of docs/models.md, and the real configs that each row stands for."""

import fnmatch
import functools
from dataclasses import dataclass

from cli import DATA, ROOT, answer

FOLDERS = sorted(folder for root in (DATA, DATA.parent / "cases") for folder in root.glob("models/*--*"))
# What `jit-tune shape` calls each format of the table.
DTYPES = {
    "bf16": "bf16",
    "FP8": "fp8_w8a8",
    "MXFP8": "fp8_w8a16",
    "MXFP4": "mxfp4_w4a16",
    "NVFP4": "nvfp4_w4a16",
    "int4": "int4_w4a16",
    "W4A8": "int4_w4a8",
}


@functools.cache
def shape_of(folder):
    return answer("shape --device-name NVIDIA_H200 --model", folder)


@dataclass(frozen=True)
class Row:
    family: str
    names: str  # A glob.
    format: str
    library: bool
    vllm: bool
    sglang: bool

    @property
    def dtype(self):
        return DTYPES[self.format]

    @property
    def folders(self):
        named = (folder for folder in FOLDERS if fnmatch.fnmatch(folder.name.lower(), f"*--{self.names.lower()}"))
        return [folder for folder in named if shape_of(folder)["dtype"] == self.dtype]

    def __str__(self):
        return f"{self.family} in {self.format}"


def read_rows():
    lines = (ROOT / "docs" / "models.md").read_text().split("\n## ")[0].splitlines()
    for line in [line for line in lines if line.startswith("|")][2:]:
        family, names, formats, *verdicts = (cell.strip(" `") for cell in line.strip("|").split("|"))
        for each in formats.split("; "):
            yield Row(family, names, each, *({"Yes": True, "No": False}[cell.split(":")[0]] for cell in verdicts))


ROWS = list(read_rows())
