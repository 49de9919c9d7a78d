"""Products whose operands have the summed axis first."""

import pytest
import torch
from tiles import assert_equal, blank, integers
from torch import bfloat16, float8_e4m3fn, float16

SOURCE = """
    M = parameter()
    N = parameter()
    K = parameter()
    T = parameter()

    @kernel(warpgroups={warpgroups})
    def case(first: Tensor[T, {first}], second: Tensor[T, K, N], out: Tensor[f32, M, N]):
        a, b = {read}
        store(out, {product})
"""
FETCH, LOAD = "fetch(ring(1), first, second)", "load(first), load(second)"


@pytest.mark.parametrize("read", [FETCH, LOAD])
@pytest.mark.parametrize("transposes_left", [False, True])
@pytest.mark.parametrize(
    ("m", "n", "k", "warpgroups", "dtype"),
    [
        (64, 128, 64, 1, bfloat16),
        (128, 64, 32, 2, float16),
        (64, 256, 16, 2, bfloat16),  # The warpgroups split the columns.
        (64, 64, 32, 2, bfloat16),  # They would split a slab.
        (128, 96, 48, 1, bfloat16),  # Slabs of 64 bytes.
        (64, 48, 32, 1, float16),  # Slabs of 32 bytes.
        (64, 8, 32, 1, bfloat16),  # No slabs.
        (64, 320, 16, 1, bfloat16),  # Several instructions across.
        (64, 64, 64, 1, float8_e4m3fn),
    ],
)
def test_product_of_transposed_operands(run, read, transposes_left, m, n, k, warpgroups, dtype):
    a, b = integers(m, k, dtype=dtype), integers(k, n, dtype=dtype)
    source = SOURCE.format(
        warpgroups=warpgroups,
        first="K, M" if transposes_left else "M, K",
        read=read,
        product="a.T @ b" if transposes_left else "dot(a, transpose(b))",
    )
    first = a.T.contiguous() if transposes_left else a
    assert_equal(run(source, first, b, blank(m, n), M=m, N=n, K=k, T=dtype), a.float() @ b.float())


@pytest.mark.parametrize(("rows", "columns"), [(16, 64), (24, 0), (0, 32), (4, 0)])
def test_product_of_a_transposed_slice(run, rows, columns):
    source = f"""
        @kernel
        def case(first: Tensor[bf16, 64, 32], second: Tensor[bf16, 64, 128], out: Tensor[f32, 64, 64]):
            b = fetch(ring(1), second)
            store(out, load(first) @ b[{rows}:{rows + 32}, {columns}:{columns + 64}])
    """
    a, b = integers(64, 32, dtype=bfloat16), integers(64, 128, dtype=bfloat16)
    assert_equal(run(source, a, b, blank(64, 64)), a.float() @ b[rows : rows + 32, columns : columns + 64].float())


def test_a_transposed_operand_may_outlive_its_slot(run):
    source = """
        @kernel
        def case(first: Tensor[bf16, 128, 64], second: Tensor[bf16, 64, 64], out: Tensor[f32, 64, 64]):
            operands = ring(1)
            b = transpose(fetch(operands, second))
            total = zeros(f32, 64, 64)
            for i in range(2):
                total = dot(fetch(operands, first[i * 64 : i * 64 + 64]), b, total)
            store(out, total)
    """
    a, b = integers(128, 64, dtype=bfloat16), integers(64, 64, dtype=bfloat16)
    assert_equal(run(source, a, b, blank(64, 64)), (a[:64] + a[64:]).float() @ b.float())


@pytest.mark.parametrize(
    ("arch", "instruction"), [("sm_90a", ", 1, 1, 1, 1;"), ("sm_80", ".trans"), ("sm_100a", ".trans")]
)
def test_the_tensor_cores_transpose_an_operand_themselves(build, arch, instruction):
    source = SOURCE.format(warpgroups=1, first="K, M", read=FETCH, product="a.T @ b")
    ptx = build(source, M=64, N=128, K=64, T=torch.bfloat16).compile(arch).ptx
    assert instruction in ptx
    assert "ld.shared" not in ptx
