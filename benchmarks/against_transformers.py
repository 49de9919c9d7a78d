"""Times the experts of randomly initialised transformers models with moejit and with `grouped_mm`."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import transformers

import moejit.transformers  # noqa: F401

TOKENS = (1, 32, 2048)
CALLS = 20
BACKBONE = {"vocab_size": 64, "num_hidden_layers": 1, "num_attention_heads": 8, "num_key_value_heads": 8}
# Qwen3-30B's layer whole, and the others with an eighth of their width.
MODELS = {
    "qwen3_moe": {"num_experts": 128, "num_experts_per_tok": 8, "hidden_size": 2048, "moe_intermediate_size": 768},
    "mixtral": {"num_local_experts": 8, "num_experts_per_tok": 2, "hidden_size": 4096, "intermediate_size": 1792},
    "deepseek_v3": {"first_k_dense_replace": 0, "moe_intermediate_size": 256},
}


def microseconds(call: Callable[[], object]) -> float:
    """By the wall clock, since transformers runs without CUDA graphs unless it is asked to."""
    times = []
    for _ in range(7):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / CALLS)
    return 1e6 * statistics.median(times)


@torch.no_grad()
def main() -> None:
    torch.set_default_device("cuda")
    for kind, fields in MODELS.items():
        config = transformers.AutoConfig.for_model(kind, **BACKBONE, **fields)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
        experts = model.model.layers[0].mlp.experts
        for tokens in TOKENS:
            x = torch.randn(tokens, config.hidden_size, dtype=torch.bfloat16)
            weights, ids = torch.rand(tokens, len(experts.down_proj)).topk(config.num_experts_per_tok)
            times = []
            for implementation in ("moejit", "grouped_mm"):
                model.set_experts_implementation(implementation)
                times.append(microseconds(partial(experts, x, ids, weights)))
            print(f"{kind:12}{tokens:5} tokens: moejit {times[0]:7.1f} us, grouped_mm {times[1]:7.1f} us")


if __name__ == "__main__":
    main()
