"""Builds, loads and runs SGLang's own layer with CPU tensors. Only the answers about the GPU are made up."""

import contextlib
import copy
import importlib.util

import pytest
import torch
from checkpoints import CONFIGS, random_tokens, route

IN_SGLANG = [
    pytest.mark.skipif(not importlib.util.find_spec("sglang"), reason="needs SGLang: run scripts/test-servers.sh"),
    pytest.mark.usefixtures("sglang_server"),
]

NAME = "model.layers.0.mlp.experts"
MAX_TOKENS = 20
# What models call a checkpoint's tensor if the layer has no parameter of its name.
RENAMED = {"weight_packed": "weight", "weight_scale": "weight_scale_inv"}
# The methods that SGLang resolves a checkpoint's to, on an NVIDIA GPU.
METHODS = {"awq": "awq_marlin", "gptq": "gptq_marlin", "modelopt": "modelopt_fp4"}
HOPPER = {"is_cuda": True, "is_sm90": True, "device_sm": 90, "device_capability": (9, 0), "has_amx": False}


@contextlib.contextmanager
def running_server(store, rank=0, tp=1, ep=1):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOEJIT_SERVE", "required")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setattr("sglang.kernels.fused_op._platform_key", lambda: "cuda")
        patch.setattr("sglang.srt.layers.moe.token_dispatcher.standard.get_device", lambda: "cpu")
        # One process plays one of several ranks.
        patch.setattr("sglang.srt.runtime_context._validate_parallel", lambda *_: None)
        from sglang.srt import runtime_context

        if not torch.distributed.is_initialized():
            start_server(store, rank, tp, ep)
        answer_as_a_gpu(patch)
        with runtime_context.override_platform(**HOPPER):
            yield


def start_server(store, rank, tp, ep):
    from sglang.srt import distributed, runtime_context
    from sglang.srt.plugins import load_plugins
    from sglang.srt.server_args import ServerArgs

    load_plugins()
    arguments = ServerArgs(model_path="dummy", device="cpu", chunked_prefill_size=MAX_TOKENS, tp_size=tp, ep_size=ep)
    runtime_context.publish(arguments, role="test", ranks=runtime_context.SpawnRanks(world_rank=rank))
    distributed.init_distributed_environment(tp, rank, f"file://{store}", 0, "gloo")
    distributed.initialize_model_parallel(backend="gloo")
    distributed.get_tp_group().device = torch.device("cpu")


def answer_as_a_gpu(patch):
    """These modules ask the machine, rather than SGLang's platform, which formats it has kernels for."""
    from sglang.srt.layers import quantization
    from sglang.srt.layers.quantization import marlin_utils, modelopt_quant, moe_wna16, mxfp4
    from sglang.srt.layers.quantization.awq import awq

    patch.setitem(quantization.QUANTIZATION_METHODS, "mxfp4", mxfp4.Mxfp4Config)
    for module in (awq, marlin_utils):
        patch.setattr(module, "_is_cuda", True)
    for module in (marlin_utils, modelopt_quant, moe_wna16):
        patch.setattr(module, "get_device_capability", lambda *_: torch.cuda.get_device_capability())
    patch.setattr(modelopt_quant, "is_cuda", lambda: True)
    patch.setattr(torch.cuda, "current_device", lambda: 0)


def runner(name):
    """Stands for --moe-runner-backend, or for a model's default."""
    from sglang.srt.layers.moe.utils import MoeRunnerBackend
    from sglang.srt.runtime_context import get_flags

    return get_flags().moe.override(runner_backend=MoeRunnerBackend(name))


def quantization_config(kind, method=None, **changes):
    from sglang.srt.layers.quantization import get_quantization_config

    if not (fields := copy.deepcopy({"quant_method": kind} if kind == "gguf" else CONFIGS[kind])):
        return None
    method = method or METHODS.get(fields["quant_method"], fields["quant_method"])
    return get_quantization_config(method).from_config(fields | changes)


def build(kind="bf16", experts=4, hidden=128, intermediate=128, method=None, tp=1, ep=1, rank=0, **options):
    from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
    from sglang.srt.model_loader.utils import set_default_torch_dtype
    from sglang.srt.runtime_context import get_parallel

    quantization = options.pop("quant_config", None) or quantization_config(kind, method)
    layer_class = options.pop("layer_class", FusedMoE)
    options = {"top_k": 2, "params_dtype": torch.bfloat16, "quant_config": quantization, "prefix": NAME} | options
    ranks = {"moe_tp_rank": rank % tp, "moe_ep_rank": rank // tp}
    with get_parallel().override(tp_size=tp * ep, attn_tp_size=tp * ep, moe_tp_size=tp, moe_ep_size=ep, **ranks):
        sizes = {"num_experts": experts, "hidden_size": hidden, "intermediate_size": intermediate}
        with set_default_torch_dtype(torch.bfloat16):  # As SGLang's loaders do.
            return layer_class(**sizes, layer_id=0, **options)


def fill(layer, checkpoint):
    """Loads weights as SGLang's models do."""
    shards = {"gate_proj": ("w13", "w1"), "up_proj": ("w13", "w3"), "down_proj": ("w2", "w2")}
    for name, tensor in checkpoint.tensors.items():
        expert, projection, part = name.split(".")
        matrix, shard = shards[projection]
        if not hasattr(layer, f"{matrix}_{part}"):
            part = RENAMED[part]
        parameter = getattr(layer, f"{matrix}_{part}")
        parameter.weight_loader(parameter, tensor, f"{NAME}.{matrix}_{part}", shard_id=shard, expert_id=int(expert))
    return layer


def finish_loading(layer):
    layer.quant_method.process_weights_after_loading(layer)
    return layer


def load(checkpoint, **options):
    layer = build(checkpoint.kind, checkpoint.experts, checkpoint.hidden, checkpoint.intermediate, **options)
    return finish_loading(fill(layer, checkpoint))


def forward(layer, x, logits, router=route):
    from sglang.srt.layers.moe.topk import StandardTopKOutput

    return layer(x, StandardTopKOutput(*router(x, logits, layer.top_k, False), logits))


def check(layer, checkpoint, activation=None, tokens=5, router=route, factor=1, **options):
    # SGLang's own kernel would fail on these tensors.
    x, logits = random_tokens(tokens, checkpoint)
    expected = checkpoint.expected(x, *router(x, logits, layer.top_k, False), activation, **options)
    result = forward(layer, x, logits, router)
    checkpoint.assert_close(result, factor * expected)
    on_triton = layer.runner_backend.is_triton()
    assert (result.data_ptr() == x.data_ptr()) == (on_triton and layer.moe_runner_config.inplace)
