"""Causal flash attention.

A `dot` runs in the background until its result is first used. So each step starts two products, the scores of its own
keys and the previous step's weights times their values, and works out its softmax while the second still runs.
"""

import math

import torch

import moejit
import moejit.language as ml

HEADS = ml.extent()
TOKENS = ml.extent()
D = ml.parameter()

BLOCK = ml.tunable(128, 64)
QUERY_SLOTS = ml.tunable(1, 2)
BULK = ml.tunable(False, True)

SCALE = math.log2(math.e) / D**0.5  # The GPU's own instruction is exp2.


@ml.record
class Softmax:
    """Of the keys so far, for each query: the largest scaled score, and the sum of the weights relative to that."""

    peak: ml.Value
    total: ml.Value

    def add(self, scores: ml.Value) -> "tuple[Softmax, ml.Value, ml.Value]":
        """Also gives the weights of these scores, and the factor by which the earlier weights shrink."""
        peak = ml.maximum(self.peak, ml.max(scores, axis=1) * SCALE)
        weights, decay = ml.exp2(scores * SCALE - peak[:, None]), ml.exp2(self.peak - peak)
        return Softmax(peak, self.total * decay + ml.sum(weights, axis=1)), weights, decay


@moejit.jit(warpgroups=BLOCK // 64, blocks_per_sm=128 // BLOCK)
def attention(
    q: ml.Tensor[ml.bf16, HEADS, TOKENS, D],
    k: ml.Tensor[ml.bf16, HEADS, TOKENS, D],
    v: ml.Tensor[ml.bf16, HEADS, TOKENS, D],
    out: ml.Tensor[ml.bf16, HEADS, TOKENS, D],
) -> None:
    query_ring, key_ring, value_ring = ml.ring(QUERY_SLOTS), ml.ring(), ml.ring()
    tiles = ml.cdiv(q.shape[1], BLOCK)
    pairs = ml.cdiv(tiles, 2)
    for item in ml.persistent(q.shape[0] * pairs):
        # A late tile sees more keys than an early one. So an item is one of each, and all items take equally long.
        head, early = item // pairs, item % pairs
        for tile in ml.range(early, tiles - early, ml.maximum(tiles - 1 - 2 * early, 1)):
            rows, within = ml.span(tile * BLOCK, BLOCK), ml.span(0, BLOCK)
            queries = ml.fetch(query_ring, q[head, rows])
            # Only the keys on the diagonal need a mask, so they go first.
            scores = ml.dot(queries, ml.fetch(key_ring, k[head, rows]))
            softmax = Softmax(ml.broadcast(-ml.inf, BLOCK), ml.zeros(ml.f32, BLOCK))
            softmax, exact, decay = softmax.add(ml.where(within[:, None] >= within[None, :], scores, -ml.inf))
            weights, total = ml.bf16(exact), ml.zeros(ml.f32, BLOCK, D)
            for step in ml.range(tile):
                start = (tile - step) * BLOCK
                keys = ml.fetch(key_ring, k[head, start - BLOCK : start])
                values = ml.fetch(value_ring, v[head, start : start + BLOCK])
                scores = ml.dot(queries, keys)
                total = ml.dot(weights, values.T, total)
                softmax, exact, decay = softmax.add(scores)
                total, weights = total * decay[:, None], ml.bf16(exact)
            total = ml.dot(weights, ml.fetch(value_ring, v[head, :BLOCK]).T, total)
            result = ml.bf16(total * (1.0 / softmax.total)[:, None])
            for first in ml.unrolled(0, D, 64):
                ml.store(out[head, rows, first : first + 64], result[:, first : first + 64], unique=True, bulk=BULK)


def make_arguments(heads: int, tokens: int, size: int, device: str) -> tuple[torch.Tensor, ...]:
    return tuple(torch.randn(heads, tokens, size, dtype=torch.bfloat16, device=device) for _ in range(4))


def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def main(device: str) -> None:
    q, k, v, out = make_arguments(*((32, 4096, 128) if device == "cuda" else (2, 300, 64)), device)
    print(attention.tune(q, k, v, out, reference=reference))
    attention(q, k, v, out)
    torch.testing.assert_close(out.float(), reference(q.float(), k.float(), v.float(), out), rtol=0.02, atol=0.01)
    print(f"{len(out)} heads on {device} match PyTorch's.")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
