"""What a cluster does to a JIT: many processes and threads, kills, bad disks, other users and other compilers."""

import html
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cli import H200, NO_GPU, SMALL, answer, complaint, fake, run
from layers import assert_right, make_layer

import moejit

PACKAGE = Path(moejit.__file__).parent
COMPILE = f"compile {SMALL} {H200} --tokens 1"
BENCH = f"bench {SMALL} --tokens 1 2 --json"
NOBODY = 65534


def start(line, **environment):
    command = ["jit-tune", *line.split()]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)


def seeing(device):
    """The environment in which jit-tune works for the same device as a call."""
    return NO_GPU if device == "cpu" else {}


def assert_ran_from_memory(result):
    assert result.returncode == 0, result.stderr
    assert [row["correct"] for row in json.loads(result.stdout)["rows"]] == [True, True]
    assert result.stderr.count("kernels are kept in memory only") == 1


@pytest.fixture
def cache(tmp_path):
    return {"MOEJIT_CACHE_DIR": str(tmp_path / "cache")}


@pytest.fixture
def python(tmp_path):
    """Runs a program in a process of its own, and gives the lines that it printed."""

    def python(program, **environment):
        file = tmp_path / "program.py"
        file.write_text(textwrap.dedent(program))
        path = {"PYTHONPATH": os.pathsep.join([str(PACKAGE.parent), str(Path(__file__).parent)])}
        environment = os.environ | path | environment
        return subprocess.check_output([sys.executable, file], env=environment, text=True, timeout=300).splitlines()

    return python


# Warm-up. A process keeps its plans, so each of these tests has a layer of a shape that no other has.


@pytest.mark.parametrize("topk", [1, 8])
def test_no_token_count_compiles_after_a_warm_up(topk, device, monkeypatch):
    counts = [*range(1, 301), 4095, 4096] if device == "cuda" else [1, 3, 9, 17]
    layer = make_layer("bf16", device, counts[-1], experts=topk + 1, topk=topk, hidden=64, intermediate=40)
    monkeypatch.setenv("MOEJIT_STRICT", "1")
    moejit.warmup(**layer, max_tokens=counts[-1])
    compiled = moejit._core.compile_count()
    for tokens in counts:
        batch = layer | {name: layer[name][:tokens] for name in ("hidden_states", "topk_weights", "topk_ids")}
        assert_right(moejit.fused_experts(**batch), batch)
    assert moejit._core.compile_count() == compiled


def test_strict_mode_refuses_a_late_compile_until_a_warm_up(device, monkeypatch):
    layer = make_layer("bf16", device, 1, hidden=64, intermediate=48)
    monkeypatch.setenv("MOEJIT_STRICT", "1")
    with pytest.raises(moejit.Error, match="MOEJIT_STRICT"):
        moejit.fused_experts(**layer)
    moejit.warmup(**layer, max_tokens=1)
    assert_right(moejit.fused_experts(**layer), layer)


def test_strict_mode_holds_while_another_thread_warms_up(device, monkeypatch):
    warming, cold = (make_layer("bf16", device, 1, hidden=64, intermediate=width) for width in (56, 72))
    monkeypatch.setenv("MOEJIT_STRICT", "1")
    refusals = 0
    with ThreadPoolExecutor(1) as pool:
        warm_up = pool.submit(moejit.warmup, **warming, max_tokens=64)
        while not warm_up.done():
            with pytest.raises(moejit.Error, match="MOEJIT_STRICT"):
                moejit.fused_experts(**cold)
            refusals += 1
    assert warm_up.result() == ["the cost model"]
    assert refusals > 0


def test_a_switch_is_on_off_or_refused(cache):
    def kernels(value):
        return [kernel["name"] for kernel in answer(COMPILE, MOEJIT_WATCHDOG=value, **cache)["kernels"]]

    assert kernels("") == kernels("0") == kernels("off") == kernels("False") != kernels("1") == kernels("true")
    assert "MOEJIT_WATCHDOG must be 1 or 0" in complaint(COMPILE, MOEJIT_WATCHDOG="maybe", **cache)


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("mode", "flags"),
    [
        ("block128", "--dtype fp8_w8a8 --block-shape 128,128"),
        ("int4", "--dtype int4_w4a16 --group-size 32"),
        ("mxfp4", "--dtype mxfp4_w4a16 --bias"),
    ],
)
def test_a_cache_filled_ahead_of_time_serves_every_rank(mode, flags, device, monkeypatch):
    answer(f"compile --experts 3 --topk 2 --hidden 128 --intermediate 128 -tp 2 --tokens 8 {flags}", **seeing(device))
    layer = make_layer(mode, device, 8, experts=3, hidden=128, intermediate=128, bias="--bias" in flags)
    monkeypatch.setenv("MOEJIT_STRICT", "1")
    for rank in range(2):
        shard = moejit.shard_experts(rank, 2, **layer)
        assert_right(moejit.fused_experts(**shard), shard)


# Tables


@pytest.mark.parametrize("layout", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("mode", "flags"),
    [
        ("f16", "--dtype fp16"),
        ("block64", "--dtype fp8_w8a8 --block-shape 64,64"),
        ("int8_channel", "--dtype int8_w8a8 --per-channel"),
        ("int4_zp", "--dtype int4_w4a16 --zero-points"),
    ],
)
def test_calls_find_the_table_that_tune_saved(mode, flags, layout, device, tmp_path, monkeypatch):
    experts = 10 if layout == "vllm" else 11
    line = f"tune --experts {experts} --topk 2 --hidden 128 --intermediate 256 -tp 2 {flags} --estimate --tokens 1"
    table = answer(f"{line} --format {layout} --save-dir", tmp_path, **seeing(device))["file"]
    monkeypatch.setenv("MOEJIT_CONFIG_DIR", str(tmp_path))
    assert moejit.warmup(**make_layer(mode, device, 1, experts, hidden=128, intermediate=128), max_tokens=1) == [table]


def test_a_table_from_another_release_is_reported(tmp_path):
    table = answer(f"tune {SMALL} {H200} --estimate --tokens 64 --save-dir", tmp_path)["file"]
    sidecar = Path(table).with_suffix(".moejit.json")
    sidecar.write_text(sidecar.read_text().replace(f"moejit {moejit.__version__}", "moejit 0.0.1"))
    reason = answer(f"explain {SMALL} {H200} --tokens 64", MOEJIT_CONFIG_DIR=str(tmp_path))["reason"]
    assert "moejit 0.0.1" in reason
    assert "tune again" in reason


def test_tiles_too_large_for_the_gpu_are_replaced_with_one_logged_warning(device, tmp_path, monkeypatch, caplog):
    name = answer("shape --experts 12 --topk 2 --hidden 256 --intermediate 96", **seeing(device))["file"]
    keys = {"BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 256, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1, "num_stages": 8}
    (tmp_path / name).write_text(json.dumps({"16": keys, "32": keys}))
    monkeypatch.setenv("MOEJIT_CONFIG_DIR", str(tmp_path))
    for tokens in (16, 32):
        layer = make_layer("bf16", device, tokens, experts=12)
        assert_right(moejit.fused_experts(**layer), layer)
    [record] = caplog.records
    assert (record.name, record.levelname) == ("moejit", "WARNING")
    assert "shared memory" in record.getMessage()


# The cache


def test_the_summary_counts_only_the_kernels_that_it_lists(cache):
    # Choosing this layer's configs compiles some that are passed over.
    line = f"compile --experts 16 --topk 2 --hidden 512 --intermediate 256 {H200}"
    *kernels, summary = run(line, **cache).stdout.splitlines()
    assert re.match(rf"{len(kernels)} kernels for .*, {len(kernels)} compiled now", summary)
    assert ", 0 compiled now" in run(line, **cache).stdout


def test_sixteen_processes_share_an_empty_cache(cache, tmp_path):
    processes = [start(COMPILE, **cache) for _ in range(16)]
    assert [process.wait(300) for process in processes] == [0] * 16
    assert {file.suffix for file in (tmp_path / "cache").iterdir()} == {".kernel"}
    assert answer(COMPILE, **cache)["compiled"] == 0


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_process_that_halts_while_compiling_holds_up_no_other(fate, cache, tmp_path):
    line = f"{COMPILE} 64"
    first = start(line, **cache)
    try:
        while first.poll() is None and not any((tmp_path / "cache").glob("*")):
            time.sleep(0.001)
        first.send_signal(fate)
        second = subprocess.run(["jit-tune", *line.split()], capture_output=True, env=os.environ | cache, timeout=120)
    finally:
        first.kill()
        first.wait()
    assert second.returncode == 0, second.stderr
    assert answer(line, **cache)["compiled"] == 0
    assert answer("cache prune", **cache)["removed"] == []


def test_entries_that_can_be_neither_replaced_nor_read_are_not_needed(cache, tmp_path):
    assert run(BENCH, **cache, **NO_GPU).returncode == 0
    for entry in list((tmp_path / "cache").iterdir()):
        entry.unlink()
        entry.mkdir()
    assert_ran_from_memory(run(BENCH, **cache, **NO_GPU))


@pytest.mark.parametrize("home", ["", os.devnull], ids=["unset", "not a folder"])
def test_without_a_home_kernels_stay_in_memory(home):
    unset = dict.fromkeys(["MOEJIT_CACHE_DIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"], "")
    assert_ran_from_memory(run(BENCH, HOME=home, **unset, **NO_GPU))


def test_a_full_disk_costs_one_warning_and_leaves_no_file(cache, tmp_path):
    command = ["sh", "-c", f"trap '' XFSZ; ulimit -f 1; exec jit-tune {BENCH}"]
    assert_ran_from_memory(subprocess.run(command, capture_output=True, text=True, env=os.environ | cache | NO_GPU))
    assert list((tmp_path / "cache").iterdir()) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to become another user")
def test_another_user_reads_a_filled_cache_and_survives_a_read_only_home():
    # Other users cannot enter pytest's folders, and perhaps not the package's.
    with tempfile.TemporaryDirectory() as image:
        os.chmod(image, 0o755)
        for name in ("jit-tune", "libmoejit.so"):
            os.chmod(shutil.copy(PACKAGE / name, image), 0o755)

        def as_nobody(line, **environment):
            command, environment = [f"{image}/jit-tune", *line.split()], environment | NO_GPU | {"HOME": image}
            return subprocess.run(command, capture_output=True, text=True, env=environment, user=NOBODY, cwd=image)

        filled = {"MOEJIT_CACHE_DIR": f"{image}/cache"}
        subprocess.run(["jit-tune", *COMPILE.split()], check=True, env=os.environ | filled, umask=0o022)
        result = as_nobody(f"{COMPILE} --json", **filled)
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)["compiled"] == 0
        assert_ran_from_memory(as_nobody(BENCH))


def test_compiling_needs_no_cuda_toolkit(cache):
    kernels = answer(f"{COMPILE} 512", PATH=str(PACKAGE), CUDA_HOME="", CUDA_PATH="", **cache)["kernels"]
    assert {"sort", "combine"} <= {kernel["name"].split("-")[0] for kernel in kernels if not kernel["cached"]}


def test_another_code_generator_of_the_same_version_misses_the_cache(cache, tmp_path):
    assert answer(COMPILE, **cache)["compiled"] == 2
    shutil.copy(PACKAGE / "jit-tune", tmp_path)
    library = (PACKAGE / "libmoejit.so").read_bytes()
    fingerprint = re.search(rb"LLVM [\d.]+ ([0-9a-f]{64})", library)[1]
    for built, compiled in ((fingerprint, 0), (fingerprint[::-1], 2)):
        (tmp_path / "libmoejit.so").write_bytes(library.replace(fingerprint, built))
        assert answer(COMPILE, PATH=str(tmp_path), **cache)["compiled"] == compiled


def test_compile_says_when_the_cache_is_too_small_for_a_layer(cache):
    # Its kernels take about 1.4 MB; those of most layers fit.
    layer = "--experts 128 --topk 8 --hidden 2880 --intermediate 2880 --dtype mxfp4_w4a16 --bias"
    result = run(f"compile {layer} --arch sm_90a", MOEJIT_CACHE_MIB="1", **cache)
    assert result.returncode == 1
    assert "MOEJIT_CACHE_MIB" in result.stderr


NO_CACHE = dict.fromkeys(["HOME", "MOEJIT_CACHE_DIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"], "")


def test_tuning_needs_no_cache(tmp_path, gpu):
    table = Path(answer(f"tune {SMALL} --tokens 1 --budget 1 --save-dir", tmp_path, **NO_CACHE)["file"])
    assert set(tmp_path.iterdir()) == {table, table.with_suffix(".moejit.json")}


def test_without_a_cache_the_journal_is_beside_the_table(tmp_path):
    # The fake driver's kernels do nothing, so every candidate compiles, runs and is found wrong.
    result = run(f"tune {SMALL} --tokens 1 --budget 1 --save-dir", tmp_path, **NO_CACHE, **fake("90 13000 NVIDIA H200"))
    (journal,) = tmp_path.glob("*.jsonl")
    assert result.returncode == 1 and "wrong result" in journal.read_text()
    assert not list(tmp_path.glob("*.json"))


# Processes, threads and other libraries


def test_import_starts_neither_threads_nor_the_driver_and_a_fork_gives_the_same_bits(python, device):
    lines = python(f"""
        import hashlib, os, pathlib, torch

        def state():
            return len(os.listdir("/proc/self/task")), "libcuda.so" in pathlib.Path("/proc/self/maps").read_text()

        before = state()
        import layers, moejit
        assert state() == before and not torch.cuda.is_initialized()
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        result = moejit.fused_experts(**layers.make_layer("bf16", "{device}", 60, hidden=64, intermediate=64))
        print(hashlib.sha256(result.cpu().view(torch.uint8).numpy()).hexdigest())
    """)
    assert lines == [lines[0]] * 2


def test_import_and_the_check_for_a_gpus_tables_do_not_start_the_driver(python):
    lines = python(
        """
        import ctypes, moejit, moejit._serving

        driver = ctypes.CDLL("libcuda.so.1")
        print(moejit._core.share_tables("NVIDIA H200", "NVIDIA H200 NVL"), driver.fakeStarts())
        driver.cuInit(0)
        print(driver.fakeStarts())
        """,
        **fake("90 13000 NVIDIA H200"),
    )
    assert lines == ["True 0", "1"]


def test_threads_compile_run_and_warn_at_once(python, device):
    lines = python(
        f"""
        import concurrent.futures, logging, sys, threading
        import layers, moejit

        logging.basicConfig(stream=sys.stdout, format="%(name)s: %(message)s")
        cases = [layers.make_layer("bf16", "{device}", 2, hidden=64 + i % 4 * 8, seed=i) for i in range(8)]
        together = threading.Barrier(8)

        def work(layer):
            together.wait()
            return moejit.fused_experts(**layer)

        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            for result, layer in zip(pool.map(work, cases), cases):
                layers.assert_right(result, layer)
        """,
        MOEJIT_CACHE_DIR=f"{os.devnull}/cache",
    )
    assert len(lines) == 1
    assert lines[0].startswith("moejit: kernels are kept in memory only")


@pytest.mark.parametrize("imports", ["triton, moejit", "moejit, triton"])
def test_triton_compiles_in_the_same_process(imports, python, cache, tmp_path):
    pytest.importorskip("triton")
    lines = python(
        f"""
        import {imports}, layers
        import triton.language as tl
        from triton.backends.compiler import GPUTarget

        @triton.jit
        def clear(x):
            tl.store(x + tl.arange(0, 128), 0.0)

        def ours():
            moejit.fused_experts(**layers.make_layer("bf16", "cpu", 1))
            return moejit._core.compile_count() > 0

        def theirs():
            source = triton.compiler.ASTSource(clear, {{"x": "*fp32"}})
            return ".entry clear" in triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]

        for library in ({imports}):
            print(ours() if library is moejit else theirs())
        """,
        TRITON_CACHE_DIR=str(tmp_path / "triton"),
        TRITON_INTERPRET="0",
        **cache,
    )
    assert lines == ["True", "True"]


def test_no_symbol_of_llvm_or_mlir_is_exported():
    def exported(file):
        return subprocess.check_output(
            ["nm", "--dynamic", "--defined-only", "--demangle", file], text=True
        ).splitlines()

    own = exported(PACKAGE / "libmoejit.so")
    assert any("moejit::fusedExperts" in symbol for symbol in own)
    assert [symbol for symbol in own if "moejit::" not in symbol and " A MOEJIT_" not in symbol] == []
    assert [
        symbol for symbol in own + exported(moejit._core.__file__) if "llvm" in symbol.lower() or "mlir" in symbol
    ] == []


def test_calls_in_a_green_context_of_the_fake_driver_stay_there():
    command, environment = ["moejit-tests", "--gtest_filter=GreenContext*"], fake("90 13000 H200\n90 13000 H200")
    assert "[  PASSED  ] 1 test" in subprocess.check_output(command, text=True, env=os.environ | environment)


@pytest.mark.timing
@pytest.mark.parametrize("entry", ["torch.cuda.set_stream(green.Stream())", "green.set_context()"])
def test_calls_in_a_green_context_stay_on_its_sms(entry, python, gpu):
    (line,) = python(f"""
        import layers, moejit, time, torch
        from torch.cuda.green_contexts import GreenContext

        layer = layers.make_layer("bf16", "cuda", 4096, experts=8, hidden=2048, intermediate=1024)

        def timed():
            moejit.fused_experts(**layer)
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(50):
                result = moejit.fused_experts(**layer)
            torch.cuda.synchronize()
            return time.perf_counter() - start, result

        whole, expected = timed()
        green = GreenContext.create(16, 0)
        {entry}
        confined, result = timed()
        assert torch.equal(result, expected)
        print(confined / whole, torch.cuda.get_device_properties(0).multi_processor_count / 16)
    """)
    slowdown, share = map(float, line.split())
    assert slowdown > share / 2.5


# Text from users


@pytest.mark.parametrize("name", ["/../../up", '<script>alert("&amp;")</script>', "{0}%s$&\\'\n"])
def test_device_and_model_names_stay_text(name, tmp_path):
    model, tables, report = tmp_path / name.replace("/", "_"), tmp_path / "tables", tmp_path / "report.html"
    model.mkdir()
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "hidden_size": 256, "moe_intermediate_size": 128}
    (model / "config.json").write_text(json.dumps(sizes | {"model_type": name, "_name_or_path": name}))
    words = "--model", model, "--device-name", name, "--save-dir", tables, "--report", report
    result = answer("tune --estimate --tokens 1", *words)
    assert result["device"] == name
    assert Path(result["file"]).parent == tables
    assert answer("check", tables)["ok"] == 1
    heading = report.read_text().split("<h1>")[1].split("</h1>")[0]
    assert html.unescape(heading).endswith(name)
    assert "<script" not in report.read_text()
