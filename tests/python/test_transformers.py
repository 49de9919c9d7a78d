from itertools import product

import pytest
import torch
import transformers
from layers import FP8, assert_right, make_layer
from safetensors.torch import load_file, save_file
from test_docs import examples_in
from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

import moejit.transformers

SIZES = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 32,
    "moe_intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    "initializer_range": 0.15,  # So that the experts matter to the logits.
}
MODELS = {
    "qwen3_moe": {"num_experts": 4},
    "mixtral": {"num_local_experts": 4},
    "gpt_oss": {"num_local_experts": 4, "head_dim": 32},
    "deepseek_v3": {
        "n_routed_experts": 8,
        "n_group": 2,
        "topk_group": 1,
        "first_k_dense_replace": 0,
        "q_lora_rank": 32,
    },
}


def make_model(kind, device, dtype=torch.bfloat16, **fields):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **(SIZES | MODELS.get(kind, {}) | fields))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, experts_implementation="moejit")
    return model.to(device).eval()


def quantize(weights, rows, columns):
    """FP8 values, their scales, and the weights that those make. The scales are powers of two, and differ widely."""
    scales = 2.0 ** torch.randint(-9, -4, weights[..., ::rows, ::columns].shape, device=weights.device)
    each = scales.repeat_interleave(rows, -2).repeat_interleave(columns, -1)
    values = (weights / each).to(FP8)
    return values, scales, values.float() * each


def logits(model):
    return model(torch.arange(12, device=model.device).view(2, 6)).logits


def miss(result, expected):
    return ((result.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1)).max()


@pytest.mark.parametrize("kind", MODELS)
def test_logits_are_those_of_the_eager_experts(kind, device):
    model = make_model(kind, device)
    ours = logits(model)
    with pytest.raises(moejit.Error, match="no backward"):
        ours.sum().backward()
    model.set_experts_implementation("eager")
    assert miss(ours, logits(model)) < 0.015
    model.model.layers[0].mlp.experts.down_proj.data *= 0.8
    assert miss(ours, logits(model)) > 0.05


@torch.no_grad()
def test_a_model_compiles_whole(device):
    model = make_model("qwen3_moe", device)
    assert miss(logits(torch.compile(model, fullgraph=True, backend="eager")), logits(model)) == 0


@pytest.mark.parametrize(("block", "scale_format"), list(product([(32, 32), None], ["float", "ue8m0"])))
@torch.no_grad()
def test_fp8_experts(block, scale_format, device):
    """Their eager code needs a GPU and kernels from the Hub, so the reference is exact arithmetic."""
    model = make_model("qwen3_moe", "cpu")
    settings = transformers.FineGrainedFP8Config(weight_block_size=block, scale_fmt=scale_format)
    experts = replace_with_fp8_linear(model, quantization_config=settings).model.layers[0].mlp.experts
    experts.to_empty(device=device)
    layer = make_layer("bf16", device, 20, hidden=64, intermediate=32)
    layer["topk_ids"][0, 0] = 4  # How transformers marks an expert of another rank.
    for ours, theirs, whole in (("w1", "gate_up_proj", (32, 64)), ("w2", "down_proj", (64, 32))):
        values, scales, layer[ours] = quantize(layer[ours], *(block or whole))
        getattr(experts, theirs).copy_(values)
        getattr(experts, f"{theirs}_scale_inv").copy_(scales)
    result = experts(layer["hidden_states"], layer["topk_ids"].long(), layer["topk_weights"])
    assert_right(result, layer | {"use_fp8_w8a8": True})
    if scale_format == "ue8m0":  # Some checkpoints store these scales as bytes.
        for name in ("gate_up_proj_scale_inv", "down_proj_scale_inv"):
            setattr(experts, name, torch.nn.Parameter(getattr(experts, name).view(torch.uint8), requires_grad=False))
        assert torch.equal(experts(layer["hidden_states"], layer["topk_ids"].long(), layer["topk_weights"]), result)


def static_fp8_experts(device, block=None, **fields):
    settings = transformers.FineGrainedFP8Config(weight_block_size=block, activation_scheme="static")
    model = replace_with_fp8_linear(make_model("qwen3_moe", "cpu", **fields), quantization_config=settings)
    return model.model.layers[0].mlp.experts.to_empty(device=device)


@pytest.mark.parametrize(("mode", "block"), [("bf16", None), ("f16", None), ("bf16", (32, 32))])
@torch.no_grad()
def test_each_experts_static_activation_scales_are_applied(mode, block, device):
    experts, layer = static_fp8_experts(device, block), make_layer(mode, device, 20, hidden=64, intermediate=32)
    x, ids, weights = layer["hidden_states"], layer["topk_ids"].long(), layer["topk_weights"]
    ids[0, 0] = 4
    for ours, theirs, whole in (("w1", "gate_up_proj", (32, 64)), ("w2", "down_proj", (64, 32))):
        values, scales, layer[ours] = quantize(layer[ours], *(block or whole))
        getattr(experts, theirs).copy_(values)
        getattr(experts, f"{theirs}_scale_inv").copy_(scales)
    # The small ones cut off much of their experts' inputs or intermediates.
    input_scales = experts.gate_up_proj_activation_scale.copy_(torch.tensor([0.001, 0.01, 0.03, 0.002]))
    intermediate_scales = experts.down_proj_activation_scale.copy_(torch.tensor([0.02, 0.0005, 0.001, 0.01]))

    def rounded(values, scale):
        return (values / scale).clamp(-448, 448).to(FP8).float() * scale

    expected = torch.zeros_like(x, dtype=torch.float32)
    for expert in range(4):
        token, slot = torch.where(ids == expert)
        intermediate = experts._apply_gate(rounded(x[token].float(), input_scales[expert]) @ layer["w1"][expert].T)
        results = rounded(intermediate, intermediate_scales[expert]) @ layer["w2"][expert].T
        expected.index_add_(0, token, weights[token, slot, None] * results)
    result = experts(x, ids, weights)
    assert result.dtype == x.dtype
    assert miss(result, expected) < 0.04  # A value near a tie may round the other way, by an eighth of itself.
    torch.compiler.reset()
    compiled = torch.compile(experts, fullgraph=True, backend="eager")
    assert torch.equal(compiled(x, ids, weights), result)
    experts.activation_scheme = "dynamic"
    assert miss(compiled(x, ids, weights), expected) > 0.3


@pytest.mark.parametrize("name", ["gate_up_proj_activation_scale", "down_proj_activation_scale"])
@torch.no_grad()
def test_an_expert_that_calibration_never_reached_adds_nothing(name):
    experts, layer = static_fp8_experts("cpu", None), make_layer("bf16", "cpu", 8, hidden=64, intermediate=32)
    x, ids, weights = layer["hidden_states"], layer["topk_ids"].long(), layer["topk_weights"]
    for ours, theirs in (("w1", "gate_up_proj"), ("w2", "down_proj")):
        getattr(experts, theirs).copy_(layer[ours])
        getattr(experts, f"{theirs}_scale_inv").fill_(1)
        getattr(experts, f"{theirs}_activation_scale").fill_(0.01)
    x[:, 0] = 0
    expected = experts(x, ids.where(ids != 1, 4), weights)
    getattr(experts, name)[1] = 0
    assert expected.any() and torch.equal(experts(x, ids, weights), expected)


@pytest.mark.parametrize("fields", [{"block": (64, 32)}, {"hidden_act": "relu"}])
@torch.no_grad()
def test_static_scales_that_cannot_be_applied_are_refused(fields):
    layer = make_layer("bf16", "cpu", 2, hidden=64, intermediate=32)
    with pytest.raises(moejit.ArgumentError, match="static activation scales"):
        static_fp8_experts("cpu", **fields)(layer["hidden_states"], layer["topk_ids"], layer["topk_weights"])


@pytest.mark.parametrize("weights", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("autocast", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_autocast(weights, autocast, device):
    experts = make_model("qwen3_moe", device, weights).model.layers[0].mlp.experts
    layer = make_layer("bf16", device, 6, hidden=64, intermediate=32)
    with torch.autocast(device, autocast):
        result = experts(layer["hidden_states"].float(), layer["topk_ids"].long(), layer["topk_weights"])
    assert result.dtype == torch.float32
    assert_right(result.bfloat16(), layer | {"w1": experts.gate_up_proj, "w2": experts.down_proj})


@torch.no_grad()
def test_float16_weights_have_the_range_of_a_bfloat16_autocast(device):
    experts = make_model("qwen3_moe", device, torch.float16).model.layers[0].mlp.experts
    layer = make_layer("bf16", device, 6, hidden=64, intermediate=32)
    layer["hidden_states"] *= 1e5
    with torch.autocast(device, torch.bfloat16):
        result = experts(layer["hidden_states"].float(), layer["topk_ids"].long(), layer["topk_weights"])
    assert_right(result.bfloat16(), layer | {"w1": experts.gate_up_proj, "w2": experts.down_proj})


@torch.no_grad()
def test_offloaded_weights(device, tmp_path):
    model = make_model("qwen3_moe", device, num_hidden_layers=2)
    model.save_pretrained(tmp_path)
    places = dict.fromkeys(
        ["model.embed_tokens", "model.rotary_emb", "model.layers.1", "model.norm", "lm_head"], device
    )
    offloaded = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path,
        device_map=places | {"model.layers.0": "disk"},
        offload_folder=tmp_path / "offload",
        use_kernels=False,  # On a GPU, transformers would fetch some from the Hub.
        experts_implementation="moejit",
    )
    assert offloaded.model.layers[0].mlp.experts.down_proj.is_meta
    assert torch.equal(logits(offloaded), logits(model))


@torch.no_grad()
def test_an_fp8_checkpoint_loads_and_runs(device, tmp_path, monkeypatch):
    # Without a GPU, transformers would turn the weights into bfloat16.
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *arguments, **options: None)
    model = make_model("qwen3_moe", device)
    model.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    for name in [name for name in tensors if ".experts." in name]:
        tensors[name], tensors[f"{name}_scale_inv"], _ = quantize(tensors[name], 32, 32)
    save_file(tensors, tmp_path / "model.safetensors")
    dense = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    settings = {"quant_method": "fp8", "weight_block_size": [32, 32], "modules_to_not_convert": dense}
    model.config.quantization_config = settings
    model.config.save_pretrained(tmp_path)

    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, experts_implementation="moejit").to(device)
    assert loaded.model.layers[0].mlp.experts.down_proj.dtype == FP8
    model.set_experts_implementation("eager")
    assert miss(logits(loaded), logits(model)) < 0.08


@pytest.mark.parametrize(
    ("kind", "fields", "reason"),
    [
        ("qwen3_moe", {"dtype": torch.float32}, "Qwen3MoeExperts: its weights are torch.float32"),
        ("qwen3_moe", {"hidden_act": "mish"}, "its activation is Mish"),
        ("qwen3_moe", {"moe_intermediate_size": 36}, "cannot run Qwen3MoeExperts: .*36"),
    ],
)
def test_what_moejit_cannot_run_is_refused(kind, fields, reason):
    with pytest.raises(moejit.ArgumentError, match=reason):
        logits(make_model(kind, "cpu", **fields))


def test_an_unknown_gate_is_refused(monkeypatch):
    model = make_model("mixtral", "cpu")
    monkeypatch.setattr(type(model.model.layers[0].mlp.experts), "_apply_gate", lambda self, x: x[..., ::2])
    with pytest.raises(moejit.ArgumentError, match="a gate of its own"):
        logits(model)


def test_the_example_in_the_manual_runs(tmp_path):
    make_model("qwen3_moe", "cpu").save_pretrained(tmp_path)
    (example,) = examples_in("docs/pytorch.md")
    names = {"path": tmp_path}
    exec(example.replace('device_map="cuda", ', ""), names)
    assert names["model"].config._experts_implementation == "moejit"
    assert logits(names["model"]).isfinite().all()
