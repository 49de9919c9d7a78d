import ctypes
import os
import textwrap
from pathlib import Path

import pytest
import torch
from tiles import assert_equal, blank

import moejit

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is first imported.


def pytest_addoption(parser):
    parser.addoption("--simulate", action="store_true", help="run CPU tensors in the PTX simulator")


def pytest_configure(config):
    config.addinivalue_line("markers", "interpreter: needs the interpreter, so --simulate skips it")
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line("markers", "timing: needs a GPU that nothing else uses")
    if config.getoption("--simulate"):
        library = ctypes.CDLL(str(Path(moejit.__file__).with_name("libmoejit_simulator.so")))
        library.moejit_simulate(ctypes.c_bool(True))


def pytest_itemcollected(item):
    # Parameters count as fixtures too, and one of this name only describes a card.
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if "gpu" in item.fixturenames and "gpu" not in parameters:
        item.add_marker("gpu")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.config.getoption("--simulate") and item.get_closest_marker("interpreter"):
        pytest.skip("needs the interpreter")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def gpu():
    return "cuda"


@pytest.fixture
def build(tmp_path):
    def build(source, **parameters):
        file = tmp_path / "case.tile"
        file.write_text(textwrap.dedent(source).lstrip())
        return moejit.Kernel(file, **parameters)

    torch.manual_seed(0)
    return build


@pytest.fixture
def run(build, device):
    """Runs a template on copies of the arguments, and gives back the last one."""

    def run(source, *arguments, programs=1, **parameters):
        copies = [value.to(device, copy=True) if torch.is_tensor(value) else value for value in arguments]
        kernel = build(source, **parameters)
        kernel(*copies, programs=programs)
        return copies[-1].cpu()

    return run


@pytest.fixture
def evaluate(run):
    """Gives the value of an expression in the tiles a and b, shaped and typed like `like`."""

    def evaluate(expression, a, b=None, *, like, warpgroups=1):
        b = a if b is None else b
        first, second, result = (", ".join(map(str, tensor.shape)) for tensor in (a, b, like))
        source = f"""
            A = parameter()
            B = parameter()
            OUT = parameter()

            @kernel(warpgroups={warpgroups})
            def case(first: Tensor[A, {first}], second: Tensor[B, {second}], out: Tensor[OUT, {result}]):
                a, b = load(first), load(second)
                store(out, {expression})
        """
        return run(source, a, b, blank(*like.shape, dtype=like.dtype), A=a.dtype, B=b.dtype, OUT=like.dtype)

    return evaluate


@pytest.fixture
def check(evaluate):
    def check(expression, *operands, expected, warpgroups=1):
        assert_equal(evaluate(expression, *operands, like=expected, warpgroups=warpgroups), expected)

    return check


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Keeps the user's kernels and tables out of the tests, and the other way round."""
    home = tmp_path_factory.mktemp("home")
    os.environ.update(MOEJIT_CACHE_DIR=str(home / "cache"), XDG_CONFIG_HOME=str(home / "config"))
    os.environ.pop("MOEJIT_CONFIG_DIR", None)
