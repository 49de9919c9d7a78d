"""The grouped GEMM of an MoE layer: out[token] = sum of weight * (x[token] @ w[expert].T) over its routes.

A route is one of a token's choices of an expert. With the routes sorted by expert, each expert's are cut into tiles,
and a tile gathers its rows of x by a vector of indices. `moejit.fused_experts` is a whole layer that is built this way.
"""

import torch

import moejit
import moejit.language as ml

TOKENS = ml.extent()
ROUTES = ml.extent()
EXPERTS = ml.parameter()
N = ml.parameter()
K = ml.parameter()
TOPK = ml.parameter()

BLOCK_M, BLOCK_K = 64, 64
BLOCK_N = ml.tunable(128, 64, 256)


@moejit.jit
def grouped_gemm(
    x: ml.Tensor[ml.bf16, TOKENS, K],
    w: ml.Tensor[ml.bf16, EXPERTS, N, K],
    route_weights: ml.Tensor[ml.f32, ROUTES],
    sorted_routes: ml.Tensor[ml.i32, ROUTES],
    route_counts: ml.Tensor[ml.i32, EXPERTS],
    out: ml.Tensor[ml.f32, TOKENS, N],
) -> None:
    operands = ml.ring(overlap=True)
    counts = ml.load(route_counts)
    tile_counts = ml.cdiv(counts, BLOCK_M)
    tile_ends, across = ml.cumsum(tile_counts), ml.cdiv(N, BLOCK_N)
    for item in ml.persistent(ml.sum(tile_counts) * across):
        tile, columns = item // across, ml.span(item % across * BLOCK_N, BLOCK_N)
        is_earlier = tile_ends <= tile  # For each expert, whether all of its tiles come before this one.
        expert = ml.sum(ml.i32(is_earlier))
        ranks = ml.span((tile - ml.sum(ml.where(is_earlier, tile_counts, 0))) * BLOCK_M, BLOCK_M)
        # An index of -1 reads zeros and stores nothing, which pads an expert's last tile. So does -1 // TOPK.
        is_route = ranks < ml.load(route_counts[expert])
        routes = ml.load(sorted_routes[ml.sum(ml.where(is_earlier, counts, 0)) + ranks], mask=is_route, other=-1)
        tokens = routes // TOPK

        total = ml.zeros(ml.f32, BLOCK_M, BLOCK_N)
        for k in range(0, K, BLOCK_K):
            a, b = ml.fetch(operands, x[tokens, k : k + BLOCK_K], w[expert, columns, k : k + BLOCK_K])
            total = ml.dot(a, b, total)
        # A token's routes are in different blocks. Their sum is in no fixed order, so its last bits may vary.
        ml.atomic_add(out[tokens, columns], total * ml.load(route_weights[routes])[:, None])


def main(device: str) -> None:
    tokens, experts, topk, n, k = (2048, 64, 4, 1024, 2048) if device == "cuda" else (150, 4, 2, 128, 128)
    x = torch.randn(tokens, k, dtype=torch.bfloat16, device=device)
    w = torch.randn(experts, n, k, dtype=torch.bfloat16, device=device) / k**0.5
    weights, ids = torch.randn(tokens, experts, device=device).softmax(1).topk(topk)
    counts = ids.flatten().bincount(minlength=experts).int()
    out = torch.zeros(tokens, n, device=device)
    arguments = x, w, weights.flatten(), ids.flatten().argsort().int(), counts, out

    print(grouped_gemm.tune(*arguments, TOPK=topk))  # It runs the kernel many times, but leaves `out` as it was.
    grouped_gemm(*arguments, TOPK=topk)
    shares = torch.zeros(tokens, experts, device=device).scatter(1, ids, weights)
    expected = torch.einsum("te,tk,enk->tn", shares, x.float(), w.float())
    torch.testing.assert_close(out, expected, rtol=1e-3, atol=1e-3)
    print(f"{tokens} tokens on {device} match PyTorch's.")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
