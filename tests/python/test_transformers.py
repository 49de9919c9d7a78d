from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
import transformers
from layers import assert_right, make_layer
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
    values = (weights / each).to(torch.float8_e4m3fn)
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


@pytest.mark.parametrize(
    ("module", "name", "fields"),
    [
        ("qwen3_moe", "Qwen3Moe", {"hidden_act": "gelu"}),
        ("qwen3_moe", "Qwen3Moe", {"hidden_act": "gelu_pytorch_tanh"}),
        ("nemotron_h", "NemotronH", {}),
        ("deepseek_v4", "DeepseekV4", {}),
        ("hy_v4", "HYV4", {}),
        ("glm5_next", "Glm5NextText", {}),
        ("minimax_m3_vl", "MiniMaxM3VL", {}),
    ],
)
@torch.no_grad()
def test_other_activations_and_gates(module, name, fields, device):
    sizes = dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4)
    activations = {"hidden_act": "silu", "mlp_hidden_act": "relu2", "swiglu_limit": 0.75, "swiglu_alpha": 1.25}
    config = SimpleNamespace(**(SIZES | sizes | activations | fields), moe_latent_size=None)
    experts = getattr(import_module(f"transformers.models.{module}.modeling_{module}"), f"{name}Experts")(config)
    layer = make_layer("f16", device, 6, hidden=64, intermediate=32)
    for weights in experts.to(device, torch.float16).parameters():
        weights.normal_(std=0.15)
    results = []
    for config._experts_implementation in ("moejit", "eager"):
        results.append(experts(layer["hidden_states"], layer["topk_ids"].long(), layer["topk_weights"]))
    assert miss(*results) < 0.003


@pytest.mark.parametrize(("block", "scale_format"), [((32, 32), "float"), ((32, 32), "ue8m0"), (None, "float")])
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
    assert loaded.model.layers[0].mlp.experts.down_proj.dtype == torch.float8_e4m3fn
    model.set_experts_implementation("eager")
    assert miss(logits(loaded), logits(model)) < 0.08


@pytest.mark.parametrize(
    ("kind", "fields", "reason"),
    [
        ("qwen3_moe", {"dtype": torch.float32}, "Qwen3MoeExperts: its weights are torch.float32"),
        ("qwen3_moe", {"hidden_act": "mish"}, "its activation is Mish"),
        ("qwen3_moe", {"moe_intermediate_size": 36}, "cannot run Qwen3MoeExperts: .*36"),
        ("gpt_oss", {"num_local_experts": 4}, "GptOssExperts: its weights are transposed"),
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
