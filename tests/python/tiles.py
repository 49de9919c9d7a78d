"""Inputs and checks for the language's cases."""

import torch
from torch import float8_e4m3fn, float32

UNTOUCHED = -99


def integers(*shape, dtype=float32, limit=3):
    return torch.randint(-limit, limit + 1, shape).to(dtype)


def blank(*shape, dtype=float32):
    return torch.full(shape, UNTOUCHED).to(dtype)


def product(a, b):
    return a.float() @ b.float().T


def assert_equal(actual, expected):
    if expected.dtype == float8_e4m3fn:
        actual, expected = actual.float(), expected.float()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
