"""Kernels that are Python functions."""

import inspect
import linecache
import math
import types

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import moejit
import moejit.language as ml
from moejit.language import Tensor, f32, store
from moejit.language import load as read

ROWS = ml.extent()
WIDTH = ml.parameter()
DTYPE = ml.parameter()
BLOCK = ml.tunable(4, 8)
OFFSET = ml.parameter(0.0)
HALF = WIDTH // 2


@moejit.jit(warpgroups=ml.cdiv(BLOCK, 4))
def scale(x: Tensor[DTYPE, ROWS, WIDTH], factor: f32, shift: ml.i32, out: Tensor[f32, ROWS, WIDTH]):
    """A docstring may hold anything: "é", \n and {}."""
    for item in ml.persistent(ml.cdiv(x.shape[0], BLOCK)):
        rows = ml.span(item * BLOCK, BLOCK)
        store(out[rows], defined_later(f32(read(x[rows])), factor) + f32(shift) + OFFSET)


def defined_later(x, factor, power=1):
    return x * factor if power == 1 else defined_later(x * factor, factor, power - 1)


def arguments_of(device, rows=10, width=32):
    return torch.randint(-9, 9, (rows, width), device=device).float(), 2.0, 1, torch.zeros(rows, width, device=device)


def test_parameters_come_from_the_tensors_or_by_keyword(device):
    for dtype, width in [(torch.float32, 32), (torch.bfloat16, 32), (torch.float32, 48)]:
        x, factor, shift, out = arguments_of(device, width=width)
        scale(x.to(dtype), factor, shift, out)
        assert torch.equal(out, 2 * x + 1)
    scale(x, out=out, shift=3, factor=0.5, BLOCK=8, OFFSET=0.25, DTYPE=ml.f32)
    assert torch.equal(out, x / 2 + 3.25)
    scale.specialize(WIDTH=48, DTYPE=torch.float32)(x, 1.0, out=out, shift=0)
    assert torch.equal(out, x)
    assert scale.tunables == {"BLOCK": (4, 8)}
    assert scale.__name__ == "scale"


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda x, out: scale(x, 2.0, out=out), "needs its argument shift"),
        (lambda x, out: scale(x, 2.0, 1, out, x=x), "got x twice"),
        (lambda x, out: scale(x, 2.0, 1, out, out), "takes 4 arguments, but got 5"),
        (
            lambda x, out: scale(x, 2.0, 1, out, BLOCKS=4),
            "has no parameter BLOCKS; it has: BLOCK, DTYPE, OFFSET, WIDTH",
        ),
        (lambda x, out: scale(x[0], 2.0, 1, out), "x must be a tensor with an axis 1, which gives WIDTH"),
        (lambda x, out: scale(x, 2.0, 1, out, WIDTH=16), r"x must be f32\[ROWS, 16\]"),
        (lambda x, out: scale(x, 2.0, 1, out[:3]), '"ROWS" is 10 in x, but 3 in out'),
        (lambda x, out: scale(x, 2.0, 1, out, OFFSET=[1]), "OFFSET must be a bool, a number"),
        (lambda x, out: scale[(4,)](x, 2.0, 1, out), "programs=8"),
        (
            lambda x, out: scale.specialize(WIDTH=32, DTYPE=torch.float32)(x, 2.0, 1, result=out),
            "has no argument result",
        ),
    ],
)
def test_a_wrong_call_is_explained(call, complaint):
    x, _, _, out = arguments_of("cpu")
    with pytest.raises(moejit.ArgumentError, match=complaint):
        call(x, out)


def test_a_kernel_sees_closures_modules_records_and_other_kernels(device):
    @ml.record
    class Pair:
        left: Tensor[f32, WIDTH]
        right: Tensor[f32, HALF]

        @property
        def total(self):
            return ml.sum(read(self.left)) + sum(read(self.right))

    @moejit.jit
    def negate(x):
        return -x

    settings = types.SimpleNamespace(inner=types.SimpleNamespace(signs=(1, -2)), name="it's")
    size = 2

    @moejit.jit
    def case(pair: Pair, out: Tensor[f32, size]):
        assert settings.name == "it's" and torch.float32 == f32
        values = [negate(pair.total) * sign for sign in settings.inner.signs]
        store(out[0], values[0] * math.pi)
        store(out[1], ml.maximum(values[1], -math.inf))

    out = torch.zeros(2, device=device)
    case(Pair(torch.ones(8, device=device), torch.ones(4, device=device)), out)
    torch.testing.assert_close(out.cpu(), torch.tensor([-12 * math.pi, 24.0]))


def line_of(text):
    lines = linecache.getlines(__file__)
    return next(number for number, line in enumerate(lines, 1) if line.strip() == text)


def test_errors_point_at_the_python_file():
    def relu(v):
        return max(v, 0.0)

    @moejit.jit
    def case(x: Tensor[f32, 8]):
        store(x, relu(read(x)))

    with pytest.raises(moejit.TemplateError) as raised:
        case(torch.zeros(8))
    assert str(raised.value) == (
        f"{__file__}:{line_of('return max(v, 0.0)')}:16: "
        "max reduces one tile along an axis; to compare two values, write maximum(a, b)\n"
        "    return max(v, 0.0)\n"
        "           ^\n"
        f"  called from {__file__}:{line_of('store(x, relu(read(x)))')}:18"
    )


def test_the_interpreter_and_the_ptx_name_the_python_file():
    @moejit.jit
    def case(x: Tensor[f32, 8], i: ml.i32):
        store(x[i], 1.0)

    line = line_of("store(x[i], 1.0)")
    with pytest.raises(moejit.TemplateError, match=f"test_jit.py:{line}:9: index 8 is outside"):
        case(torch.zeros(8), 8)
    ptx = case.compile(torch.empty(8, device="meta"), 0, arch="sm_90a").ptx
    assert f".loc\t1 {line} 9" in ptx
    assert f'"{__file__}"' in ptx


@pytest.mark.parametrize(
    ("value", "cure"),
    [
        (math.sqrt, "use moejit.language.sqrt"),
        ([1], "make it a tuple"),
        (torch.ones(1), "pass it as an argument"),
        (dict, "record"),
    ],
)
def test_an_object_that_a_kernel_cannot_use_is_named(value, cure):
    @moejit.jit
    def case(x: Tensor[f32, 8]):
        store(x, value)

    with pytest.raises(
        moejit.TemplateError, match=f"test_jit.py:{line_of('store(x, value)')}:18: a kernel cannot use value.*{cure}"
    ):
        case(torch.zeros(8))


def run_cell(names, text):
    """As IPython does."""
    file = f"<cell {hash(text)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec"), names)


def test_a_notebooks_kernel_follows_the_cells_that_are_run_again():
    names, out = {"__name__": "notebook"}, torch.zeros(4)
    run_cell(names, "import moejit\nfrom moejit.language import *\nN = parameter()\nVALUE = 1.0\nlargest = max(1, 2)")
    run_cell(names, "def helper():\n    return VALUE")
    run_cell(
        names,
        "from __future__ import annotations\n@moejit.jit\ndef fill(out: Tensor[f32, N]):\n    store(out, helper())",
    )
    for cell, expected in [("", 1), ("VALUE = 2.0", 2), ("def helper():\n    return -VALUE", -2)]:
        run_cell(names, cell)
        names["fill"](out)
        assert out.tolist() == [expected] * 4


def test_a_function_without_source_is_explained():
    with pytest.raises(moejit.TemplateError, match="Python has kept none of <string>"):
        exec("@moejit.jit\ndef case():\n    pass", {"moejit": moejit})


def test_the_language_outside_a_kernel():
    assert (ml.cdiv(5, 2), ml.gcd(6, 4), ml.sizeof(ml.bf16)) == (3, 2, 2)
    for misuse in (lambda: ml.load(None), lambda: ml.f32(1), lambda: ml.target.tma):
        with pytest.raises(moejit.Error, match="works only in a kernel"):
            misuse()
    with pytest.raises(moejit.Error, match=r"\(WIDTH > 4\) has no value until a kernel is compiled"):
        bool(WIDTH > 4)
    with pytest.raises(moejit.TemplateError, match="tunable must be assigned to one name"):
        print(ml.tunable(1, 2))


@pytest.mark.parametrize(("name", "parameters"), moejit._core.language_names().items())
def test_the_language_module_describes_every_builtin(name, parameters):
    described = getattr(ml, name)
    assert (name in ml.__all__) != hasattr(__import__("builtins"), name)
    if inspect.isfunction(described):
        own = inspect.signature(described).parameters.values()
        assert ["*" * (p.kind == p.VAR_POSITIONAL) + p.name for p in own if p.kind != p.VAR_KEYWORD] == parameters
        assert all(p.annotation is not p.empty for p in own)
        assert described.__doc__


def test_the_language_module_describes_every_flag_of_the_target(build):
    names = ", ".join(f"target.{name}" for name in type(ml.target).__annotations__)
    assert build(f"FLAGS = {names}\n@kernel\ndef case():\n    pass").tunables == {}


def layer(kernel):
    def run(x, shift):
        out = torch.empty_like(x)
        kernel(x + 1, 2.0, shift=shift, out=out)
        return out * 3

    return run


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_torch_compile_takes_a_kernel_in_one_graph(device, backend, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(layer(scale), fullgraph=True, backend=backend, dynamic=dynamic)
    for rows, width, shift in [(10, 32, 1), (7, 32, 5), (7, 16, 5)]:
        x = arguments_of(device, rows, width)[0]
        assert torch.equal(compiled(x, shift), (2 * (x + 1) + shift) * 3)


def test_torch_compile_tells_kernels_apart(device):
    @moejit.jit
    def other(x: Tensor[f32, ROWS, WIDTH], factor: f32, shift: ml.i32, out: Tensor[f32, ROWS, WIDTH]):
        store(out[:16], read(x[:16]) * -factor)

    torch.compiler.reset()
    x = arguments_of(device)[0]
    fixed = [kernel.specialize(WIDTH=32, **more) for kernel, more in [(scale, {"DTYPE": ml.f32}), (other, {})]]
    for kernel, factor in [(scale, 6), (other, -6), (fixed[0], 6), (fixed[1], -6)]:
        assert torch.equal(torch.compile(layer(kernel), fullgraph=True, backend="aot_eager")(x, 0), (x + 1) * factor)


def test_a_traced_graph_launches_the_kernel(device):
    x = arguments_of(device)[0]
    graph = make_fx(lambda x: layer(scale)(x, 1), tracing_mode="fake")(x)
    assert torch.equal(graph(x * 2), (2 * (2 * x + 1) + 1) * 3)


def test_a_cuda_graph_captures_even_the_first_call(gpu):
    x, factor, shift, out = arguments_of(gpu, width=80)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scale(x, factor, shift, out)
    x.mul_(3)
    graph.replay()
    assert torch.equal(out, 2 * x + 1)
    compiled = torch.compile(layer(scale), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        assert torch.equal(compiled(x.add_(1), 1), (2 * (x + 1) + 1) * 3)
