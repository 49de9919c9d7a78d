"""What shows a kernel's inside: errors, `print`, `assert` and `compile`."""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import moejit

GEMM = Path(__file__).parents[2] / "examples/gemm.tile"


def kernel_with(body):
    head = '@kernel\ndef case(x: Tensor[bf16, 64, 32], n: i32, out: Tensor[f32, "rows", 64]):'
    return f"{head}\n    v = load(x)\n    {body}\n"


def test_an_error_shows_its_line_its_column_and_the_calls(build):
    source = "def twice(v):\n    return v + f32(v)  # é\n\n" + kernel_with("w = 1 + twice(v)")
    with pytest.raises(moejit.TemplateError) as raised:
        build(source)
    assert str(raised.value) == (
        "case.tile:2:14: + needs operands of one dtype, but got a tile bf16[64, 32] and a tile f32[64, 32]; "
        "convert one, as in f32(x)\n"
        "    return v + f32(v)  # é\n"
        "             ^\n"
        "  called from case.tile:7:13"
    )


@pytest.mark.parametrize(
    ("body", "cure", "marked"),
    [
        ("max(v, 0.0)", "write maximum(a, b)", "max"),
        ("min(n, 4)", "write minimum(a, b)", "min"),
        ("sum(v)", "convert first, as in f32(x)", "sum"),
        ("dot(v, v.T)", "got bf16[64, 32] and bf16[32, 64]; dot(a, b) is a @ b.T, so write a @ b", "dot"),
        ("v.to(f32)", "call a dtype to convert", "to"),
        ("v.sum()", "write sum(x, ...)", "sum"),
        ("y = arange(0, 8)", "write span(start, length)", "arange"),
        ("y = maximun(v, v)", "did you mean maximum?", "maximun"),
        ("y = n / 2", "use //", "/"),
        ("store(out[:64, :32], v)", "as in f32(x)", "store"),
        ("print(f'{n}')", "no f-strings", "f'"),
        ("break", "the condition of a 'while'", "break"),
        ("s = v @ v.T; s", "unexpected byte", ";"),
        (
            "store(out[:64], v @ v.T + (v @ v.T).T)",
            "tile f32[64, 64] between threads; pass that tile through shared()",
            "+",
        ),
    ],
)
def test_an_error_suggests_the_cure(build, body, cure, marked):
    with pytest.raises(moejit.TemplateError) as raised:
        build(kernel_with(body))
    message, line, mark, *_ = str(raised.value).split("\n")
    assert cure in message
    assert line == f"    {body}"
    assert line[mark.index("^") :].startswith(marked)
    assert not re.search(r"tensor<|[!#]tile\.|arith\.", str(raised.value))


def test_an_error_on_a_line_that_is_not_utf8_is_still_text(tmp_path):
    (tmp_path / "case.tile").write_bytes(kernel_with("y = nothing  # caf\xe9").replace("\n", "\r\n").encode("latin-1"))
    with pytest.raises(
        moejit.TemplateError, match=r"nothing is not defined\n    y = nothing  # caf\ufffd\n        \^$"
    ):
        moejit.Kernel(tmp_path / "case.tile")


def test_a_grid_of_several_axes_is_explained(build):
    with pytest.raises(moejit.ArgumentError, match=r"is \(2, 2\); a grid has one axis, so give the product"):
        build(kernel_with("pass"))(torch.zeros(64, 32, dtype=torch.bfloat16), 1, torch.zeros(1, 64), programs=(2, 2))


def test_constants_print_once_while_compiling_even_before_an_error(build, capsys):
    source = 'N = parameter()\nprint("N is", N)\n' + kernel_with("print(v.shape, v.dtype, x, (1.5,), None); ")
    kernel = build(source.replace("; ", ""), N=3)
    kernel(torch.zeros(64, 32, dtype=torch.bfloat16), 1, torch.zeros(1, 64))
    kernel.compile("sm_80")
    lines = "N is 3\n(64, 32) bf16 a tensor of bf16 (1.5,) None\n"
    assert capsys.readouterr().out == lines
    with pytest.raises(moejit.TemplateError):
        build(source.replace("; ", "\n    v + x"), N=3)
    assert capsys.readouterr().out == lines


PRINTS = """
    @kernel(warpgroups=2)
    def case(x: Tensor[bf16, "rows"], count: Tensor[i64, 1]):
        for row in persistent(x.shape[0]):
            print("row", row, "is 100% {of}", load(x[row]), (row > 0, load(count[0])))
"""
PRINTED = "row 0 is 100% {of} 1.5 (0, 1099511627776)\nrow 1 is 100% {of} -inf (1, 1099511627776)\n"


def run_in_process(tmp_path, source, arguments, device):
    """A GPU prints past Python, and a failed assertion ends its context."""
    (tmp_path / "case.tile").write_text(textwrap.dedent(source))
    script = f"""
        import moejit, torch
        arguments = [x.to("{device}") for x in ({arguments})]
        moejit.Kernel("case.tile")(*arguments, programs=1)
        arguments[0].cpu()
    """
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )


def test_scalars_print_at_run_time(tmp_path, device):
    result = run_in_process(
        tmp_path, PRINTS, "torch.tensor([1.5, -torch.inf]).bfloat16(), torch.tensor([2**40])", device
    )
    assert (result.returncode, result.stdout) == (0, PRINTED), result.stderr


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_120a"])
def test_prints_and_assertions_assemble(build, arch):
    ptx = build(PRINTS + "            assert row < 2\n").compile(arch).ptx
    assert "vprintf" in ptx
    assert "__assertfail" in ptx


def test_only_the_interpreter_prints_tiles(build, capsys):
    kernel = build("""
        @kernel
        def case(x: Tensor[f32, 2, 3]):
            print("x =", load(x), span(4, 2))
    """)
    kernel(torch.arange(6.0).view(2, 3) / 2, programs=1)
    assert capsys.readouterr().out == "x = [[0 0.5 1]\n [1.5 2 2.5]] [4 5]\n"
    with pytest.raises(moejit.TemplateError, match=r"case\.tile:3:5: a GPU prints only scalars"):
        kernel.compile("sm_90a")


def test_a_constant_assertion_fails_while_compiling(build):
    with pytest.raises(moejit.TemplateError, match=r"case\.tile:2:1: N must be even \(N = 3\)"):
        build('N = parameter()\nassert N % 2 == 0, "N must be even"\n' + kernel_with("pass"), N=3)


@pytest.mark.parametrize("value", [1, -1])
def test_an_assertion_checks_every_element_at_run_time(tmp_path, device, value):
    source = """
        @kernel
        def case(x: Tensor[f32, 2048]):
            assert load(x) > 0.0, "x must be positive"
    """
    result = run_in_process(tmp_path, source, f"torch.ones(2048).index_fill(0, torch.tensor(1999), {value}),", device)
    assert (result.returncode == 0) == (value > 0), result.stderr
    assert bool(re.search(r"case\.tile:4.*x must be positive", result.stdout + result.stderr)) == (value < 0)


def test_the_interpreter_refuses_what_code_generation_would(build, device):
    shallow = build("""
        @kernel
        def case(x: Tensor[bf16, 64, 8], out: Tensor[f32, 64, 64]):
            store(out, dot(load(x), load(x)))
    """)
    with pytest.raises(moejit.TemplateError, match="needs a depth that is a multiple of 32 bytes"):
        shallow(torch.zeros(64, 8, dtype=torch.bfloat16, device=device), torch.zeros(64, 64, device=device))
    copy = build("""
        @kernel
        def case(x: Tensor[f32, 512], out: Tensor[f32, 512]):
            store(out, load(x))
    """)
    with pytest.raises(moejit.ArgumentError, match=r"x .* 16 bytes"):
        copy(torch.zeros(513, device=device)[1:], torch.zeros(512, device=device))


def test_compile_gives_every_stage_without_a_gpu():
    kernel = moejit.Kernel(GEMM, N=256, K=512)
    compiled = kernel.compile(arch="sm_90a")
    assert "tile.role" in compiled.mlir
    assert "tile.role" not in compiled.stages["0-source.mlir"]
    assert "wgmma.mma_async" in compiled.ptx
    assert compiled.cubin.startswith(b"\x7fELF")
    assert f"Used {compiled.registers} registers" in compiled.stages["log"]
    assert f"shared_bytes = {compiled.shared_bytes}" in compiled.mlir
    assert compiled.spilled_bytes == 0
    assert "mma.sync" in kernel.compile("sm_80").ptx
    assert kernel.compile("sm_90a", BLOCK_N=256, TEAMS=2).spilled_bytes > 0


def test_ptx_names_the_templates_lines():
    compiled = moejit.Kernel(GEMM, N=256, K=512).compile("sm_90a")
    lines = GEMM.read_text().split("\n")
    assert re.search(r'\.file\s+1 "gemm.tile"', compiled.ptx)
    for instruction, call in [
        ("wgmma.mma_async", "dot("),
        ("cp.async.bulk.tensor", "store("),
        ("ex2.approx", "sigmoid("),
    ]:
        line = re.findall(r"\.loc\s+1 (\d+)", compiled.ptx[: compiled.ptx.index(instruction)])[-1]
        assert call in lines[int(line) - 1]
    assert b".debug_line" in compiled.cubin


def test_the_command_line_compiles_a_template(tmp_path):
    command = ["jit-tune", "compile", GEMM, "-D", "N=256", "-DK=512", "--arch", "sm_89", "--dump", tmp_path, "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    compiled = moejit.Kernel(GEMM, N=256, K=512).compile("sm_89")
    assert result == {
        "architecture": "sm_89",
        "registers": compiled.registers,
        "spilled_bytes": compiled.spilled_bytes,
        "shared_bytes": compiled.shared_bytes,
    }
    assert (tmp_path / "gemm.ptx").read_text() == compiled.ptx
    assert (tmp_path / "gemm.cubin").read_bytes() == compiled.cubin
    assert (tmp_path / "gemm.0-source.mlir").exists()
