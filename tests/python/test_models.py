"""jit-tune and docs/models.md against the corpus of real configs."""

import csv
import json
import re

import pytest
from cli import DATA, answer, needs_data, run
from model_table import FOLDERS, ROWS, shape_of

# By the first pattern that a folder's name matches.
FORMATS = {
    "(?i).*nvfp4": "nvfp4_w4a16",
    "(?i).*mxfp8": "fp8_w8a16",
    ".*(ct-w4a8|w4afp8)": "int4_w4a8",
    ".*(autoround|awq|gptq|Kimi-K2.5)": "int4_w4a16",
    r".*(ct-mxfp4|gpt-oss|Kimi-K3|DeepSeek-V4(\.1)?-(Flash|Pro)$)": "mxfp4_w4a16",
    ".*GLM-4.7-FP8": "bf16",  # This copy has no quantization_config.
    ".*(FP8|MiniMax-M2|MiMo|DeepSeek-(V3|R1)|Kimi-K2-Instruct)": "fp8_w8a8",
    "": "bf16",
}
ACTIVATIONS = {
    ".*gpt-oss": "swigluoai",
    ".*MiniMax-M3": "swigluoai_uninterleave",
    "(?i).*gemma": "gelu_tanh",
    ".*Nemotron": "relu2_no_mul",
    ".*Kimi-K3": "situ",
    "": "silu",
}
WARNINGS = {".*Muse": ".*normalises each expert.*\n", "(?i).*mxfp8": ".*run MXFP8 as fp8_w8a16.*\n", "": ""}
# Experts, top-k, hidden and intermediate size of the checkpoints that expected.tsv does not list.
SIZES = {
    ".*MiniMax-M2": (256, 8, 3072, 1536),
    ".*MiniMax-M3": (128, 4, 6144, 3072),
    ".*Qwen3-30B": (128, 8, 2048, 768),
    ".*Qwen3.5-122B": (256, 8, 3072, 1024),
    ".*Qwen3.6-35B": (256, 8, 2048, 512),
    ".*MiMo": (256, 8, 4096, 2048),
    ".*dbrx": (16, 4, 6144, 10752),
    ".*DeepSeek-V3": (256, 8, 7168, 2048),
    ".*DeepSeek-V4-Flash": (256, 6, 4096, 2048),
    ".*DeepSeek-V4-Pro": (384, 6, 7168, 3072),
    ".*DeepSeek-V4.1": (384, 6, 5120, 2304),
    ".*vl2-tiny": (64, 6, 1280, 896),
    "(?i).*gemma": (128, 8, 2816, 704),
    ".*Ling": (256, 8, 8192, 2048),
    ".*Phi-3.5": (16, 2, 4096, 6400),
    ".*Mistral-Large": (128, 4, 7168, 4096),
    ".*GLM-4.5": (160, 8, 5120, 1536),
    ".*GLM-5.2": (256, 8, 6144, 2048),
    ".*Kimi-K2": (384, 8, 7168, 2048),
    ".*Super": (512, 22, 1024, 2688),
    ".*Ultra": (512, 22, 2048, 5120),
    ".*Lightning": (128, 6, 2688, 1856),
    ".*Muse": (256, 8, 4096, 4096),
    ".*Step": (288, 8, 4096, 1280),
}


def first_match(values, name):
    return next(value for pattern, value in values.items() if re.match(pattern, name))


def sizes_of(name):
    with (DATA / "models" / "expected.tsv").open() as table:
        listed = {row[0]: row[1:5] for row in csv.reader(table, delimiter="\t")}
    return tuple(map(int, listed[name])) if name in listed else first_match(SIZES, name)


@needs_data
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_real_config_names_its_layer(folder):
    result = run("shape --json --device-name NVIDIA_H200 --model", folder)
    shape, dtype = json.loads(result.stdout), first_match(FORMATS, folder.name)
    assert (shape["experts"], shape["topk"], shape["hidden"], shape["intermediate"]) == sizes_of(folder.name)
    assert (shape["dtype"], shape["activation"]) == (dtype, first_match(ACTIVATIONS, folder.name))
    assert re.fullmatch(first_match(WARNINGS, folder.name), result.stderr)


@needs_data
def test_every_config_has_one_row():
    assert sorted(folder for row in ROWS for folder in row.folders) == FOLDERS


@needs_data
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_every_config_of_a_row_compiles(row):
    assert row.library and row.folders
    for folder in {json.dumps(shape_of(folder)): folder for folder in row.folders}.values():
        kernels = answer("compile --arch sm_90a --tp-size 2 --tokens 256 --model", folder)["kernels"]
        assert [kernel for kernel in kernels if kernel["slowdown"]] == []
