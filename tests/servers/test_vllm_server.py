"""A whole `vllm serve` on a GPU, with a random model whose experts decide most of its output."""

import contextlib
import json
import os
import random
import re
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available() or not find_spec("vllm"), reason="needs vLLM and a GPU")

VOCABULARY, LAYERS = 512, 2
START_SECONDS = 600


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast, Qwen3MoeConfig, Qwen3MoeForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 512, "moe_intermediate_size": 256, "num_experts": 16, "num_experts_per_tok": 4}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 128}
    config = Qwen3MoeConfig(vocab_size=VOCABULARY, num_hidden_layers=LAYERS, norm_topk_prob=True, **sizes, **heads)
    built = Qwen3MoeForCausalLM(config).eval()
    with torch.no_grad():
        for name, weight in built.named_parameters():
            # A sharp router gives little weight to the last choice, which rounding can change.
            weight *= 8 if "mlp.gate." in name else 3 if "experts" in name else 1
    folder = tmp_path_factory.mktemp("model")
    built.bfloat16().save_pretrained(folder)
    words = models.WordLevel({f"w{token}": token for token in range(VOCABULARY)}, "w0")
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), eos_token="w0").save_pretrained(folder)
    return folder, built.float()


@contextlib.contextmanager
def serving(folder, log, environment, *flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    line = (
        f"serve {folder} --host 127.0.0.1 --port {port} --attention-backend TRITON_ATTN "
        "--max-model-len 1024 --max-num-seqs 16 --max-num-batched-tokens 1024 --no-enable-prefix-caching "
        "--gpu-memory-utilization 0.1 --kv-cache-memory-bytes 200000000"
    )
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", *line.split(), *flags]
    quiet = {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1", "VLLM_HOST_IP": "127.0.0.1"}
    environment = os.environ | quiet | environment | {"VLLM_CACHE_ROOT": str(log.with_suffix(""))}
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + START_SECONDS
        while "Application startup complete" not in log.read_text():
            assert server.poll() is None, log.read_text()[-8000:]
            assert time.monotonic() < deadline
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


def complete(address, prompt):
    """The tokens that follow a prompt, and the logarithms of their probabilities."""
    request = {"prompt": prompt, "max_tokens": 24, "ignore_eos": True, "temperature": 0, "logprobs": 0}
    body = json.dumps(request | {"return_token_ids": True}).encode()
    posted = urllib.request.Request(f"{address}/v1/completions", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(posted, timeout=120) as reply:
        choice = json.load(reply)["choices"][0]
    return choice["token_ids"], choice["logprobs"]["token_logprobs"]


def error_of(address, reference):
    """The mean distance of the server's log-probabilities from those of transformers in float32."""
    draw = random.Random(1)
    prompts = [draw.choices(range(VOCABULARY), k=length) for length in (3, 1, 700, *range(5, 400, 10))]
    replies = [complete(address, prompts[0])]
    with ThreadPoolExecutor(len(prompts)) as users:
        replies += users.map(lambda prompt: complete(address, prompt), prompts[1:])
    distances = []
    for prompt, (tokens, reported) in zip(prompts, replies, strict=True):
        with torch.no_grad():
            logits = reference(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        distances.append((logits.log_softmax(1)[range(len(tokens)), tokens] - torch.tensor(reported)).abs())
    return float(torch.cat(distances).mean())


@pytest.mark.parametrize(
    "flags", ["", "--enforce-eager", "--quantization fp8_per_tensor", "--quantization fp8_per_block"]
)
def test_a_server_is_as_accurate_with_moejit_as_without(flags, model, installed, tmp_path):
    folder, reference = model
    path = os.pathsep.join([str(installed), *sys.path])

    def run(setting):
        log = tmp_path / f"{setting}.log"
        with serving(folder, log, {"MOEJIT_SERVE": setting, "PYTHONPATH": path}, *flags.split()) as address:
            return error_of(address, reference), set(re.findall(r"moejit serves (\S+)", log.read_text()))

    with ThreadPoolExecutor() as servers:
        (own_error, served_when_off), (error, served) = servers.map(run, ("off", "required"))
    print(f"vLLM errs by {own_error:.4f} alone, and by {error:.4f} with moejit")
    assert (len(served_when_off), len(served)) == (0, LAYERS)
    assert error < 1.25 * own_error
