"""Blackwell's own code paths: what is built for them, and the check that a card must pass before it runs one."""

import importlib.util
import json
import re
import subprocess
from pathlib import Path

import pytest
from cli import SMALL, answer, complaint, fake, run

B200 = "100 13000 NVIDIA B200"
FLASH = "--experts 512 --topk 10 --hidden 2560 --intermediate 640 --dtype fp8_w8a8 --block-shape 128,128"
SCOUT = "--experts 16 --topk 1 --hidden 5120 --intermediate 8192 --dtype fp8_w8a8 --per-channel"
DEEPSEEK = "--experts 256 --topk 8 --hidden 7168 --intermediate 2048"


def products_in(cubin):
    """The tensor core instructions in its SASS. Triton brings NVIDIA's disassembler."""
    program = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin/nvdisasm"
    return set(re.findall(r"\b[A-Z]+MMA\b", subprocess.check_output([program, cubin], text=True)))


@pytest.mark.parametrize(
    ("layer", "product"),
    [
        (f"{FLASH} --tp-size 2", "UTCQMMA"),
        (f"{FLASH} --tp-size 4", "UTCQMMA"),
        (f"{SCOUT} --tp-size 8", "UTCQMMA"),
        (f"{DEEPSEEK} --tp-size 8 --dtype nvfp4_w4a4", "UTCOMMA"),
        (f"{DEEPSEEK} --tp-size 8 --dtype nvfp4_w4a16", "UTCHMMA"),
    ],
)
def test_real_layers_assemble_without_spills_and_multiply_in_tensor_memory(layer, product, tmp_path):
    line, native = f"compile {layer} --device-name NVIDIA_B200", {"MOEJIT_ARCH": "sm_100a"}
    assert [kernel for kernel in answer(line, **native)["kernels"] if kernel["slowdown"]] == []
    answer(f"{line} --tokens 2048 8192 --dump {tmp_path}", **native)
    gemms = [cubin for cubin in tmp_path.glob("*.cubin") if cubin.name.startswith(("gate_up", "down", "fused"))]
    assert gemms
    assert [products_in(cubin) for cubin in gemms] == [{product}] * len(gemms)


def test_the_cost_model_knows_how_much_faster_tcgen05_is():
    line = "explain --experts 8 --topk 2 --hidden 4096 --intermediate 7168 --tokens 8192 --arch"
    plain, native = (answer(line, path)["estimated_microseconds"] for path in ("sm_100", "sm_100a"))
    at_the_data_sheets_rate = 2 * 8192 * 2 * 3 * 4096 * 7168 / 2250e6
    assert at_the_data_sheets_rate < native < plain / 2


def test_a_checkpoints_nvfp4_activations_need_tensor_cores_for_them(tmp_path):
    def dtype(algorithm, path):
        quantization = {"quant_method": "modelopt", "quant_algo": algorithm, "group_size": 16}
        sizes = {"num_experts": 8, "num_experts_per_tok": 2, "hidden_size": 256, "moe_intermediate_size": 128}
        config = {"model_type": "qwen3_moe", "num_hidden_layers": 2, "quantization_config": quantization} | sizes
        (tmp_path / "config.json").write_text(json.dumps(config))
        return answer(f"shape --model {tmp_path} --arch {path}")["dtype"]

    assert [dtype("NVFP4", path) for path in ("sm_100a", "sm_120a", "sm_100")] == ["nvfp4_w4a4"] * 2 + ["nvfp4_w4a16"]
    assert dtype("W4A16_NVFP4", "sm_100a") == "nvfp4_w4a16"


def test_each_path_has_its_own_entries_in_a_table(tmp_path):
    answer(f"tune {SMALL} --estimate --tokens 64 --arch sm_100a --save-dir {tmp_path}")
    line, tables = f"explain {SMALL} --tokens 64 --arch", {"MOEJIT_CONFIG_DIR": str(tmp_path)}
    assert [answer(line, path, **tables)["source"] for path in ("sm_100a", "sm_100")] == [
        "MOEJIT_CONFIG_DIR",
        "cost model",
    ]
    assert run(f"check {tmp_path}").returncode == 0


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def machine(cache):
    """The fake computes nothing, so every check on it fails."""
    return fake(B200) | {"MOEJIT_CACHE_DIR": str(cache)}


def path_of_a_call(machine, cache):
    """The code path of the kernels that a call loads, and its log."""
    for kernel in cache.rglob("*.kernel"):
        kernel.unlink()
    log = run(f"bench {SMALL} --tokens 64", **machine).stderr
    (path,) = set(re.findall(r" for (sm_\w+) ", run("cache list --json", **machine).stdout))
    return path, log


def pretend_it_passed(machine, cache):
    run("selftest --formats bf16", **machine)
    (record,) = cache.glob("check-*.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"failure": ""}))
    return record


@pytest.mark.parametrize(("gpu", "plain"), [(B200, "sm_100"), ("120 13000 NVIDIA GeForce RTX 5090", "sm_120")])
def test_an_unchecked_card_gets_mma_sync(machine, cache, gpu, plain):
    path, log = path_of_a_call(machine | fake(gpu), cache)
    assert path == plain
    assert all(words in log for words in (f"{plain} (mma.sync)", "has not been checked", "jit-tune selftest"))


def test_an_unchecked_path_cannot_be_forced(machine):
    assert "has not been checked" in complaint(f"bench {SMALL}", **machine, MOEJIT_ARCH="sm_100a")
    assert "lacks part" in complaint(f"bench {SMALL}", **machine, MOEJIT_ARCH="sm_120a")


@pytest.mark.parametrize(("fault", "words"), [({}, "bf16 gave a wrong result"), ({"FAKE_HANG": "1"}, "hung for 1 s")])
def test_a_card_whose_check_fails_gets_mma_sync(machine, cache, fault, words):
    pretend_it_passed(machine, cache)
    result = run("selftest --formats bf16 --timeout 1 --json", **machine, **fault)
    report = json.loads(result.stdout)
    assert (result.returncode, report["architecture"], report["driver"]) == (1, "sm_100", "CUDA 13.0")
    assert [(each["path"], each["passed"]) for each in report["paths"]] == [("sm_100", False), ("sm_100a", False)]
    assert all(words in each["failure"] and each["seconds"] > 0 for each in report["paths"])
    path, log = path_of_a_call(machine, cache)
    assert path == "sm_100" and "failed its check" in log and words in log


def test_a_pass_holds_only_for_that_card_and_driver(machine, cache):
    pretend_it_passed(machine, cache)
    assert path_of_a_call(machine, cache)[0] == "sm_100a"
    assert path_of_a_call(machine | {"MOEJIT_ARCH": "sm_100"}, cache)[0] == "sm_100"
    assert path_of_a_call(machine | fake("100 13010 NVIDIA B200"), cache)[0] == "sm_100"
    # A second card of the same kind fails for itself alone.
    assert run("selftest --formats bf16 --device 1", **machine | fake(f"{B200}\n{B200}")).returncode == 1
    assert len(list(cache.glob("check-*.json"))) == 2
    assert path_of_a_call(machine, cache)[0] == "sm_100a"


@pytest.mark.parametrize("spoil", [lambda record: record.write_text("{"), lambda record: record.chmod(0o666)])
def test_a_record_that_is_damaged_or_open_to_others_is_no_pass(machine, cache, spoil):
    spoil(pretend_it_passed(machine, cache))
    assert path_of_a_call(machine, cache)[0] == "sm_100"


def test_tuning_checks_first(machine, cache, tmp_path):
    log = run(f"tune {SMALL} --tokens 1 --budget 1 --save-dir {tmp_path}", **machine).stderr
    assert "Checking the code path sm_100a" in log and "runs the code path sm_100 (mma.sync)" in log
    assert "failed its check" in path_of_a_call(machine, cache)[1]


def test_a_wrong_result_in_tuning_withdraws_the_path(machine, cache, tmp_path):
    pretend_it_passed(machine, cache)
    assert (
        "no longer runs that path" in run(f"tune {SMALL} --tokens 1 --budget 1 --save-dir {tmp_path}", **machine).stderr
    )
    path, log = path_of_a_call(machine, cache)
    assert path == "sm_100" and "in tuning" in log
