"""One vLLM engine with random weights, in a process of its own that whole_server.py drives through a pipe."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from server_models import BATCHES, OUTPUT_TOKENS

# The spread of a bias for each expert, beside a token's own logits. jit-tune's --skew means the same.
SKEW = 0.5
_WEIGHT_SPREAD, _FP8_SPREAD = 0.02, 32
# Layers add this little to the residual stream, so that it stays the token's own, and tokens choose different experts.
_OUTPUT_SHARE = 0.1


def serve(pipe: Connection, folder: Path, environment: dict[str, str], options: dict[str, Any], log: Path) -> None:
    """Answers each pair of a method's name and its arguments."""
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    os.environ.update(environment, VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_NO_USAGE_STATS="1")
    _autotune_alone(pipe)
    engine = Engine(folder, options)
    pipe.send("ready")
    while True:
        name, arguments = pipe.recv()
        pipe.send(getattr(engine, name)(*arguments))


def _autotune_alone(pipe: Connection) -> None:
    """FlashInfer chooses its kernels by timing them, which another engine's start would disturb."""
    from vllm.v1.worker import gpu_worker

    warm_up: Callable[..., None] = gpu_worker.kernel_warmup

    def warm_up_in_turn(*arguments: Any, **options: Any) -> None:
        pipe.send("waiting")
        pipe.recv()
        warm_up(*arguments, **options)
        pipe.send("autotuned")
        pipe.recv()

    gpu_worker.kernel_warmup = warm_up_in_turn


class Engine:
    def __init__(self, folder: Path, options: dict[str, Any]) -> None:
        import vllm

        fixed = {"skip_tokenizer_init": True, "enable_prefix_caching": False}
        self._llm = vllm.LLM(str(folder), load_format="dummy", max_num_seqs=max(BATCHES), **fixed, **options)
        self._sampling = vllm.SamplingParams
        self._vocabulary: int = self._llm.model_config.get_vocab_size()
        self._model = self._llm.apply_model(lambda model: model)[0]
        self._layers = [module for module in self._model.modules() if hasattr(module, "forward_modular")]
        self._latest: list[list[int]] = []
        _randomize(self._model)

    def describe(self) -> dict[str, Any]:
        kernels = {type(layer.quant_method.moe_kernel.fused_experts).__name__ for layer in self._layers}
        compiled = sys.modules["moejit"]._core.compile_count() if "moejit" in sys.modules else 0
        return {"kernels": sorted(kernels), "compiled_by_moejit": compiled}

    def seconds(self, batch: int, input_tokens: int, output_tokens: int, seed: int) -> float:
        """From sending a batch of prompts to having all their replies."""
        random = torch.Generator().manual_seed(seed)
        prompts = torch.randint(self._vocabulary, (batch, input_tokens), generator=random).tolist()
        start = time.perf_counter()
        replies = self._generate(prompts, output_tokens)
        seconds = time.perf_counter() - start
        if any(len(reply) != output_tokens for reply in replies):
            raise RuntimeError("a reply ended early")
        self._latest = [prompt[-32:] + reply for prompt, reply in zip(prompts, replies, strict=True)]
        return seconds

    def experts_hit(self) -> dict[int, float]:
        """For each batch size, how many experts of a layer a step of decoding reads, on average.

        A CUDA graph hides its routes. So the latest replies are run again as prompts, which are too long for a graph.
        """
        routes: list[torch.Tensor] = []
        for layer in self._layers:
            layer.forward_modular = _recording(layer.forward_modular, routes)
        for tokens in self._latest:
            self._generate([tokens], 1)
        for layer in self._layers:
            del layer.forward_modular
        ids = torch.stack(routes).view(len(self._latest), len(self._layers), OUTPUT_TOKENS, -1).permute(1, 2, 0, 3)
        steps = ids.flatten(0, 1).cpu()  # [layer and step, sequence, top-k]
        return {batch: statistics.mean(len(step[:batch].unique()) for step in steps) for batch in BATCHES}

    def _generate(self, prompts: list[list[int]], tokens: int) -> list[list[int]]:
        # Greedy decoding of random weights would soon repeat one token.
        sampling = self._sampling(temperature=1, max_tokens=tokens, ignore_eos=True, detokenize=False)
        outputs = self._llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], sampling, use_tqdm=False)
        return [list(output.outputs[0].token_ids) for output in outputs]


def _recording(forward: Callable[..., Any], routes: list[torch.Tensor]) -> Callable[..., Any]:
    def record(x: torch.Tensor, topk_weights: torch.Tensor, topk_ids: torch.Tensor, *rest: Any, **options: Any) -> Any:
        if len(topk_ids) > OUTPUT_TOKENS:
            routes.append(topk_ids[-OUTPUT_TOKENS:].clone())
        return forward(x, topk_weights, topk_ids, *rest, **options)

    return record


@torch.no_grad()
def _randomize(model: torch.nn.Module) -> None:
    """In place, since CUDA graphs hold the addresses. vLLM's own dummy weights send every token to the same experts."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        is_output = any(part in name for part in ("o_proj", "down_proj", "w2_"))
        spread = _WEIGHT_SPREAD * (_OUTPUT_SHARE if is_output else 1)
        if "embed_tokens" in name:
            parameter.normal_().add_(SKEW * torch.randn_like(parameter[0]))
        elif "norm" in name:
            parameter.fill_(1)
        elif "scale" in name.rpartition(".")[2]:
            parameter.fill_(spread / _FP8_SPREAD)
        elif parameter.dtype == torch.float8_e4m3fn:
            parameter.copy_(torch.empty_like(parameter, dtype=torch.bfloat16).normal_(0, _FP8_SPREAD))
        else:
            parameter.normal_(0, spread)
