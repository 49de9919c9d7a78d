"""A random layer, and calls of it as a server would make them."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch

from moejit._tuning.random_layer import Arguments, near_one, random_layer
from moejit._tuning.shape import Shape

# The copies of the weights, and what one replay reads of them, are this many times L2. So few calls find theirs there.
_L2S = 32
_FEWEST_CALLS, _MOST_CALLS = 2, 64


@dataclass(frozen=True)
class Batch:
    """The routes are the top k of the logits, and their weights are the softmax of those k."""

    hidden_states: torch.Tensor
    logits: torch.Tensor
    topk_weights: torch.Tensor
    topk_ids: torch.Tensor


class Testbed:
    """`skew` is the spread of a router bias per expert, as for jit-tune."""

    def __init__(self, shape: Shape, device: torch.device, skew: float = 0) -> None:
        self.shape, self.device, self.skew = shape, device, skew
        self._random = torch.Generator(device).manual_seed(0)
        self.layer = random_layer(shape, self._random)
        self._layer_bytes = self.layer["w1"].nbytes + self.layer["w2"].nbytes
        self._cold_bytes = _L2S * torch.cuda.get_device_properties(device).L2_cache_size if device.type == "cuda" else 0
        self.copy_count = min(max(math.ceil(self._cold_bytes / self._layer_bytes), 1), _MOST_CALLS)

    def copies(self, count: int) -> list[Arguments]:
        """The layer and clones of it."""
        clones = ({k: v.clone() if torch.is_tensor(v) else v for k, v in self.layer.items()} for _ in range(count - 1))
        return [self.layer, *clones]

    def batches(self, tokens: int) -> list[Batch]:
        """Those of one replay, each with its own routing. The same token count always gives the same batches."""
        shape = self.shape
        self._random.manual_seed(tokens)
        share_read = 1 - (1 - shape.topk / shape.global_experts) ** tokens
        count = min(max(math.ceil(self._cold_bytes / (share_read * self._layer_bytes)), _FEWEST_CALLS), _MOST_CALLS)
        x = self.normal(tokens, shape.hidden).to(shape.activations)
        batches = []
        for _ in range(count):
            logits = self.normal(tokens, shape.global_experts) + self.skew * self.normal(shape.global_experts)
            best, ids = logits.to(shape.activations).topk(shape.topk)
            # In 16 bits the others might tie with a chosen logit, and a router might then choose differently.
            logits = (logits - 1).to(shape.activations).scatter_(1, ids, best)
            batches.append(Batch(x, logits, best.float().softmax(1), ids.int()))
        return batches

    def calls(self, tokens: int) -> list[Arguments]:
        """The calls of one replay. Each has the next batch, and the next copy of the weights."""
        return [
            self._copies[index % self.copy_count]
            | {"hidden_states": batch.hidden_states, "topk_weights": batch.topk_weights, "topk_ids": batch.topk_ids}
            for index, batch in enumerate(self.batches(tokens))
        ]

    def normal(self, *size: int) -> torch.Tensor:
        return torch.randn(size, generator=self._random, device=self.device)

    def scales(self, *size: int) -> torch.Tensor:
        return near_one(self._random, *size)

    @cached_property
    def _copies(self) -> list[Arguments]:
        return self.copies(self.copy_count)
