"""Runs SGLang's own layer with CPU tensors. Only the answers about the GPU are made up."""

import collections
import contextlib
import os
import subprocess
import sys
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
    situ,
)
from comparisons import save_comparison
from sglang_layers import (
    IN_SGLANG,
    MAX_TOKENS,
    NAME,
    build,
    check,
    fill,
    finish_loading,
    forward,
    load,
)
from torch.nn.functional import gelu, silu

import moejit
from moejit import _core
from moejit._serving import policy
from moejit._serving.won_ranges import layer_key, save_won_ranges

pytestmark = IN_SGLANG


@pytest.fixture
def context():
    from sglang.srt import runtime_context

    return runtime_context


@pytest.fixture
def refines_blocks():
    from sglang.srt.layers.quantization.fp8 import Fp8MoEMethod

    if not hasattr(Fp8MoEMethod, "_tp_weight_block_sizes"):
        pytest.skip("this SGLang cannot load a shard that cuts scale blocks")


def experts_of(layer):
    return (getattr(layer, "scheme", None) or layer.quant_method).runner.fused_func


def assert_selected(layer, setting, log):
    finish_loading(layer)
    if setting == "untuned":
        assert f"moejit serves {NAME}" in log.text and "with configs from" in log.text
    else:
        assert f"moejit does not serve {NAME}: it is not measured against SGLang's triton runner" in log.text
    assert policy.serves(experts_of(layer).ranges, 1) == (setting == "untuned")


@pytest.mark.parametrize("setting", ["untuned", "on"])
def test_selection_for_scout(setting, monkeypatch, log):
    monkeypatch.setenv("MOEJIT_SERVE", setting)
    assert_selected(
        build("fp8-channel", 16, 5120, 8192, tp=8, top_k=1, apply_router_weight_on_input=True), setting, log
    )


@pytest.mark.parametrize("setting", ["untuned", "on"])
def test_selection_for_qwen_with_expert_parallelism(setting, monkeypatch, log):
    monkeypatch.setenv("MOEJIT_SERVE", setting)
    assert_selected(build("fp8-block", 512, 2560, 640, ep=4, top_k=10), setting, log)


@pytest.mark.parametrize(("setting", "blocks"), [("untuned", [32, 32]), ("on", [32, 128])])
def test_selection_for_qwen_with_tensor_parallelism(setting, blocks, monkeypatch, log, refines_blocks):
    monkeypatch.setenv("MOEJIT_SERVE", setting)
    layer = build("fp8-block", 512, 2560, 640, tp=4, top_k=10)
    assert layer.quant_method.weight_block_size == blocks
    assert_selected(layer, setting, log)


@pytest.mark.parametrize("gpu", OTHER_GPUS)
@pytest.mark.parametrize(("kind", "name", "blocks"), [("fp8-block", "fp8_w8a8", [128, 128]), ("bf16", "bf16", None)])
def test_selection_on_other_gpus(kind, name, blocks, gpu, on_evidence, pretend_gpu, log):
    pretend_gpu(gpu, OTHER_GPUS[gpu])
    layer = finish_loading(build(kind, 512, 2560, 640, ep=8, top_k=10))
    assert experts_of(layer).ranges == [] and f"weights on {gpu}; run python -m moejit.vllm compare" in log.text
    save_won_ranges(gpu, layer_key(64, 10, 2560, 640, name, blocks, 512), {"TritonExperts": [(1, 8)]})
    assert experts_of(finish_loading(layer)).ranges == [(1, 8)]


def test_scout_applies_its_router_weight_once():
    from sglang.srt.models.llama4 import Llama4MoE

    checkpoint = Checkpoint("fp8-channel")
    layer = load(checkpoint, top_k=1, apply_router_weight_on_input=True)
    check(layer, checkpoint, router=Llama4MoE.custom_routing_function, on_input=True)


@pytest.mark.parametrize("tp", [2, 4])
def test_qwen_shards_cut_through_scale_blocks(tp, refines_blocks):
    checkpoint, update = (Checkpoint("fp8-block", intermediate=640, seed=seed) for seed in (0, 1))
    layer = load(checkpoint, tp=tp)
    check(layer, checkpoint, tp=tp)
    check(fill(layer, update), update, tp=tp)


@pytest.mark.parametrize(
    ("settings", "name", "value"),
    [
        ("get_model", "load_format", "sharded_state"),
        ("get_model", "load_format", "remote_instance"),
        ("get_model", "weight_cache_mode", "client"),
        ("get_spec", "speculative_draft_load_format", "presharded"),
    ],
)
def test_scales_from_another_process_keep_sglangs_blocks(settings, name, value, context, log, refines_blocks):
    with getattr(context, settings)().override(**{name: value}):
        layer = load(Checkpoint("fp8-block", intermediate=640), tp=4)
    assert layer.quant_method.weight_block_size == [32, 128]
    assert "blocks of [32, 128], w2's of [128, 32]" in log.text and experts_of(layer).ranges == []


def test_scales_that_moejit_refined_are_not_exported(refines_blocks):
    from sglang.srt.model_executor.model_runner_components.weight_exporter import WeightExporter

    exporter = WeightExporter.__new__(WeightExporter)
    exporter.get_model = lambda: build("fp8-block", intermediate=640)
    assert exporter._weight_export_unsupported_reason() is None
    exporter.get_model = lambda: build("fp8-block", intermediate=640, tp=4)
    sent, reason = exporter.send_weights_to_remote_instance(None, None, None)
    assert not sent and "moejit has refined" in reason


def test_static_fp8_weights_the_first_product():
    checkpoint = Checkpoint("fp8-static", gated=False)
    options = {"activation": "relu2", "is_gated": False, "inplace": False}
    layer = fill(build("fp8-static", top_k=1, apply_router_weight_on_input=True, **options), checkpoint)
    # SGLang needs a GPU to reduce each expert's scales to one, which is all that it would do.
    for name in ("w13_input_scale", "w2_input_scale"):
        getattr(layer, name).data = getattr(layer, name).max()
    layer.w13_weight_scale.data = layer.w13_weight_scale[:, 0].contiguous()
    x, logits = random_tokens(MAX_TOKENS, checkpoint)
    matrices = checkpoint.matrices("gate_proj"), checkpoint.matrices("down_proj")
    routes = route(x, logits, 1, False)
    assert_static_rounding(forward(layer, x, logits), x, *routes, *matrices, 0.1, FP8, weights_tokens=False)


def test_mxfp8_is_not_taken_for_fp8_in_blocks(log):
    layer = build("fp8-block")
    layer.quant_method.use_mxfp8 = True
    experts_of(layer).prepare(layer.quant_method.get_triton_quant_info(layer))
    assert "the weights are MXFP8" in log.text and experts_of(layer).ranges == []


@pytest.mark.parametrize("kind", ["bf16", "fp8-channel", "fp8-block"])
def test_formats(kind):
    checkpoint = Checkpoint(kind)
    check(load(checkpoint), checkpoint)


@pytest.mark.parametrize(("kind", "method"), [("int8-channel", "w8a8_int8"), ("gptq", "moe_wna16")])
def test_integer_formats(kind, method):
    checkpoint = Checkpoint(kind)
    check(load(checkpoint, method=method), checkpoint)


def test_int4_with_the_triton_runner(context):
    from sglang.srt.layers.moe.utils import MoeRunnerBackend

    checkpoint = Checkpoint("int4-group")
    with context.get_flags().moe.override(runner_backend=MoeRunnerBackend.TRITON):
        check(load(checkpoint), checkpoint)


@pytest.mark.parametrize(
    ("options", "function"),
    [
        ({"swiglu_limit": 0.5}, gated(clamped_swish(0.5), 0.5)),
        ({"gemm1_clamp_limit": 0.5}, gated(lambda gate: silu(gate).clamp(max=0.5), 0.5)),
        ({"gemm1_alpha": 3.0, "gemm1_clamp_limit": 1.0}, gated(clamped_swish(1, 3), 1, 1, interleaved=True)),
        (
            {"gemm1_alpha": 3.0, "gemm1_beta": 1.0, "gemm1_clamp_limit": 1.0, "gate_up_interleaved": False},
            gated(clamped_swish(1, 3), 1, 1),
        ),
        ({"activation": "gelu"}, gated(gelu)),
        ({"activation": "gelu_tanh"}, gated(gelu_tanh)),
        ({"activation": "relu2"}, gated(relu2)),
        ({"activation": "situ"}, situ(4)),
        ({"activation": "situ", "gemm1_alpha": 0.5, "gemm1_clamp_limit": 1.0}, situ(0.5, 1)),
        ({"activation": "silu", "is_gated": False}, silu),
        ({"activation": "gelu", "is_gated": False}, gelu),
        ({"activation": "relu2", "is_gated": False}, relu2),
    ],
)
def test_activations(options, function):
    checkpoint = Checkpoint("bf16", gated=options.get("is_gated", True))
    check(load(checkpoint, **options), checkpoint, function)


def test_biases():
    checkpoint = Checkpoint("bf16")
    layer = fill(build(with_bias=True), checkpoint)
    biases = [bias.normal_().clone() for bias in (layer.w13_weight_bias, layer.w2_weight_bias)]
    check(finish_loading(layer), checkpoint, biases=biases)


@pytest.mark.parametrize("on_input", [False, True])
def test_scaling_factor_out_of_place(on_input):
    checkpoint = Checkpoint("bf16")
    layer = load(checkpoint, routed_scaling_factor=2.5, inplace=False, top_k=1, apply_router_weight_on_input=on_input)
    check(layer, checkpoint, factor=2.5, on_input=on_input)


def test_expert_parallelism():
    checkpoint = Checkpoint("fp8-block")
    check(load(checkpoint, ep=2), checkpoint, tokens=12, ep=2)


def test_a_rank_that_is_later_given_all_experts_uses_them():
    checkpoint = Checkpoint("bf16")
    layer, whole = load(checkpoint, ep=2), load(checkpoint)
    layer.bind_full_expert_weights({name: getattr(whole, name).data for name in ("w13_weight", "w2_weight")})
    layer._dwdp_bound = False  # Its prefetch needs a GPU.
    check(layer, checkpoint, tokens=12)


def test_a_rank_under_expert_parallelism_gets_the_table_tuned_for_it(log):
    # The interpreter passes for an H100.
    sizes = {"experts": 16, "topk": 2, "hidden": 128, "intermediate": 64, "device_name": "NVIDIA H100 80GB HBM3"}
    report = moejit.tune(**sizes, tp_size=4, enable_expert_parallel=True, tokens=[1], estimate=True)
    load(Checkpoint("bf16", experts=16, intermediate=64), ep=4)
    assert report["file"] in log.text.partition("with configs from")[2]


def test_a_model_gets_the_power_of_two_scales_that_it_asks_for(monkeypatch):
    checkpoint = Checkpoint("fp8-block")
    assert not experts_of(load(checkpoint)).options["power_of_two_scales"]
    monkeypatch.setitem(CONFIGS["fp8-block"], "scale_fmt", "ue8m0")
    layer = load(checkpoint)
    assert experts_of(layer).options["power_of_two_scales"]
    check(layer, checkpoint)


@pytest.mark.parametrize("kind", ["fp8-channel", "nvfp4"])
def test_nothing_compiles_after_loading(kind):
    checkpoint = Checkpoint(kind, hidden=192)  # No other test has compiled this shape.
    layer = load(checkpoint)
    compiles = _core.compile_count()
    for tokens in range(1, MAX_TOKENS + 1):
        check(layer, checkpoint, tokens=tokens)
    assert _core.compile_count() == compiles


def test_a_loader_that_skips_processing_is_served_from_the_first_call():
    checkpoint = Checkpoint("bf16")
    check(fill(build(), checkpoint), checkpoint)


def test_sglang_keeps_the_token_counts_that_it_won(monkeypatch):
    save_comparison("NVIDIA H200", layer_key(4, 2, 128, 128, "bf16", None), [(2, 3)])
    checkpoint, own_counts = Checkpoint("bf16"), []
    layer = load(checkpoint)

    def triton(hidden_states, **_):
        own_counts.append(len(hidden_states))
        return hidden_states

    monkeypatch.setattr("sglang.srt.layers.moe.moe_runner.triton_utils.fused_moe.fused_experts", triton)
    for tokens in (1, 4):
        forward(layer, *random_tokens(tokens, checkpoint))
    for tokens in (2, 3):
        check(layer, checkpoint, tokens=tokens)
    assert own_counts == [1, 4]


@pytest.fixture(
    params=[
        *("LoRA", "mish", "float32", "combines", "cannot read these gguf"),
        *("gemm1_beta=0.5", "gemm1_alpha=3", "swiglu_limit=7"),
    ]
)
def unsupported(request, context):
    """Words of the reason, and options for `build`."""
    options = {
        "mish": {"activation": "mish"},
        "float32": {"params_dtype": torch.float32},
        "combines": {"no_combine": True, "inplace": False},
        "cannot read these gguf": {"kind": "gguf"},
        "gemm1_beta=0.5": {"gemm1_alpha": 3, "gemm1_beta": 0.5, "gemm1_clamp_limit": 1},
        "gemm1_alpha=3": {"gemm1_alpha": 3},
        "swiglu_limit=7": {"activation": "gelu", "swiglu_limit": 7},
    }
    with context.get_lora().override(enable_lora=request.param == "LoRA"):
        yield request.param, options.get(request.param, {})


def start(words, options):
    layer = build(**options)
    # SGLang needs a GPU to prepare its own kernel for these.
    return layer if "gguf" in words else finish_loading(layer)


def test_fallback(unsupported, log):
    start(*unsupported)
    assert unsupported[0] in log.text.partition(f"moejit does not serve {NAME}: ")[2]
    assert "moejit serves" not in log.text


def test_required_fails_instead(unsupported, monkeypatch):
    monkeypatch.setenv("MOEJIT_SERVE", "required")
    with pytest.raises(moejit.Error, match=unsupported[0]):
        start(*unsupported)


ACTOR = """
import os, pickle, sys
try:
    pickle.load(sys.stdin.buffer)()
except TypeError as error:
    # A scheduler needs a GPU, so this one stops in SGLang's constructor, for want of arguments.
    assert "server_args" in str(error)
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
assert os.environ["MOEJIT_SERVE"] == "required" and hasattr(FusedMoE.__init__, "__wrapped__")
"""


def test_ray_actors_get_the_plugin_and_its_settings(installed, monkeypatch):
    cloudpickle = pytest.importorskip("ray.cloudpickle")
    from sglang.srt.ray import engine

    # The class travels as Ray sends it, to a process that lacks the setting as one on another node would.
    actor = cloudpickle.dumps(engine.SchedulerActor.__ray_metadata__.modified_class)
    monkeypatch.delenv("MOEJIT_SERVE")
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
    assert subprocess.run([sys.executable, "-c", ACTOR], input=actor).returncode == 0


def test_nothing_is_hooked_without_a_folder():
    from sglang.srt.layers.moe import topk

    assert not hasattr(topk.capture_routed_experts_if_allowed, "__wrapped__")


@pytest.fixture
def start_scheduler(recordings, monkeypatch):
    """Gives SGLang's scheduler and runner. They need a GPU, so a step only routes the logits that it is given."""
    import _moejit_plugins
    from sglang.srt.layers.moe import topk
    from sglang.srt.managers.scheduler import Scheduler
    from sglang.srt.model_executor.model_runner import ModelRunner
    from sglang.srt.plugins.hook_registry import HookRegistry
    from torch.fx.experimental.proxy_tensor import make_fx

    graphs = {}

    def forward(runner, batch):
        padded = torch.cat([batch.logits, torch.randn(MAX_TOKENS - len(batch.logits), 4)])
        if runner not in graphs:
            # Like a CUDA graph, this replays the operations without the Python around them.
            graphs[runner] = make_fx(lambda x: [router.forward_native(x, x).topk_ids for router in runner.model])(
                padded
            )
        graphs[runner](padded)

    monkeypatch.setattr(ModelRunner, "forward", forward)
    monkeypatch.setattr(ModelRunner, "load_model", lambda _: None)
    for name in ("handle_freeze_gc", "on_idle", "release_host_resources"):
        monkeypatch.setattr(Scheduler, name, lambda *_: None)
    monkeypatch.setattr(topk, "capture_routed_experts_if_allowed", topk.capture_routed_experts_if_allowed)
    monkeypatch.setattr(HookRegistry, "_hooks", collections.defaultdict(list))
    monkeypatch.setattr(HookRegistry, "_patched", set())
    monkeypatch.setattr("moejit.sglang._ray.install", lambda: None)
    _moejit_plugins.sglang()
    HookRegistry.apply_hooks()

    def start(*routers):
        scheduler, runner = Scheduler.__new__(Scheduler), ModelRunner.__new__(ModelRunner)
        runner.model, runner.device, runner.is_draft_worker = torch.nn.ModuleList(routers), "cpu", False
        scheduler.tp_worker = types.SimpleNamespace(model_runner=runner)
        runner.load_model()
        run_step(scheduler, 7)
        scheduler.handle_freeze_gc(None)
        return scheduler

    return start


def make_router(top_k=2, sign=1, **options):
    from sglang.srt.layers.moe.topk import TopK

    def routing(hidden_states, gating_output, topk, renormalize):
        return route(hidden_states, sign * gating_output, topk, renormalize)

    return TopK(top_k, layer_id=0, custom_routing_function=routing, **options)


def run_step(scheduler, tokens, request="a"):
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch

    batch = ForwardBatch.__new__(ForwardBatch)
    assert {"rids", "global_num_token_non_padded_cpu"} <= ForwardBatch.__dataclass_fields__.keys()
    batch.rids, batch.global_num_token_non_padded_cpu, batch.logits = [request], tokens, torch.randn(tokens, 4)
    scheduler.tp_worker.model_runner.forward(batch)
    return batch.logits


@pytest.mark.parametrize("end", ["on_idle", "release_host_resources"])
def test_only_real_tokens_are_recorded(end, start_scheduler, recordings, monkeypatch):
    import numpy

    scheduler = start_scheduler(make_router(), make_router(sign=-1))
    first = run_step(scheduler, 5)
    run_step(scheduler, 1, "HEALTH_CHECK_1")
    run_step(scheduler, 0)
    logits = torch.cat([first, run_step(scheduler, 2)])
    if end == "on_idle":
        monkeypatch.setattr("time.monotonic", lambda: 1e12)
    getattr(scheduler, end)()
    expected = route(None, torch.cat([logits, -logits]), 2, False)[1]
    assert numpy.load(recordings / "routing-dp0-pp0.npy").tolist() == expected.tolist()


@pytest.mark.parametrize(("ranks", "files"), [({"attn_tp_rank": 1}, []), ({"dp_rank": 1}, ["routing-dp1-pp0.npy"])])
def test_each_rank_with_its_own_tokens_has_a_file(ranks, files, start_scheduler, recordings, context):
    with context.get_parallel().override(**ranks):
        scheduler = start_scheduler(make_router())
    run_step(scheduler, 5)
    scheduler.release_host_resources()
    assert [path.name for path in recordings.glob("*")] == files


@pytest.mark.parametrize("words", ["data-parallel", "context", "speculative", "torch.compile", "top-k", "to itself"])
def test_recording_is_refused(words, start_scheduler, recordings, context, log):
    from sglang.srt.layers.moe.topk import TopKOutputFormat

    options = {"top-k": {"top_k": 1}, "to itself": {"output_format": TopKOutputFormat.BYPASSED}}.get(words, {})
    setting = {
        "data-parallel": lambda: context.get_parallel().override(attn_dp_size=2),
        "context": lambda: context.get_parallel().override(attn_cp_size=2),
        "speculative": lambda: context.get_spec().override(speculative_algorithm="EAGLE"),
        "torch.compile": lambda: context.get_exec().graph.override(enable_torch_compile=True),
    }.get(words, contextlib.nullcontext)
    with setting():
        scheduler = start_scheduler(make_router(), make_router(**options))
    run_step(scheduler, 5)
    scheduler.release_host_resources()
    assert words in log.text.partition("moejit does not record routing: ")[2]
    assert not recordings.exists()
