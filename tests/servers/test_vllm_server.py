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
SIZES = {"vocab_size": VOCABULARY, "num_hidden_layers": LAYERS, "hidden_size": 512, "head_dim": 128}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 4}


def qwen():
    from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

    experts = {"moe_intermediate_size": 256, "num_experts": 16, "num_experts_per_tok": 4, "norm_topk_prob": True}
    built = Qwen3MoeForCausalLM(Qwen3MoeConfig(**SIZES, **experts))
    for name, weight in built.named_parameters():
        # A sharp router gives little weight to the last choice, which rounding can change.
        weight *= 8 if "mlp.gate." in name else 3 if "experts" in name else 1
    return built


def llama4():
    """Its router weight goes on the experts' input."""
    from transformers import Llama4ForCausalLM, Llama4TextConfig

    built = Llama4ForCausalLM(Llama4TextConfig(**SIZES, intermediate_size=256, num_local_experts=4))
    for name, weight in built.named_parameters():
        if "router" in name:
            weight.normal_(0, 0.02)
        elif ".experts." in name:
            # Rounding can send a token to another expert, its only one. Similar experts keep that error small.
            weight.copy_(0.06 * torch.randn_like(weight[0]) + 0.002 * torch.randn_like(weight))
    return built


@torch.no_grad()
def save(family, folder):
    """Gives the model in float32, with the values that were saved."""
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    torch.manual_seed(0)
    built = family().eval()
    built.bfloat16().save_pretrained(folder)
    words = models.WordLevel({f"w{token}": token for token in range(VOCABULARY)}, "w0")
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), eos_token="w0").save_pretrained(folder)
    return built.float()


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


def compare_servers(family, flags, folder, *site):
    """Gives the log of the server that has moejit. The folders `site` come first on the servers' path."""
    reference = save(family, folder / "model")
    path = os.pathsep.join([*map(str, site), *sys.path])

    def run(setting):
        log = folder / f"{setting}.log"
        with serving(folder / "model", log, {"MOEJIT_SERVE": setting, "PYTHONPATH": path}, *flags.split()) as address:
            return error_of(address, reference), log.read_text()

    with ThreadPoolExecutor() as servers:
        (own_error, own_log), (error, log) = servers.map(run, ("off", "required"))
    print(f"vLLM errs by {own_error:.4f} alone, and by {error:.4f} with moejit")
    assert [len(set(re.findall(r"moejit serves (\S+)", text))) for text in (own_log, log)] == [0, LAYERS]
    assert error < 1.25 * own_error
    return log


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        (qwen, ""),
        (qwen, "--enforce-eager"),
        (qwen, "--quantization fp8_per_tensor"),
        (qwen, "--quantization fp8_per_block"),
        (llama4, ""),
        (llama4, "--quantization fp8_per_channel"),
    ],
)
def test_a_server_is_as_accurate_with_moejit_as_without(family, flags, installed, tmp_path):
    compare_servers(family, flags, tmp_path, installed)


@pytest.mark.parametrize(("family", "flags"), [(qwen, "--quantization fp8_per_block"), (llama4, "")])
def test_an_untested_release_is_checked_and_then_served(family, flags, installed, tmp_path):
    release = tmp_path / "site/vllm-99.0.dist-info"
    release.mkdir(parents=True)
    (release / "METADATA").write_text("Name: vllm\nVersion: 99.0\n")
    log = compare_servers(family, flags, tmp_path, installed, release.parent)
    assert log.count("moejit checked the untested vllm 99.0") == 1
