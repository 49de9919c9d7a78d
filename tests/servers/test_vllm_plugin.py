"""Which layers the plug-in takes over in vLLM, how it runs them, and how it records their routing."""

import contextlib
import math
import os
import re
import types

import pytest
import torch
from checkpoints import (
    CONFIGS,
    FP8,
    OTHER_GPUS,
    Checkpoint,
    assert_static_rounding,
    clamped_swish,
    gated,
    gelu_tanh,
    random_tokens,
    relu2,
    route,
)
from comparisons import save_comparison
from torch.nn.functional import gelu, silu
from vllm_layers import (
    IN_VLLM,
    MAX_TOKENS,
    NAME,
    build,
    check,
    experts_of,
    fill,
    finish_loading,
    forward,
    load,
    model_config,
    online,
    reason_in,
    reload,
)

import moejit
from moejit import _core
from moejit._serving.won_ranges import layer_key

pytestmark = IN_VLLM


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
def test_selection_for_real_models(model, tp, own, blocks, gpu, on_evidence, pretend_gpu, log):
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
        assert reason_in(log).startswith(f"it is not measured against {own} for fp8_w8a8 ")


@pytest.mark.parametrize("gpu", OTHER_GPUS)
@pytest.mark.parametrize("kind", ["fp8-block", "bf16"])
@pytest.mark.parametrize("compared", [False, True])
def test_selection_for_qwen_on_other_gpus(compared, kind, gpu, on_evidence, pretend_gpu, config, log):
    pretend_gpu(gpu, OTHER_GPUS[gpu])
    key = layer_key(512, 10, 2560, 160, *(("bf16", None) if kind == "bf16" else ("fp8_w8a8", [32, 32])))
    if kind != "bf16" and "A100" in gpu:
        # vLLM itself has no weight-only kernel for shards that cut scale blocks.
        config.parallel_config.enable_expert_parallel = True
        key = layer_key(128, 10, 2560, 640, "fp8_w8a16", [128, 128], 512)
    if compared:
        save_comparison(gpu, key, [(1, MAX_TOKENS)])
    layer = build(kind, 512, 2560, 640, tp_size=4, top_k=10)
    if compared:
        assert type(experts_of(finish_loading(layer))).__name__ == "MoejitExperts"
        assert f"moejit serves {NAME} ({key}) at all token counts" in log.text
    else:
        assert "process_weights_after_loading" not in vars(layer.routed_experts.quant_method)
        assert f"weights on {gpu}; run python -m moejit.vllm compare" in reason_in(log)


@pytest.mark.parametrize("gpu", OTHER_GPUS)
@pytest.mark.parametrize(("kind", "tp"), [("fp8-block", 4), ("fp8-channel", 1), ("bf16", 1)])
def test_forward_on_other_gpus(kind, tp, gpu, pretend_gpu, config, monkeypatch):
    pretend_gpu(gpu, OTHER_GPUS[gpu])
    monkeypatch.setenv("MOEJIT_SERVE", "untuned")
    width = None
    if tp > 1 and "A100" in gpu:
        # vLLM then deals out whole scale blocks, and the first of four ranks gets two of the five.
        config.kernel_config.moe_backend, width = "marlin", 256
    checkpoint = Checkpoint(kind, intermediate=640 if tp > 1 else 128)
    check(load(checkpoint, tp_size=tp), checkpoint, tp=tp, width=width)


def test_static_fp8_is_weight_only_on_an_a100(pretend_gpu, monkeypatch):
    pretend_gpu("NVIDIA A100", (8, 0))
    monkeypatch.setenv("MOEJIT_SERVE", "untuned")
    checkpoint = Checkpoint("fp8-static", gated=False)
    layer = load(checkpoint, activation="relu2_no_mul", ckpt_names=("gate_proj", "down_proj", None))
    assert experts_of(layer).options["use_fp8_w8a16"]
    check(layer, checkpoint, relu2)


@pytest.mark.parametrize("tokens", [1, MAX_TOKENS])
@pytest.mark.parametrize("kind", ["bf16", "fp8-channel", "fp8-block", "int4-group"])
def test_scout_applies_its_router_weight_once(kind, tokens):
    checkpoint, options = Checkpoint(kind), scout_options()
    layer = load(checkpoint, **options)
    check(layer, checkpoint, tokens=tokens, router=options["custom_routing_function"], on_input=True)


def test_a_router_weight_on_the_input_leaves_the_bias_alone():
    checkpoint, options = Checkpoint("bf16"), scout_options()
    layer = fill(build(has_bias=True, **options), checkpoint)
    biases = [bias.normal_().clone() for bias in (layer.routed_experts.w13_bias, layer.routed_experts.w2_bias)]
    check(finish_loading(layer), checkpoint, router=options["custom_routing_function"], on_input=True, biases=biases)


def test_vllms_kernel_gets_weighted_tokens_in_the_batches_that_it_keeps(monkeypatch):
    save_comparison("NVIDIA H200", layer_key(4, 1, 128, 128, "fp8_w8a8", None), [(2, MAX_TOKENS)])
    checkpoint, options = Checkpoint("fp8-channel"), scout_options()
    layer, router, calls = load(checkpoint, **options), options["custom_routing_function"], []
    monkeypatch.setattr("vllm._custom_ops.scaled_fp8_quant", lambda x, *_, **__: (x.to(FP8), "scales"))
    monkeypatch.setattr(experts_of(layer).other, "apply", lambda **call: calls.append(call))

    x, logits = random_tokens(1, checkpoint)
    forward(layer, x, logits)
    weights, _ = router(x, logits, 1, False)
    assert torch.equal(calls[0]["hidden_states"].float(), (x * weights.bfloat16()).to(FP8).float())
    check(layer, checkpoint, router=router, on_input=True)


@pytest.mark.parametrize("tp", [2, 4])
def test_qwen_shards_cut_through_scale_blocks(tp):
    checkpoint = Checkpoint("fp8-block", intermediate=640)
    check(load(checkpoint, tp_size=tp), checkpoint, tp=tp)


@pytest.mark.parametrize("config_json", [CONFIGS["fp8-static"], {"quant_method": "modelopt", "quant_algo": "FP8"}])
def test_static_fp8(config_json, monkeypatch):
    monkeypatch.setitem(CONFIGS, "fp8-static", config_json)
    # vLLM needs a GPU to merge the scales of gate and up, so this layer has no gate, like Nemotron's.
    checkpoint = Checkpoint("fp8-static", gated=False)
    layer = load(checkpoint, activation="relu2_no_mul", ckpt_names=("gate_proj", "down_proj", None))
    check(layer, checkpoint, relu2)


def test_static_fp8_weights_the_tokens_before_it_rounds_them():
    checkpoint = Checkpoint("fp8-static", gated=False)
    options = {"activation": "relu2_no_mul", "ckpt_names": ("gate_proj", "down_proj", None)}
    layer = load(checkpoint, top_k=1, apply_router_weight_on_input=True, **options)
    x, logits = random_tokens(MAX_TOKENS, checkpoint)
    matrices = checkpoint.matrices("gate_proj"), checkpoint.matrices("down_proj")
    routes = route(x, logits, 1, False)
    assert_static_rounding(forward(layer, x, logits), x, *routes, *matrices, 0.1, FP8, weights_tokens=True)


@pytest.mark.parametrize("ranges", [None, [(2, MAX_TOKENS)]])
def test_static_int8_weights_the_first_product_as_triton_does(ranges, monkeypatch):
    from vllm.model_executor.layers.fused_moe.config import int8_w8a8_moe_quant_config
    from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts
    from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEKernel
    from vllm.model_executor.layers.quantization.utils.quant_utils import kInt8StaticTensorSym

    from moejit.vllm._experts import MoejitExperts

    # Only Quark's method has static int8, and moejit does not know it, so this layer gets its scales by hand.
    checkpoint = Checkpoint("int8-channel", gated=False)
    options = {"activation": "relu2_no_mul", "ckpt_names": ("gate_proj", "down_proj", None)}
    layer = load(checkpoint, top_k=1, apply_router_weight_on_input=True, **options)
    module, dynamic = layer.routed_experts, layer.routed_experts.quant_method.moe_kernel
    weight_scale, scale = 0.004, 0.08
    scales = [torch.full((4,), weight_scale)] * 2 + [torch.tensor([scale])] * 2
    configs = module.moe_config, int8_w8a8_moe_quant_config(*scales)
    triton, experts = TritonExperts(*configs, activation_key=kInt8StaticTensorSym), MoejitExperts(*configs)
    experts.serve(module, dynamic.fused_experts.layer, None, ranges, triton)
    module.quant_method.moe_kernel = FusedMoEKernel(dynamic.prepare_finalize, experts)
    assert experts.router_weight_application() == triton.router_weight_application()

    x, logits = random_tokens(MAX_TOKENS, checkpoint)
    if ranges:
        calls = []
        monkeypatch.setattr(triton, "apply", lambda **call: calls.append(call))
        forward(layer, x[:1], logits[:1])
        assert torch.equal(calls[0]["hidden_states"], x[:1]) and calls[0]["a1q_scale"] is None
    matrices = module.w13_weight * weight_scale, module.w2_weight * weight_scale
    routes = route(x, logits, 1, False)
    assert_static_rounding(forward(layer, x, logits), x, *routes, *matrices, scale, torch.int8, weights_tokens=False)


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


@pytest.mark.parametrize(("asked", "allowed"), [(True, True), (True, False), (False, True)])
def test_a_model_gets_the_power_of_two_scales_that_it_asks_for(asked, allowed, config, monkeypatch):
    monkeypatch.setenv("VLLM_USE_DEEP_GEMM_E8M0", str(int(allowed)))
    checkpoint = Checkpoint("fp8-block")
    quantization = CONFIGS["fp8-block"] | ({"scale_fmt": "ue8m0"} if asked else {})
    config.model_config = model_config(quantization_config=quantization)
    layer = load(checkpoint)
    assert experts_of(layer).options["power_of_two_scales"] == (asked and allowed)
    check(layer, checkpoint)


@pytest.mark.parametrize(
    ("kind", "name"), [("fp8-block", "fp8_w8a8"), ("fp8-block", "fp8_w8a16"), ("fp8-channel", "fp8_w8a16")]
)
def test_a_call_takes_vllms_quant_config_and_activation(kind, name):
    from vllm.model_executor.layers.fused_moe import config as configs
    from vllm.model_executor.layers.fused_moe.activation import MoEActivation

    checkpoint = Checkpoint(kind, intermediate=256)
    tensors, blocks = checkpoint.stacked(), kind == "fp8-block"
    scales = [tensors[f"{matrix}_weight_scale" + "_inv" * blocks] for matrix in ("w13", "w2")]
    make = getattr(configs, f"{name}_moe_quant_config")
    quant_config = make(*scales, block_shape=[128, 128] if blocks else None, gemm1_clamp_limit=0.5)
    x, logits = random_tokens(5, checkpoint)
    routes, weights = route(x, logits, 2, False), (tensors["w13_weight"], tensors["w2_weight"])
    result = moejit.fused_experts(
        x, *weights, *routes, activation=MoEActivation.SWIGLUOAI_UNINTERLEAVE, quant_config=quant_config
    )
    checkpoint.assert_close(result, checkpoint.expected(x, *routes, gated(clamped_swish(0.5), 0.5)))


def test_a_call_refuses_a_quant_config_of_flashinfers():
    from vllm.model_executor.layers.fused_moe.config import fp8_w8a8_moe_quant_config

    weights, scales = torch.zeros(4, 128, 128, dtype=FP8), torch.ones(4)
    x, logits = random_tokens(5, Checkpoint("bf16"))
    quant_config = fp8_w8a8_moe_quant_config(scales, scales, g1_alphas=scales, g2_alphas=scales)
    with pytest.raises(moejit.ArgumentError, match="g1_alphas"):
        moejit.fused_experts(x, weights, weights, *route(x, logits, 2, False), quant_config=quant_config)


def test_batch_invariance(monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    checkpoint = Checkpoint("fp8-block")
    layer = load(checkpoint)
    assert experts_of(layer).options["batch_invariant"]
    x, logits = random_tokens(MAX_TOKENS, checkpoint)
    assert torch.equal(forward(layer, x, logits)[:1], forward(layer, x[:1], logits[:1]))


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


def test_the_quant_methods_limit_overrides_the_layers():
    checkpoint = Checkpoint("mxfp4")
    layer = build("mxfp4", method="gpt_oss_mxfp4", swiglu_limit=0.5)
    layer.routed_experts.load_state_dict(checkpoint.stacked(), strict=False)
    assert experts_of(finish_loading(layer)).activation_config.clamp_limit == 7
    check(layer, checkpoint, gated(clamped_swish(7), 7))


def test_a_hook_on_each_routes_result_is_refused():
    checkpoint = Checkpoint("bf16")
    layer = load(checkpoint)
    experts_of(layer).post_gemm2_hook = lambda *_: None
    with pytest.raises(moejit.Error, match="each route's result"):
        forward(layer, *random_tokens(5, checkpoint))


def test_gpt_oss_is_served_in_shards_padded_to_whole_groups():
    layer = build("mxfp4", intermediate=96, method="gpt_oss_mxfp4", activation="swigluoai", tp_size=2)
    assert experts_of(finish_loading(layer)).layer.intermediate == 64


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

    save_comparison("NVIDIA H200", layer_key(4, 2, 128, 128, "fp8_w8a8", None), [(2, 3), (9, 99)])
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
    save_comparison("NVIDIA H200", layer_key(4, 2, 128, 128, "int4_w4a16", [0, 32]), [(1, last)])
    assert build("int4-group").routed_experts.quant_method.experts_cls.__name__ == kernel
    assert ("cannot share its weights" in log.text) == (kernel == "HummingIndexedExperts")


@pytest.fixture
def flashinfer(config, monkeypatch):
    """Has vLLM choose FlashInfer for bf16, as on a real H200. That swaps gate and up, and keeps every shape."""
    from vllm.model_executor.layers.fused_moe.experts.flashinfer_cutlass_moe import FlashInferExperts

    monkeypatch.setattr(FlashInferExperts, "_supports_current_device", staticmethod(lambda: True))
    config.kernel_config.moe_backend = "flashinfer_cutlass"


def name_model(monkeypatch, model_type):
    monkeypatch.setattr("moejit.vllm._selection._model", lambda: types.SimpleNamespace(model_type=model_type))


@pytest.fixture(
    params=[
        *("ipc_cache", "model_share", "modelexpress", "sharded_state", "runai_streamer_sharded", "tensorizer"),
        *("a_plugins_loader", "draft", "peers", "glm5_next", "zaya", "monokernel"),
    ]
)
def fixed_layout(request, config, monkeypatch):
    """Sets up something that relies on the layout of the kernel that vLLM chose, and gives words of the reason."""
    from vllm.config import LoadConfig

    match request.param:
        case "draft":
            draft = types.SimpleNamespace(draft_load_config=LoadConfig(load_format="ipc_cache"))
            monkeypatch.setattr(config, "speculative_config", draft)
            return "ipc_cache"
        case "peers":
            config.model_share_config = pytest.importorskip("vllm.config.model_share").ModelShareConfig()
        case "glm5_next" | "zaya":
            name_model(monkeypatch, request.param)
            return "own kernels"
        case "monokernel":
            config.additional_config = {"decode_backend": "latency_specialized"}
        case load_format:
            config.load_config.load_format = load_format
    return request.param


def test_a_layout_that_others_rely_on_is_kept(fixed_layout, flashinfer, log):
    method = build().routed_experts.quant_method
    assert method.experts_cls.__name__ == "FlashInferExperts"
    assert "process_weights_after_loading" not in vars(method)
    assert fixed_layout in reason_in(log) and "--moe-backend triton" in reason_in(log)


@pytest.mark.parametrize("kind", ["mxfp4", "int4-group", "fp8-channel", "nvfp4", "mxfp8", "awq"])
def test_converted_weights_of_other_formats_are_left_to_vllm(kind, config, pretend_gpu, monkeypatch):
    pretend_gpu("NVIDIA A100", (8, 0))
    monkeypatch.setenv("MOEJIT_SERVE", "required")
    config.load_config.load_format = "ipc_cache"
    with pytest.raises(moejit.Error, match="ipc_cache may bring weights in the layout of"):
        build(kind)


def test_cached_weights_are_served_if_vllms_own_layout_is_plain(config):
    from vllm.model_executor.utils import weights_already_processed

    config.load_config.load_format, config.kernel_config.moe_backend = "ipc_cache", "triton"
    checkpoint = Checkpoint("bf16")
    with weights_already_processed():
        layer = load(checkpoint)
    check(layer, checkpoint)


def test_converted_weights_that_no_setting_announced_are_refused(flashinfer):
    from vllm.model_executor.utils import weights_already_processed

    with weights_already_processed(), pytest.raises(moejit.Error, match="converted for vLLM's kernel"):
        load(Checkpoint("bf16"))


def test_a_reload_in_checkpoint_format_keeps_the_plain_layout(flashinfer, config):
    first, second = Checkpoint("bf16"), Checkpoint("bf16", seed=1)
    check(reload(first, second, config), second)


@pytest.mark.parametrize("backend", ["triton", "flashinfer_cutlass"])
def test_a_reload_in_kernel_format_needs_vllms_own_layout(backend, flashinfer, config):
    from vllm.model_executor.model_loader.reload.inplace import reload_weights

    config.kernel_config.moe_backend = backend
    first, second = Checkpoint("bf16"), Checkpoint("bf16", seed=1)
    layer = load(first)
    config.model_config = types.SimpleNamespace(quantization=None)
    tensors = [(f"routed_experts.{name}", tensor) for name, tensor in second.stacked().items()]
    refused = backend != "triton"
    with pytest.raises(moejit.Error, match="checkpoint's format") if refused else contextlib.nullcontext():
        reload_weights(config, layer, tensors, None, is_checkpoint_format=False)
    config.model_config = None
    check(layer, first if refused else second)


@pytest.fixture(
    params=[
        *("LoRA", "own code", "float32", "batched", "alltoall_batched", "elastic", "capability", "route", "Flint"),
        *("swiglu_alpha", "swiglu_beta", "swiglu_limit", "cuts MXFP4 groups", "cuts NVFP4 groups", "cuts MXFP8 groups"),
    ]
)
def unsupported(request, config, pretend_gpu, monkeypatch):
    """A word of the reason, and options for `build`."""
    from vllm.config import LoRAConfig
    from vllm.model_executor.layers.fused_moe import RoutedExperts

    match request.param:
        case "LoRA":
            config.lora_config = LoRAConfig()
        case "own code":
            return request.param, {"routed_experts_cls": type("OwnExperts", (RoutedExperts,), {})}
        case "float32":
            return request.param, {"params_dtype": torch.float32}
        case "batched":
            config.kernel_config.moe_backend = "batched_triton"
        case "alltoall_batched":
            config.parallel_config.enable_expert_parallel = True
            config.parallel_config.all2all_backend = request.param
            return request.param, {"dp_size": 2}
        case "elastic":
            config.parallel_config.enable_elastic_ep = True
        case "capability":
            pretend_gpu("Orin", (8, 7))
        case "route":
            name_model(monkeypatch, "ergo")
        case "Flint":
            name_model(monkeypatch, "flint")
        case "swiglu_alpha":
            return request.param, {"activation": "swigluoai", "swiglu_alpha": 1.0}
        case "swiglu_beta":
            return request.param, {"swiglu_beta": 1.0}
        case "swiglu_limit":
            return request.param, {"activation": "gelu", "swiglu_limit": 7.0}
        case "cuts MXFP4 groups":
            return request.param, {"kind": "mxfp4", "intermediate": 96, "tp_size": 2}
        case "cuts NVFP4 groups":
            return request.param, {"kind": "nvfp4", "intermediate": 48, "tp_size": 2}
        case "cuts MXFP8 groups":
            return request.param, {"kind": "mxfp8-ct", "intermediate": 96, "tp_size": 2}
    return request.param, {}


def test_fallback(unsupported, log):
    word, options = unsupported
    method = build(**options).routed_experts.quant_method
    assert "process_weights_after_loading" not in vars(method)
    assert word in reason_in(log)
    assert not re.search(r"[a-z]Experts|MoE|Method", reason_in(log)), "it names a class"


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


def test_a_failed_warm_up_stops_the_server_if_no_other_kernel_reads_the_weights(monkeypatch):
    def fail(*_, **__):
        raise moejit.Error("the driver is too old")

    monkeypatch.setattr(moejit, "warmup", fail)
    with pytest.raises(moejit.Error, match="the driver is too old; set MOEJIT_SERVE=off"):
        load(Checkpoint("nvfp4"))


@pytest.mark.parametrize("how", ["glm5_next", "latency_specialized"])
def test_a_models_own_decode_kernels_stay_unless_the_user_says(how, on_evidence, config, log, monkeypatch):
    if how == "glm5_next":
        name_model(monkeypatch, how)
    else:
        config.additional_config = {"decode_backend": how}
    checkpoint = Checkpoint("fp8-block")
    assert type(experts_of(load(checkpoint))).__name__ == "TritonExperts"
    assert "which serving would switch off" in reason_in(log)
    monkeypatch.setenv("MOEJIT_SERVE", "untuned")
    check(load(checkpoint, prefix="model.layers.1.mlp.experts"), checkpoint)


def test_settings_reach_ray_workers_and_the_compile_cache(on_evidence):
    import vllm.envs
    from vllm.ray.ray_env import get_env_vars_to_copy

    assert {name for name in os.environ if name.startswith("MOEJIT_")} <= get_env_vars_to_copy()
    assert vllm.envs.compile_factors()["MOEJIT_SERVE"] == "on"


def test_the_compile_cache_tells_a_served_layer_from_the_same_one_left_to_vllm(config, on_evidence, pretend_gpu):
    from vllm.compilation.caching import compute_env_and_config_hashes

    def start():
        config.compilation_config.static_forward_context.clear()
        layer = build("mxfp4", hidden=192, method="gpt_oss_mxfp4", activation="swigluoai")
        environment_hash, *_ = compute_env_and_config_hashes(config)
        return layer.moe_config.hidden_dim, environment_hash

    pretend_gpu("NVIDIA H20", (9, 0))
    config.kernel_config.moe_backend = "marlin"
    padded_size, first_key = start()
    comparison = save_comparison("NVIDIA H20", layer_key(4, 2, 192, 128, "mxfp4_w4a16", None), [(1, MAX_TOKENS)])
    size, second_key = start()
    assert size != padded_size and second_key != first_key
    comparison.unlink()
    assert start() == (padded_size, first_key)


def ids_of(*logits):
    return route(None, torch.cat(logits), 2, False)[1].tolist()


@pytest.fixture
def start_worker(recordings, config, monkeypatch):
    """Gives vLLM's worker. Its runner needs a GPU, so there a step only routes the logits that it is given."""
    import _moejit_plugins
    import vllm.envs
    from torch.fx.experimental.proxy_tensor import make_fx
    from vllm.forward_context import set_forward_context
    from vllm.v1.worker.gpu.input_batch import InputBatch, InputBuffers
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner
    from vllm.v1.worker.gpu_worker import Worker
    from vllm.v1.worker.worker_base import WorkerBase

    monkeypatch.setattr(WorkerBase, "__init__", WorkerBase.__init__)
    monkeypatch.delitem(vllm.envs.environment_variables, "MOEJIT_SERVE")
    _moejit_plugins.vllm()
    graphs = {}

    def prepare_inputs(runner, output):
        buffers = InputBuffers(1, MAX_TOKENS, torch.device("cpu"))
        return InputBatch.make_dummy(1, output.total_num_scheduled_tokens, buffers)

    def execute_model(runner, output, intermediate_tensors=None, dummy_run=False):
        if not dummy_run:
            runner.prepare_inputs(output)
        padded = torch.cat([output.logits, torch.randn(MAX_TOKENS - len(output.logits), 4)])
        if runner not in graphs:
            # Like a CUDA graph, this replays the operations without the Python around them.
            with set_forward_context(None, config, num_tokens=MAX_TOKENS):
                graphs[runner] = make_fx(lambda logits: runner.model.router.select_experts(logits, logits))(padded)
        graphs[runner](padded)

    monkeypatch.setattr(GPUModelRunner, "prepare_inputs", prepare_inputs)
    monkeypatch.setattr(GPUModelRunner, "execute_model", execute_model)
    monkeypatch.setattr(Worker, "load_model", lambda _: None)
    monkeypatch.setattr(Worker, "compile_or_warm_up_model", lambda worker: run_step(worker, 7))
    monkeypatch.setattr(Worker, "annotate_profile", lambda *_: contextlib.nullcontext())
    monkeypatch.setattr(Worker, "shutdown", lambda _: None)

    def start(layer):
        sizes = {"get_total_num_hidden_layers": 2, "get_num_experts": 4, "get_num_experts_per_tok": 2}
        config.model_config = types.SimpleNamespace(
            hf_text_config=types.SimpleNamespace(model_type="test"),
            is_moe=True,
            **{name: lambda size=size: size for name, size in sizes.items()},
        )
        worker = Worker.__new__(Worker)
        WorkerBase.__init__(worker, config, 0, 0, "")
        worker.model_runner = runner = GPUModelRunner.__new__(GPUModelRunner)
        runner.model, runner.is_pooling_model = layer, False
        worker._pp_send_work = worker._pp_transport = worker.iteration_timer = None
        worker.load_model()
        worker.compile_or_warm_up_model()
        return worker

    return start


def run_step(worker, tokens, dummy=False):
    output = types.SimpleNamespace(total_num_scheduled_tokens=tokens, logits=torch.randn(tokens, 4))
    if dummy:
        worker.model_runner.execute_model(output, dummy_run=True)
    else:
        worker.execute_model(output)
    return output.logits


@pytest.mark.parametrize("expert_parallel", [False, True])
def test_only_real_tokens_are_recorded(expert_parallel, start_worker, recordings, config):
    import numpy

    config.parallel_config.enable_expert_parallel = expert_parallel
    config.parallel_config.data_parallel_index = 3
    worker = start_worker(build(tp_size=2))
    first = run_step(worker, 5)
    run_step(worker, 9, dummy=True)
    second = run_step(worker, 2)
    worker.shutdown()
    assert numpy.load(recordings / "routing-dp3-pp0.npy").tolist() == ids_of(first, second)


def test_ranks_with_the_same_tokens_write_nothing(start_worker, recordings, monkeypatch):
    from vllm.distributed import get_tp_group

    layer = build()
    monkeypatch.setattr(get_tp_group(), "rank_in_group", 1)
    worker = start_worker(layer)
    run_step(worker, 5)
    worker.shutdown()
    assert layer.router.capture_fn and not recordings.exists()


@pytest.mark.parametrize("words", ["context parallelism", "fast prefill", "elastic", "only hook", "top-2", "exists"])
def test_recording_is_refused(words, start_worker, recordings, config, log):
    layer = build(top_k=1 if words == "top-2" else 2)
    config.parallel_config.prefill_context_parallel_size = 2 if words == "context parallelism" else 1
    config.cache_config.kv_sharing_fast_prefill = words == "fast prefill"
    config.parallel_config.enable_elastic_ep = words == "elastic"
    config.aux_output_config.enable_return_routed_experts = words == "only hook"
    if words == "exists":
        recordings.touch()
    worker = start_worker(layer)
    run_step(worker, 5)
    worker.shutdown()
    assert words in log.text.partition("moejit does not record routing: ")[2]
    assert not recordings.is_dir()


def test_nothing_is_hooked_without_a_folder():
    from vllm.v1.worker.worker_base import WorkerBase

    assert WorkerBase.__init__.__module__ == WorkerBase.__module__
