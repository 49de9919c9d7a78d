"""Runs vLLM's own layer with CPU tensors. Only the answers about the GPU are made up."""

import copy
import importlib.util
import logging
import math
import os
import sys
import types

import pytest
import torch
from checkpoints import CONFIGS, FP8, Checkpoint, clamped_swish, gated, gelu_tanh, random_tokens, relu2, route
from torch.nn.functional import gelu, silu

import moejit
from moejit import _core, _serving

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs vLLM: run scripts/test-servers.sh")

NAME = "model.layers.0.mlp.experts"
MAX_TOKENS = 20


@pytest.fixture(scope="module", autouse=True)
def server(installed, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOEJIT_SERVE", "on")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        # vLLM's CUDA kernels cannot be loaded without a driver.
        for name in ("vllm._C_stable_libtorch", "vllm.vllm_flash_attn._vllm_fa2_C"):
            patch.setitem(sys.modules, name, types.ModuleType(name))
        for question in ("group_gemm_supported", "scaled_mm_supports_fp8", "scaled_mm_supports_block_fp8"):
            patch.setattr(torch.ops._C, f"cutlass_{question}", lambda _: True, raising=False)
        import vllm.platforms
        from vllm.platforms.cuda import NonNvmlCudaPlatform

        class H200(NonNvmlCudaPlatform):
            device_type, dispatch_key, dist_backend = "cpu", "CPU", "gloo"
            get_device_name = classmethod(lambda *_, **__: "NVIDIA H200")
            get_device_capability = classmethod(lambda *_, **__: vllm.platforms.interface.DeviceCapability(9, 0))
            get_device_total_memory = classmethod(lambda *_, **__: 141 << 30)

        vllm.platforms.current_platform = H200()
        from vllm import distributed
        from vllm.config import VllmConfig, set_current_vllm_config
        from vllm.plugins import load_general_plugins

        load_general_plugins()
        with set_current_vllm_config(VllmConfig()):
            store = tmp_path_factory.mktemp("group") / "store"
            distributed.init_distributed_environment(1, 0, f"file://{store}", 0, "gloo")
            distributed.initialize_model_parallel(backend="gloo")
        distributed.get_tp_group().device = torch.device("cpu")
        yield


@pytest.fixture(autouse=True)
def config(log, monkeypatch):
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.v1.worker import workspace

    config = VllmConfig()
    config.scheduler_config.max_num_batched_tokens = MAX_TOKENS
    workspace.init_workspace_manager(torch.device("cpu"))
    # As in a server, so that `log` hears only what reaches vLLM's own logger.
    monkeypatch.setattr(logging.getLogger("vllm"), "propagate", False)
    logging.getLogger("vllm").addHandler(log.handler)
    with set_current_vllm_config(config):
        yield config
    logging.getLogger("vllm").removeHandler(log.handler)
    workspace.reset_workspace_manager()


def build(kind="bf16", experts=4, hidden=128, intermediate=128, method=None, **options):
    from vllm.model_executor.layers.fused_moe import FusedMoEFactory
    from vllm.model_executor.layers.quantization import get_quantization_config

    if quantization := copy.deepcopy(CONFIGS[kind]):
        quantization = get_quantization_config(method or quantization["quant_method"]).from_config(quantization)
    defaults = {"top_k": 2, "params_dtype": torch.bfloat16, "custom_routing_function": route, "reduce_results": False}
    sizes = {"num_experts": experts, "hidden_size": hidden, "intermediate_size": intermediate}
    return FusedMoEFactory(prefix=NAME, **sizes, **{"quant_config": quantization} | defaults | options)


def finish_loading(layer):
    layer.routed_experts.quant_method.process_weights_after_loading(layer.routed_experts)
    return layer


def load(checkpoint, **options):
    layer = build(checkpoint.kind, checkpoint.experts, checkpoint.hidden, checkpoint.intermediate, **options)
    assert list(layer.load_weights(checkpoint.tensors.items()))
    return finish_loading(layer)


def experts_of(layer):
    return layer.routed_experts.quant_method.moe_kernel.fused_experts


def forward(layer, x, logits):
    from vllm.config import get_current_vllm_config
    from vllm.forward_context import set_forward_context

    with set_forward_context(None, get_current_vllm_config(), num_tokens=len(x)):
        return layer(x, logits)


def check(layer, checkpoint, activation=None, tokens=5, router=route, **options):
    assert type(experts_of(layer)).__name__ == "MoejitExperts"
    x, logits = random_tokens(tokens, checkpoint)
    routes = router(x, logits, layer.moe_config.experts_per_token, False)
    checkpoint.assert_close(forward(layer, x, logits), checkpoint.expected(x, *routes, activation, **options))


def scout_options():
    from vllm.model_executor.models.llama4 import Llama4MoE

    return {
        "top_k": 1,
        "apply_router_weight_on_input": True,
        "custom_routing_function": Llama4MoE.custom_routing_function,
    }


@pytest.mark.parametrize(
    ("model", "tp", "own", "blocks"),
    [
        ("scout", 8, "TritonOrCutlassExperts", None),
        ("qwen", 4, "TritonExperts", [32, 32]),
        ("qwen", 2, "TritonExperts", [64, 64]),
    ],
)
@pytest.mark.parametrize("gpu", ["NVIDIA H200", "NVIDIA H20"])
def test_selection_for_real_models(model, tp, own, blocks, gpu, pretend_gpu, log):
    pretend_gpu(gpu, (9, 0))
    if model == "scout":
        layer = build("fp8-channel", 16, 5120, 8192, tp_size=tp, **scout_options())
    else:
        layer = build("fp8-block", 512, 2560, 640, tp_size=tp, top_k=10)
    experts = experts_of(finish_loading(layer))
    assert experts.block_shape == blocks
    if gpu == "NVIDIA H200":
        assert type(experts).__name__ == "MoejitExperts"
        assert f"moejit serves {NAME}" in log.text and "with configs from" in log.text
    else:
        assert type(experts).__name__ == own
        assert f"moejit does not serve {NAME}: no table was measured on NVIDIA H20" in log.text


def test_scout_applies_its_router_weight_once():
    checkpoint, options = Checkpoint("fp8-channel"), scout_options()
    check(load(checkpoint, **options), checkpoint, router=options["custom_routing_function"], on_input=True)


@pytest.mark.parametrize("tp", [2, 4])
def test_qwen_shards_cut_through_scale_blocks(tp):
    checkpoint = Checkpoint("fp8-block", intermediate=640)
    check(load(checkpoint, tp_size=tp), checkpoint, tp=tp)


@pytest.mark.parametrize("kind", [kind for kind in CONFIGS if kind not in ("fp8-static", "gptq")])
def test_formats(kind):
    checkpoint = Checkpoint(kind)
    check(load(checkpoint), checkpoint)


@pytest.mark.parametrize("config_json", [CONFIGS["fp8-static"], {"quant_method": "modelopt", "quant_algo": "FP8"}])
def test_static_fp8(config_json, monkeypatch):
    monkeypatch.setitem(CONFIGS, "fp8-static", config_json)
    # vLLM needs a GPU to merge the scales of gate and up, so this layer has no gate, like Nemotron's.
    checkpoint = Checkpoint("fp8-static", gated=False)
    layer = load(checkpoint, activation="relu2_no_mul", ckpt_names=("gate_proj", "down_proj", None))
    check(layer, checkpoint, relu2)


def online(name):
    from vllm.config.quantization import resolve_quantization_config
    from vllm.model_executor.layers.quantization.online.base import OnlineQuantizationConfig

    return OnlineQuantizationConfig(resolve_quantization_config(name, None))


def test_online_int8():
    checkpoint = Checkpoint("bf16")
    layer = load(checkpoint, quant_config=online("int8_per_channel_weight_only"))
    assert layer.routed_experts.w13_weight.dtype == torch.int8
    check(layer, checkpoint)


@pytest.mark.parametrize("name", ["fp8_per_tensor", "fp8_per_block", "fp8_per_channel"])
def test_online_fp8_is_selected(name, monkeypatch):
    # vLLM needs a GPU to quantise these.
    monkeypatch.setenv("MOEJIT_SERVE", "required")
    assert "process_weights_after_loading" in vars(build(quant_config=online(name)).routed_experts.quant_method)


def test_batch_invariance(monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    checkpoint = Checkpoint("fp8-block")
    layer = load(checkpoint)
    assert experts_of(layer).options["batch_invariant"]
    x, logits = random_tokens(MAX_TOKENS, checkpoint)
    assert torch.equal(forward(layer, x, logits)[:1], forward(layer, x[:1], logits[:1]))


def test_gptq_through_moe_wna16():
    checkpoint = Checkpoint("gptq")
    check(load(checkpoint, method="moe_wna16"), checkpoint)


@pytest.mark.parametrize(
    ("name", "options", "function"),
    [
        ("silu", {"swiglu_limit": 0.5}, gated(clamped_swish(0.5), 0.5)),
        ("gelu", {}, gated(gelu)),
        ("gelu_tanh", {}, gated(gelu_tanh)),
        ("swiglustep", {"swiglu_limit": 0.5}, gated(lambda gate: silu(gate).clamp(max=0.5), 0.5)),
        ("swigluoai_uninterleave", {"swiglu_limit": 0.5}, gated(clamped_swish(0.5), 0.5)),
        (
            "swigluoai_uninterleave",
            {"swiglu_limit": 1.0, "swiglu_alpha": 3.0, "swiglu_beta": 0.5},
            gated(clamped_swish(1, 3), 1, 0.5),
        ),
        ("silu_no_mul", {}, silu),
        ("gelu_no_mul", {}, gelu),
        ("gelu_tanh_no_mul", {}, gelu_tanh),
    ],
)
def test_activations(name, options, function):
    up = None if name.endswith("no_mul") else "up_proj"
    checkpoint = Checkpoint("bf16", gated=bool(up))
    check(load(checkpoint, activation=name, ckpt_names=("gate_proj", "down_proj", up), **options), checkpoint, function)


@pytest.mark.parametrize(("kind", "method"), [("bf16", None), ("mxfp4", "gpt_oss_mxfp4")])
def test_gpt_oss(kind, method):
    checkpoint = Checkpoint(kind)
    layer = build(kind, method=method, activation="swigluoai", has_bias=True)
    # This model stores its experts stacked, and copies them in itself.
    layer.routed_experts.load_state_dict(checkpoint.stacked(), strict=False)
    biases = [bias.normal_().clone() for bias in (layer.routed_experts.w13_bias, layer.routed_experts.w2_bias)]
    check(finish_loading(layer), checkpoint, gated(clamped_swish(7, 1.702), 7, 1, interleaved=True), biases=biases)


def test_expert_parallelism(config):
    config.parallel_config.enable_expert_parallel = True
    checkpoint = Checkpoint("fp8-block")
    check(load(checkpoint, tp_size=2), checkpoint, tokens=12, ep=2)


@pytest.mark.parametrize("kind", ["bf16", "fp8-block"])
def test_reloaded_weights_are_used(kind):
    layer, second = load(Checkpoint(kind)), Checkpoint(kind, seed=1)
    assert list(layer.load_weights(second.tensors.items()))
    check(finish_loading(layer), second)


def test_every_token_count_under_the_locked_workspace():
    from vllm.v1.worker import workspace

    checkpoint = Checkpoint("fp8-channel", hidden=192)  # No other test has compiled this shape.
    layer = load(checkpoint)
    compiles = _core.compile_count()
    check(layer, checkpoint, tokens=MAX_TOKENS)
    workspace.lock_workspace()
    for tokens in range(1, MAX_TOKENS + 1):
        for buffer in workspace.current_workspace_manager()._current_workspaces:
            buffer.fill_(255)
        check(layer, checkpoint, tokens=tokens)
    assert _core.compile_count() == compiles


def test_vllm_keeps_the_token_counts_that_it_won(log, monkeypatch):
    from vllm.v1.worker import workspace

    _serving.save_won_ranges("NVIDIA H200", _serving.layer_key(4, 2, 128, 128, "fp8_w8a8"), [(2, 3), (9, 99)])
    checkpoint = Checkpoint("fp8-channel")
    layer = load(checkpoint)
    assert "at 2-3, 9-99 tokens" in log.text

    # vLLM's kernels need a GPU, so their calls are only inspected.
    own, own_counts = experts_of(layer).other, []
    assert type(own).__name__ == "TritonOrCutlassExperts"

    def apply(hidden_states, a1q_scale, workspace13, workspace2, activation, **_):
        own_counts.append(len(hidden_states))
        assert (hidden_states.dtype, a1q_scale) == (FP8, "scales")
        first, second, _ = own.workspace_shapes(len(hidden_states), 256, 128, 2, 4, 4, None, activation)
        assert workspace13.shape == first and workspace2.numel() >= math.prod(second)

    monkeypatch.setattr("vllm._custom_ops.scaled_fp8_quant", lambda x, *_, **__: (x.to(FP8), "scales"))
    monkeypatch.setattr(own, "apply", apply)
    forward(layer, *random_tokens(MAX_TOKENS, checkpoint))
    workspace.lock_workspace()
    for tokens in (1, 4, 8):
        forward(layer, *random_tokens(tokens, checkpoint))
    for tokens in (2, 3, 9, MAX_TOKENS):
        check(layer, checkpoint, tokens=tokens)
    assert own_counts == [MAX_TOKENS, 1, 4, 8]


@pytest.mark.parametrize(("last", "kernel"), [(8, "HummingIndexedExperts"), (MAX_TOKENS, "TritonWNA16Experts")])
def test_a_kernel_with_its_own_layout_is_replaced_only_if_it_lost_everywhere(last, kernel, log):
    _serving.save_won_ranges("NVIDIA H200", _serving.layer_key(4, 2, 128, 128, "int4_w4a16"), [(1, last)])
    assert build("int4-group").routed_experts.quant_method.experts_cls.__name__ == kernel
    assert ("cannot share its weights" in log.text) == (kernel == "HummingIndexedExperts")


@pytest.fixture(params=["LoRA", "activation", "f32", "batched", "alltoall_batched", "elastic", "Hopper"])
def unsupported(request, config, pretend_gpu):
    """A word of the reason, and options for `build`."""
    from vllm.config import LoRAConfig

    match request.param:
        case "LoRA":
            config.lora_config = LoRAConfig()
        case "activation":
            return request.param, {"activation": "situ"}
        case "f32":
            return request.param, {"params_dtype": torch.float32}
        case "batched":
            config.kernel_config.moe_backend = "batched_triton"
        case "alltoall_batched":
            config.parallel_config.enable_expert_parallel = True
            config.parallel_config.all2all_backend = request.param
            return request.param, {"dp_size": 2}
        case "elastic":
            config.parallel_config.enable_elastic_ep = True
        case "Hopper":
            pretend_gpu("NVIDIA B200", (10, 0))
    return request.param, {}


def test_fallback(unsupported, log):
    word, options = unsupported
    method = build(**options).routed_experts.quant_method
    assert "process_weights_after_loading" not in vars(method)
    assert word in log.text.partition(f"moejit does not serve {NAME}: ")[2]


def test_required_fails_instead(unsupported, monkeypatch):
    word, options = unsupported
    monkeypatch.setenv("MOEJIT_SERVE", "required")
    with pytest.raises(moejit.Error, match=word):
        build(**options)


def test_a_failed_warm_up_falls_back(log, monkeypatch):
    def fail(*_, **__):
        raise moejit.Error("the driver is too old")

    monkeypatch.setattr(moejit, "warmup", fail)
    assert type(experts_of(load(Checkpoint("fp8-channel")))).__name__ == "TritonOrCutlassExperts"
    assert f"moejit does not serve {NAME}: the driver is too old" in log.text


def test_unknown_format_falls_back(log, monkeypatch):
    awq = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True}
    monkeypatch.setitem(CONFIGS, "awq", awq)
    assert build("awq").routed_experts.quant_method.experts_cls.__name__ == "HummingIndexedExperts"
    assert "does not know the weights of AutoAWQMoEMethod" in log.text


def test_settings_reach_ray_workers_and_the_compile_cache():
    import vllm.envs
    from vllm.ray.ray_env import get_env_vars_to_copy

    assert {name for name in os.environ if name.startswith("MOEJIT_")} <= get_env_vars_to_copy()
    assert vllm.envs.compile_factors()["MOEJIT_SERVE"] == "on"
