import json
import os
import subprocess
from pathlib import Path

import pytest
from cli import DATA, SMALL, answer, complaint, fake, needs_data, run

ARCHITECTURES = ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_103", "sm_120", "sm_121"]
QWEN = "--experts 512 --topk 10 --hidden 2560 --intermediate 640 --dtype fp8_w8a8 --block-shape 128,128"
LAYERS = [
    "--experts 128 --topk 8 --hidden 2048 --intermediate 768",
    f"{QWEN} --tp-size 4",
    "--experts 128 --topk 4 --hidden 2880 --intermediate 2880 --dtype mxfp4_w4a16 --activation swigluoai --bias",
]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_default_configs_assemble_without_spills(architecture):
    lines = [f"compile {layer} --arch {architecture} --tokens 1 256 8192" for layer in LAYERS]
    kernels = [kernel for line in lines for kernel in answer(line)["kernels"]]
    # A Blackwell chip gets both of its code paths.
    paths = {architecture, f"{architecture}a"} if int(architecture[3:].rstrip("a")) >= 100 else {architecture}
    assert {kernel["kernel"].split()[2] for kernel in kernels} == paths
    assert [kernel for kernel in kernels if kernel["slowdown"]] == []
    names = {kernel["name"].split("-")[0] for kernel in kernels}
    assert names >= {"gate_up", "down", "gate_up_vector", "down_vector", "quantize", "arrange", "sort", "combine"}


@needs_data
@pytest.mark.parametrize("ranks", [2, 4])
def test_vllm_tables_for_a_b200_drive_its_kernels(ranks):
    line, tables = f"{QWEN} --tp-size {ranks} --arch sm_100", {"MOEJIT_CONFIG_DIR": str(DATA / "tables" / "vllm")}
    choice = answer(f"explain {line} --tokens 64", **tables)
    assert choice["source"] == "MOEJIT_CONFIG_DIR"
    assert "NVIDIA_B200" in choice["file"]
    compiled = " ".join(kernel["kernel"] for kernel in answer(f"compile {line} --tokens 64", **tables)["kernels"])
    assert all(setting in compiled for setting in choice["config"].replace(")", "(").split("(")[1].split())
    assert [kernel for kernel in answer(f"compile {line}", **tables)["kernels"] if kernel["slowdown"]] == []


def test_tiles_that_would_spill_are_replaced_with_a_warning(tmp_path):
    keys = {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 1, "num_warps": 4}
    line = f"{QWEN} --tp-size 4 --arch sm_100"
    (tmp_path / answer(f"shape {line}")["file"]).write_text(json.dumps({"2048": keys}))
    result = run(f"compile {line} --tokens 2048 --json", MOEJIT_CONFIG_DIR=str(tmp_path))
    assert "more registers than sm_100 has" in result.stderr
    assert [kernel for kernel in json.loads(result.stdout)["kernels"] if kernel["slowdown"]] == []


def test_tiles_that_do_not_fit_are_replaced_with_one_warning(tmp_path):
    keys = '"BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 256, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1, "num_stages": 8'
    (tmp_path / "E=4,N=128,device_name=NVIDIA_L40S.json").write_text(f'{{"64": {{{keys}}}, "128": {{{keys}}}}}')
    result = run(f"compile {SMALL} --device-name NVIDIA_L40S --tokens 64 128", MOEJIT_CONFIG_DIR=str(tmp_path))
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("more shared memory than sm_89 has") == 1


@pytest.mark.parametrize(
    ("gpu", "forced"),
    [
        ("80 13000 NVIDIA A100", ""),
        ("80 13000 NVIDIA A100", "sm_86"),
        ("120 13000 NVIDIA Unknown", ""),
        ("90 13000 NVIDIA H200", "sm_80"),
        ("90 13000 NVIDIA H200", "sm_100"),
    ],
)
def test_a_gpu_gets_code_that_it_can_load_and_launch(gpu, forced):
    row = run(f"bench {SMALL} --tokens 500", **fake(gpu), MOEJIT_ARCH=forced)
    # The fake computes nothing, and the check notices.
    assert row.returncode == 1 and "Some results are WRONG." in row.stdout, row.stderr
    kernels = answer(f"compile {SMALL} --tokens 500", **fake(gpu), MOEJIT_ARCH=forced)["kernels"]
    assert {kernel["kernel"].split()[2] for kernel in kernels if kernel["cached"]} == {forced or f"sm_{gpu.split()[0]}"}


@pytest.mark.parametrize(
    ("gpu", "forced", "words"),
    [
        ("75 13000 Tesla T4", "", ["8.0, 8.6", "Tesla T4 has 7.5"]),
        ("90 12040 NVIDIA H200", "", ["CUDA 13", "CUDA 12.4"]),
        ("80 13000 NVIDIA A100", "sm_100", ["MOEJIT_ARCH is sm_100", "sm_80"]),
        ("90 13000 NVIDIA H200", "sm_70", ["sm_80, sm_86", "sm_70"]),
    ],
)
def test_what_cannot_run_is_named_with_what_is_needed(gpu, forced, words):
    result = run("selftest", **fake(gpu), MOEJIT_ARCH=forced)
    assert result.returncode != 0
    assert all(word in result.stderr for word in words), result.stderr


@pytest.mark.parametrize("command", ["selftest", f"bench {SMALL}", f"compile {SMALL}", f"tune {SMALL}"])
@pytest.mark.parametrize(("gpu", "words"), [("80 12040 NVIDIA A100", "CUDA 12.4"), ("0 13000 Broken", "cannot start")])
def test_a_driver_that_is_old_or_broken_does_not_pass_for_no_gpu(gpu, words, command, tmp_path):
    driver = (Path(fake(gpu)["LD_LIBRARY_PATH"]) / "libcuda.so.1").read_bytes()
    # An old driver also lacks the newest functions.
    if "12040" in gpu:
        driver = driver.replace(b"cuEventElapsedTime_v2", b"cuEventElapsedTime_v0")
    (tmp_path / "libcuda.so.1").write_bytes(driver)
    result = run(command, FAKE_GPU=gpu, LD_LIBRARY_PATH=str(tmp_path))
    assert result.returncode != 0 and words in result.stderr, result.stderr


def test_a_named_architecture_needs_no_working_driver():
    assert answer(f"shape {SMALL} --arch sm_100", **fake("0 13000 Broken"))["file"].endswith("NVIDIA_B200.json")


def test_only_a_card_whose_size_is_guessed_gets_a_warning():
    assert "sm_86 with 72 SMs" in run(f"shape {SMALL} --device-name NVIDIA_A10G").stderr
    assert "sm_89 with 142 SMs" in run(f"shape {SMALL} --device-name NVIDIA_L4 --arch sm_89").stderr
    assert run(f"shape {SMALL} --device-name NVIDIA_A10").stderr == ""


@pytest.mark.parametrize("second", ["90 13000 NVIDIA H200", "80 13000 NVIDIA A100"])
def test_threads_use_two_gpus_in_one_process(second):
    environment = os.environ | fake(f"90 13000 NVIDIA H200\n{second}")
    result = subprocess.run(
        ["moejit-tests", "--gtest_filter=SeveralGpus*"], capture_output=True, text=True, env=environment
    )
    assert "[  PASSED  ] 1 test" in result.stdout, result.stdout
    assert result.returncode == 0, result.stderr


def test_selftest_refuses_without_a_gpu():
    assert "needs a GPU" in complaint("selftest", CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize("forced", ["", "sm_80", "sm_100"])
def test_selftest_passes(gpu, forced):
    result = run("selftest", MOEJIT_ARCH=forced)
    if "lacks part of what that needs" in result.stderr:
        pytest.skip("this GPU cannot run that code path")
    assert result.returncode == 0, result.stdout + result.stderr
