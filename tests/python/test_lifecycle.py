"""A process that exits, forks or is interrupted in the middle of a long call."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from cli import fake

PRELUDE = """
import os, signal, sys, threading, time, torch, moejit

def layer(tokens=1, hidden=64):
    x, w1, w2 = (torch.ones(shape).bfloat16() for shape in [(tokens, hidden), (4, 64, hidden), (4, hidden, 32)])
    return x, w1, w2, torch.ones(tokens, 2), torch.zeros(tokens, 2, dtype=torch.int32)

def in_background(work):
    threading.Thread(target=work, daemon=True).start()

def interrupted(call):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        call()
    except KeyboardInterrupt:
        return True
"""

ENDLESS = """
@kernel
def endless(x: Tensor[i32, 1], count: i32):
    for _ in range(0, count):
        store(x[0], load(x[0]) + 1)
"""


@pytest.fixture
def succeeds(tmp_path):
    """Runs a command with an empty kernel cache."""

    def succeeds(*command, **environment):
        environment = os.environ | {"MOEJIT_CACHE_DIR": str(tmp_path / "cache")} | environment
        result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
        assert result.returncode == 0, result.stderr
        return result.stderr

    return succeeds


def python(program):
    return sys.executable, "-c", PRELUDE + textwrap.dedent(program)


@pytest.mark.parametrize("scene", ["return", "exit", "join", "fork", "interrupt"])
def test_a_cpp_host(scene, succeeds):
    environment = fake("90 13000 NVIDIA H200")
    succeeds(Path(environment["LD_LIBRARY_PATH"], "lifecycle-host"), scene, **environment)


def test_python_exits_while_daemon_threads_compile_and_run(succeeds):
    """The threads allocate and free no tensor: torch itself aborts if Python shuts down in the middle of that."""
    program = """
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.5)  # Calls return while Python shuts down.

        def call_forever(function, tensors, **options):
            options |= {"out": torch.empty_like(tensors[0]), "workspace": torch.empty(2**22, dtype=torch.uint8)}

            def work():
                while True:
                    function(*tensors, **options)

            in_background(work)

        sys.modules["slow"] = Slow()
        moejit.fused_experts(*layer())
        call_forever(moejit.warmup, layer(hidden=72), max_tokens=8192)
        call_forever(moejit.fused_experts, layer(100))
        time.sleep(0.3)
    """
    assert succeeds(*python(program)) == ""


def test_a_child_that_is_forked_during_a_warm_up_runs_the_layer(succeeds):
    """No cache can be written, so the compiling threads also warn while the forking thread has the GIL."""
    program = """
        tensors = layer()
        in_background(lambda: moejit.warmup(*tensors, max_tokens=8192))
        time.sleep(0.1)
        if (child := os.fork()) == 0:
            signal.alarm(100)
            os._exit(0 if (moejit.fused_experts(*tensors) == 2 * 32 * 64 * 64).all() else 1)
        assert os.waitpid(child, 0)[1] == 0
    """
    succeeds(*python(program), MOEJIT_CACHE_DIR=f"{os.devnull}/cache", OMP_NUM_THREADS="1")


def test_ctrl_c_ends_a_warm_up_and_the_interpreter_and_leaves_both_usable(succeeds, tmp_path):
    (tmp_path / "endless.tile").write_text(ENDLESS)
    program = f"""
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        tensors = layer()
        assert interrupted(lambda: moejit.warmup(*tensors, max_tokens=8192))
        started = moejit._core.compile_count()
        assert moejit.warmup(*tensors, max_tokens=256) == ["the cost model"]
        assert moejit._core.compile_count() > started

        kernel, x = moejit.Kernel("{tmp_path}/endless.tile"), torch.zeros(1, dtype=torch.int32)
        assert interrupted(lambda: kernel(x, 2**31 - 1, programs=1))
        kernel(x.zero_(), 5, programs=1)
        assert x.item() == 5
    """
    succeeds(*python(program))


def test_a_signal_handler_may_call_a_layer_that_it_interrupted(succeeds):
    program = """
        small, large, inner = layer(), layer(1000), []
        expected = moejit.fused_experts(*small)
        moejit.fused_experts(*large)
        signal.signal(signal.SIGALRM, lambda *_: inner.append(moejit.fused_experts(*small)))
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        assert (moejit.fused_experts(*large) == expected).all() and torch.equal(inner[0], expected)
    """
    succeeds(*python(program))
