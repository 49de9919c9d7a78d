"""Runs gemm.tile and softmax.tile, on the GPU if there is one, and checks them against PyTorch."""

import argparse
from pathlib import Path

import torch

import moejit

TEMPLATES = Path(__file__).parent


def check_gemm(device: str) -> None:
    n, k = 200, 328
    gemm = moejit.Kernel(TEMPLATES / "gemm.tile", N=n, K=k)
    w = (torch.randn(n, k, device=device) / k**0.5).bfloat16()
    bias = torch.randn(n, device=device)
    for m in (1, 300):  # One compiled kernel serves both.
        x = torch.randn(m, k, device=device).bfloat16()
        out = torch.full((m, n), torch.nan, dtype=torch.bfloat16, device=device)
        gemm(x, w, bias, out)
        expected = torch.nn.functional.silu(x.double() @ w.double().T + bias)
        torch.testing.assert_close(out, expected.bfloat16())


def check_softmax(device: str) -> None:
    softmax = moejit.Kernel(TEMPLATES / "softmax.tile")
    for width in (7, 2501):
        x = torch.randn(37, width, device=device)
        out = torch.full_like(x, torch.nan)
        softmax(x, out)
        torch.testing.assert_close(out, x.double().softmax(1).float(), rtol=1e-5, atol=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    torch.manual_seed(0)
    for name, check in (("gemm", check_gemm), ("softmax", check_softmax)):
        check(device)
        print(f"{name} matches on {device}")


if __name__ == "__main__":
    main()
