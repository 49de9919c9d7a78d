"""Every experts class of the installed transformers gives what its eager forward gives, or is refused."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
import torch
import transformers
from layers import make_layer
from test_transformers import miss, quantize
from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear

import moejit.transformers

FAMILIES = {
    name: path.parent.name
    for path in sorted(Path(transformers.__file__).parent.glob("models/*/modeling_*.py"))
    for name in re.findall(r"^@use_experts_implementation.*\nclass (\w+)", path.read_text(), re.M)
}
REFUSED = {
    "ErgoExperts": "a norm after each expert",
    "MuseSparkExperts": "a norm after each expert",
}
TRANSPOSED = {"AriaExperts", "GptOssExperts", "OpenAIPrivacyFilterExperts"}
# transformers itself cannot build an FP8Experts from these families' configs.
NO_FP8 = {"Ernie4_5_VLMoeMoeExperts", "Lfm2MoeExperts", "NemotronHExperts"}
SIZES = {
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"], 4),
    **dict.fromkeys(["hidden_size", "moe_hidden_size"], 64),
    **dict.fromkeys(["intermediate_size", "moe_intermediate_size", "expert_ffn_hidden_size"], 32),
}


def make_experts(name, **fields):
    """From the family's default config, but small. A class with a limit for each layer gets layer 1's."""
    family = FAMILIES[name]
    kind = getattr(import_module(f"transformers.models.{family}.modeling_{family}"), name)
    configs = import_module(f"transformers.models.{family}.configuration_{family}")
    parameters = inspect.signature(kind.__init__).parameters
    options = {key: value for key, value in {"layer_idx": 1, "intermediate_size": 32}.items() if key in parameters}
    talker = "Talker" in name
    config = next(
        config
        for config in (getattr(configs, each)() for each in configs.__all__ if ("Talker" in each) == talker)
        if any(hasattr(config, field) for field in SIZES if field.endswith("experts"))
    )
    sizes = {field: size for field, size in SIZES.items() if isinstance(getattr(config, field, ""), int | None)}
    for field, value in (sizes | fields).items():
        setattr(config, field, value)
    experts = kind(config, **options)
    torch.manual_seed(0)
    for weights in experts.requires_grad_(False).parameters():
        weights.normal_(std=0.15)
    return experts


def run(experts, implementation, dtype, device="cpu"):
    """The largest tokens reach the clamps and soft caps. FP8 holds these inputs exactly."""
    layer = make_layer("bf16", device, 6, hidden=64, intermediate=32)
    x = layer["hidden_states"].sign() * torch.tensor([[0.25], [1], [1], [4], [16], [32]], device=device)
    experts.config._experts_implementation = implementation
    return experts(x.to(dtype), layer["topk_ids"].long(), layer["topk_weights"])


def assert_matches_eager(experts, device="cpu"):
    ours = run(experts.to(device, torch.float16), "moejit", torch.float16, device)
    assert miss(ours, run(experts.float(), "eager", torch.float32, device)) < 0.001


def as_fp8(experts):
    """Replaces experts as from_pretrained does, and rounds their own weights to the same values."""
    model = torch.nn.ModuleDict({"mlp": torch.nn.ModuleDict({"experts": experts})})
    model.config = experts.config
    settings = transformers.FineGrainedFP8Config(weight_block_size=(32, 32))
    replacement = replace_with_fp8_linear(model, [], settings).mlp.experts
    for name, weights in experts.named_parameters(recurse=False):
        values, scales, weights.data = quantize(weights, 32, 32)
        setattr(replacement, name, torch.nn.Parameter(values, requires_grad=False))
        setattr(replacement, f"{name}_scale_inv", torch.nn.Parameter(scales, requires_grad=False))
    return replacement


def test_the_families_are_found():
    assert len(FAMILIES) > 70
    assert {"MixtralExperts", *REFUSED, *TRANSPOSED, *NO_FP8} <= set(FAMILIES)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in REFUSED])
def test_a_family_matches_its_eager_forward(name, device):
    assert_matches_eager(make_experts(name), device)


@pytest.mark.parametrize("name", REFUSED)
def test_a_family_is_refused(name):
    with pytest.raises(moejit.ArgumentError, match=f"{name}: .*{REFUSED[name]}"):
        run(make_experts(name).half(), "moejit", torch.float16)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in {*REFUSED, *TRANSPOSED, *NO_FP8}])
def test_a_family_in_fp8_matches_its_own_class(name):
    experts = make_experts(name)
    ours = run(as_fp8(experts), "moejit", torch.bfloat16)
    assert miss(ours, run(experts, "eager", torch.float32)) < 0.1


def test_a_norm_that_fp8_experts_drops_is_refused():
    with pytest.raises(moejit.ArgumentError, match="stands for MuseSparkExperts, and it has a norm"):
        run(as_fp8(make_experts("MuseSparkExperts")), "moejit", torch.bfloat16)


def test_a_layout_that_fp8_experts_drops_is_refused():
    with pytest.raises(
        moejit.ArgumentError, match="stands for AriaExperts, and FP8Experts does not have its transposed"
    ):
        run(as_fp8(make_experts("AriaExperts", num_local_experts=4)), "moejit", torch.bfloat16)


def test_a_gate_that_fp8_experts_gets_wrong_is_refused():
    """It reads `swiglu_limit` from any config, and Mixtral's own class has no limit."""
    with pytest.raises(moejit.ArgumentError, match="stands for MixtralExperts, and FP8Experts does not have its gate"):
        run(as_fp8(make_experts("MixtralExperts", swiglu_limit=50.0)), "moejit", torch.bfloat16)


@pytest.mark.parametrize(
    ("name", "fields", "options"),
    [
        ("Qwen3MoeExperts", {}, {"activation": "silu"}),
        ("Qwen3MoeExperts", {"hidden_act": "gelu"}, {"activation": "gelu"}),
        ("Qwen3MoeExperts", {"hidden_act": "gelu_new"}, {"activation": "gelu_tanh"}),
        ("Qwen3MoeExperts", {"hidden_act": "relu2"}, {"activation": "relu2"}),
        (
            "Inkling2Experts",
            {"mlp_gate_softcap": 4.0, "mlp_up_softcap": 25.0},
            {"activation": "situ", "gemm1_alpha": 4, "gemm1_beta": 25},
        ),
        (
            "GptOssExperts",
            {"swiglu_alpha": 1.25, "swiglu_limit": 3.0},
            {"activation": "swigluoai", "gemm1_alpha": 1.25, "gemm1_beta": 1, "gemm1_clamp_limit": 3},
        ),
        ("BeamExperts", {}, {"activation": "silu"}),
        ("NemotronHExperts", {}, {"activation": "relu2_no_mul"}),
        ("NemotronHExperts", {"mlp_hidden_act": "gelu"}, {"activation": "gelu_no_mul"}),
        ("DeepseekV4Experts", {"swiglu_limit": 0.75}, {"activation": "silu", "gemm1_clamp_limit": 0.75}),
        ("Step3p7Experts", {"swiglu_limits": [0, 2, 3]}, {"activation": "swiglustep", "gemm1_clamp_limit": 2}),
        (
            "MiniMaxM3VLExperts",
            {"swiglu_alpha": 1.25},
            {"activation": "swigluoai_uninterleave", "gemm1_alpha": 1.25, "gemm1_beta": 1, "gemm1_clamp_limit": 7},
        ),
    ],
)
def test_a_gate_with_a_name_runs_under_that_name(name, fields, options, monkeypatch):
    """Tuned tables know the names."""
    calls = []

    def noting(*tensors, **given):
        calls.append({key: value for key, value in given.items() if not key.endswith("_bias")})
        return moejit.fused_experts(*tensors, **given)

    monkeypatch.setattr(moejit.transformers, "fused_experts", noting)
    experts = make_experts(name, **fields)
    next(experts.parameters()).div_(4)  # Within float16's range.
    assert_matches_eager(experts)
    assert calls == [options]


def test_fp8_experts_with_a_limit_for_each_layer():
    experts = make_experts("Step3p7Experts", swiglu_limits=[0, 2, 3], num_hidden_layers=3)
    assert miss(run(as_fp8(experts), "moejit", torch.bfloat16), run(experts, "eager", torch.float32)) < 0.1


@pytest.mark.parametrize(
    "activation", ["relu", "relu6", "quick_gelu", "gelu_10", "laplace", "sigmoid", "tanh", "linear"]
)
def test_an_activation_without_a_name_runs(activation, device):
    experts = make_experts("Qwen3MoeExperts", hidden_act=activation)
    experts.gate_up_proj /= 4  # Within float16's range.
    assert_matches_eager(experts, device)


def test_a_soft_cap_far_above_the_values_costs_no_accuracy(device):
    assert_matches_eager(make_experts("Inkling2Experts", mlp_gate_softcap=1e4, mlp_up_softcap=1e5), device)
