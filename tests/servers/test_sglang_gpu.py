"""SGLang's own layer on a GPU, under CUDA graphs."""

import pytest
import torch
from checkpoints import Checkpoint, random_tokens, route
from sglang_layers import IN_SGLANG, MAX_TOKENS, build, fill, finish_loading, forward
from test_sglang_formats import FORMATS

pytestmark = [*IN_SGLANG, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.mark.parametrize("ranks", [{}, {"tp": 2}, {"ep": 2}], ids=str)
@pytest.mark.parametrize("kind", ["bf16", "fp8-channel", "fp8-block", *FORMATS])
def test_a_graph_replays_with_new_tokens(kind, ranks, monkeypatch):
    monkeypatch.setenv("MOEJIT_SERVE", "required")
    monkeypatch.setenv("MOEJIT_STRICT", "1")  # The warm-up must have compiled all.
    monkeypatch.setattr("sglang.srt.layers.moe.token_dispatcher.standard.get_device", lambda: "cuda")
    checkpoint = Checkpoint(kind, hidden=384, intermediate=256)
    with torch.device("cuda"):
        layer = finish_loading(fill(build(kind, 4, 384, 256, **ranks), checkpoint))
    for tokens in (1, MAX_TOKENS):
        inputs = [tensor.cuda() for tensor in random_tokens(tokens, checkpoint)]
        forward(layer, *inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = forward(layer, *inputs)
        for _ in range(2):
            x, logits = random_tokens(tokens, checkpoint)
            logits[:, 0] += 10  # So that the first rank has a route of every token.
            inputs[0].copy_(x)
            inputs[1].copy_(logits)
            graph.replay()
            checkpoint.assert_close(result.cpu(), checkpoint.expected(x, *route(x, logits, 2, False), **ranks))
