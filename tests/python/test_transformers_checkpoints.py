"""FP4 and MXFP8 checkpoints, stored as on the Hub, against the models that transformers dequantises them to."""

import re

import pytest
import torch
import transformers
from layers import FP8, make_layer, make_weights
from safetensors.torch import load_file, save_file
from test_transformers import logits, make_model, miss
from transformers.integrations import hub_kernels
from transformers.integrations.mxfp4 import Mxfp4GptOssExperts
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer
from transformers.quantizers.quantizer_mxfp4 import Mxfp4HfQuantizer

import moejit.transformers

ROUTED_WEIGHTS = re.compile(r"\.experts\.\d+\.\w+\.weight$")


@pytest.fixture(autouse=True)
def no_kernels_from_the_hub(monkeypatch):
    monkeypatch.setattr(hub_kernels, "get_kernel", lambda name, **options: pytest.fail(f"{name} was fetched"))


def load(path, device="cpu", implementation="moejit", **options):
    options = {"device_map": device, "experts_implementation": implementation, "use_kernels": False} | options
    return transformers.AutoModelForCausalLM.from_pretrained(path, **options).requires_grad_(False)


def save(model, path, settings, stored_as):
    """`stored_as` takes a tensor's name and values, and gives the tensors that replace it, if any."""
    model.save_pretrained(path)
    tensors = {}
    for name, values in load_file(path / "model.safetensors").items():
        tensors |= stored_as(name, values) or {name: values}
    save_file(tensors, path / "model.safetensors")
    model.config.quantization_config = settings
    model.config.save_pretrained(path)
    return path


def random_weights(mode, shape):
    """Values and scales."""
    weights = make_weights(mode, "w", shape, torch.bfloat16)
    return weights["w"], weights["w_scale"]


def experts_of(model, layer=0):
    return model.model.layers[layer].mlp.experts


def save_gpt_oss(path, unquantised=()):
    def stored_as(name, values):
        if re.search(r"experts\.\w+_bias$", name):
            return {name: torch.randn_like(values) / 2}
        if re.search(r"experts\.\w+_proj$", name) and not name.startswith(unquantised):
            codes, scales = random_weights("mxfp4", values.mT.shape)
            return {f"{name}_blocks": codes.unflatten(2, (-1, 16)), f"{name}_scales": scales}

    dense = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head", *unquantised]
    model = make_model("gpt_oss", "cpu", intermediate_size=96, num_hidden_layers=2, swiglu_limit=1.5)
    return save(model, path, {"quant_method": "mxfp4", "modules_to_not_convert": dense}, stored_as)


@pytest.fixture
def gpt_oss(tmp_path):
    return save_gpt_oss(tmp_path / "gpt-oss")


def dequantised_gpt_oss(path, device="cpu", implementation="eager", **options):
    return load(path, device, implementation, quantization_config=transformers.Mxfp4Config(dequantize=True), **options)


def assert_same_experts(model, reference, layer=0):
    """Whole models may route a token differently, so this compares one layer with the reference in float32."""
    case = make_layer("bf16", model.device, 20, hidden=64)
    x, ids, weights = case["hidden_states"], case["topk_ids"].long(), case["topk_weights"]
    result = experts_of(model, layer)(x.to(model.dtype), ids, weights)
    assert result.dtype == model.dtype
    assert miss(result, experts_of(reference, layer).float()(x.float(), ids, weights)) < 0.008


@pytest.mark.parametrize("dtype", ["auto", torch.float16, torch.float32])
def test_gpt_oss_runs_packed(dtype, gpt_oss, device):
    model, reference = load(gpt_oss, device, dtype=dtype), dequantised_gpt_oss(gpt_oss, device, dtype=dtype)
    assert miss(logits(model), logits(reference)) < 0.03
    assert_same_experts(model, reference)
    stored = load_file(gpt_oss / "model.safetensors")
    assert {name: values.shape for name, values in model.state_dict().items()} == {
        name: values.shape for name, values in stored.items()
    }
    assert experts_of(model).down_proj_blocks.dtype == torch.uint8


def test_gpt_oss_generates_and_compiles_whole(gpt_oss, device):
    model = load(gpt_oss, device)
    torch.compiler.reset()
    assert torch.equal(logits(torch.compile(model, fullgraph=True, backend="eager")), logits(model))
    prompt = torch.arange(6, device=device)[None]
    assert model.generate(prompt, max_new_tokens=1, do_sample=False)[0, -1] == logits(model)[0, -1].argmax()


def test_gpt_oss_saves_what_it_loaded(gpt_oss, tmp_path):
    model = load(gpt_oss)
    expected = logits(model)
    model.save_pretrained(tmp_path / "saved")
    stored, saved = (load_file(path / "model.safetensors") for path in (gpt_oss, tmp_path / "saved"))
    torch.testing.assert_close(saved, stored, rtol=0, atol=0)
    assert torch.equal(logits(load(tmp_path / "saved")), expected)


def test_gpt_oss_may_be_offloaded(gpt_oss, device, tmp_path):
    names = ["model.embed_tokens", "model.rotary_emb", "model.layers.1", "model.norm", "lm_head"]
    places = dict.fromkeys(names, device) | {"model.layers.0": "disk"}
    for loader in (load, dequantised_gpt_oss):
        offloaded = loader(gpt_oss, places, "moejit", offload_folder=tmp_path / loader.__name__)
        expected = logits(loader(gpt_oss, device, "moejit"))
        assert torch.equal(logits(offloaded), expected) and torch.equal(logits(offloaded), expected)
        assert all(parameter.is_meta for parameter in experts_of(offloaded).parameters())


def test_a_layer_that_the_checkpoint_leaves_in_16_bits_runs(tmp_path):
    path = save_gpt_oss(tmp_path, unquantised=("model.layers.1.mlp.experts",))
    model, reference = load(path), dequantised_gpt_oss(path)
    assert experts_of(model, 1).down_proj.dtype == torch.bfloat16
    for layer in range(2):
        assert_same_experts(model, reference, layer)


def test_gpt_oss_is_dequantised_on_request(gpt_oss):
    model = dequantised_gpt_oss(gpt_oss, implementation="moejit")
    assert experts_of(model).down_proj.dtype == torch.bfloat16
    assert_same_experts(model, dequantised_gpt_oss(gpt_oss))


def test_packed_experts_are_checked_against_their_own_forward(gpt_oss, monkeypatch):
    model = load(gpt_oss)
    kind = type(experts_of(model))
    gate = kind._apply_gate
    monkeypatch.setattr(kind, "_apply_gate", lambda self, product: gate(self, product) * 1.01)
    with pytest.raises(moejit.ArgumentError, match="cannot run GptOssExperts"):
        logits(model)


@pytest.fixture
def hub_kernels_seem_present(monkeypatch):
    """Enough for transformers' own MXFP4 quantizer to build its modules, and to load nothing into them."""
    monkeypatch.setattr(Mxfp4HfQuantizer, "validate_environment", lambda *arguments, **options: None)
    monkeypatch.setattr(hub_kernels, "get_kernel", lambda name, **options: None)
    monkeypatch.setattr("transformers.integrations.mxfp4.swizzle_mxfp4_convertops", lambda *arguments: None)


@pytest.mark.parametrize("implementation", [None, "eager"])
def test_a_model_loaded_without_moejit_keeps_transformers_own_experts(
    implementation, gpt_oss, hub_kernels_seem_present
):
    model = load(gpt_oss, implementation=implementation)
    assert type(model.hf_quantizer) is Mxfp4HfQuantizer and type(experts_of(model)) is Mxfp4GptOssExperts
    model.set_experts_implementation("batched_mm")
    with pytest.raises(moejit.ArgumentError, match="Load it again with experts_implementation='moejit'"):
        model.set_experts_implementation("moejit")


def test_packed_experts_cannot_leave_moejit(gpt_oss):
    model = load(gpt_oss)
    expected = logits(model)
    with pytest.raises(moejit.ArgumentError, match="Load it again with experts_implementation='eager'"):
        model.set_experts_implementation("eager")
    assert torch.equal(logits(model), expected)


def test_quantising_to_mxfp4_while_loading_is_refused(tmp_path):
    make_model("gpt_oss", "cpu").save_pretrained(tmp_path)
    with pytest.raises(moejit.ArgumentError, match="cannot quantise to MXFP4"):
        load(tmp_path, quantization_config=transformers.Mxfp4Config())


@pytest.fixture
def fp8_stays_quantised(monkeypatch):
    """Without a GPU, transformers would turn the weights into bfloat16."""
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *arguments, **options: None)


def save_fp8(model, path, stored_as, **settings):
    """Only the routed experts are quantised, since transformers' FP8 linear layers need a kernel from the Hub."""
    dense = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    settings = {"quant_method": "fp8", "modules_to_not_convert": dense} | settings
    return save(model, path, settings, lambda name, values: ROUTED_WEIGHTS.search(name) and stored_as(name, values))


def dequantised_fp8(path, device):
    return load(path, device, "eager", quantization_config=transformers.FineGrainedFP8Config(dequantize=True))


def as_deepseek_fp4(name, values):
    codes, scales = random_weights("mxfp4", (1, *values.shape))
    return {name: codes[0].view(torch.int8), name.replace(".weight", ".scale"): scales[0].view(torch.float8_e8m0fnu)}


def as_modelopt_nvfp4(name, values):
    codes, scales = random_weights("nvfp4", (1, *values.shape))
    return {name: codes[0], f"{name}_scale": scales[0], f"{name}_scale_2": torch.tensor(0.001)}


def save_deepseek_v4(path, stored_as=as_deepseek_fp4, **settings):
    sizes = {"n_routed_experts": 4, "head_dim": 32, "q_lora_rank": 32, "o_lora_rank": 32, "o_groups": 2}
    kinds = {"layer_types": ["sliding_attention"], "mlp_layer_types": ["moe"]}
    model = make_model("deepseek_v4", "cpu", **sizes, **kinds, num_key_value_heads=1, swiglu_limit=1.5)
    model.config.expert_dtype = "fp4"
    return save_fp8(model, path, stored_as, **{"weight_block_size": [128, 128], "scale_fmt": "ue8m0"} | settings)


def save_mxfp8(path, **settings):
    def stored_as(name, values):
        codes, scales = random_weights("mxfp8", (1, *values.shape))
        return {name: codes[0], f"{name}_scale_inv": scales[0]}

    model = make_model("qwen3_moe", "cpu")
    return save_fp8(model, path, stored_as, quant_method="mxfp8", weight_block_size=[1, 32], **settings)


@pytest.mark.parametrize(
    ("write", "settings", "dtype"),
    [(save_deepseek_v4, {}, torch.int8), (save_mxfp8, {}, FP8), (save_mxfp8, {"scale_fmt": "ue8m0"}, FP8)],
)
def test_mx_experts_run_with_16_bit_activations(write, settings, dtype, device, tmp_path, fp8_stays_quantised):
    path = write(tmp_path / "stored", **settings)
    model, reference = load(path, device), dequantised_fp8(path, device)
    assert experts_of(model).down_proj.dtype == dtype
    assert miss(logits(model), logits(reference)) < 0.03
    assert_same_experts(model, reference)

    model.save_pretrained(tmp_path / "saved")
    assert torch.equal(logits(load(tmp_path / "saved", device)), logits(model))

    torch.compiler.reset()
    case, experts = make_layer("bf16", device, 6, hidden=64), experts_of(model)
    arguments = case["hidden_states"], case["topk_ids"].long(), case["topk_weights"]
    assert torch.equal(torch.compile(experts, fullgraph=True, backend="eager")(*arguments), experts(*arguments))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"stored_as": as_modelopt_nvfp4}, "NVFP4 checkpoint"),
        ({"scale_fmt": "float"}, "needs the scale_fmt 'ue8m0'"),
        ({"activation_scheme": "static"}, "cannot take static activation scales"),
    ],
)
def test_fp4_experts_that_moejit_would_get_wrong_are_refused(settings, reason, tmp_path, fp8_stays_quantised):
    model = load(save_deepseek_v4(tmp_path, **settings))
    with pytest.raises(moejit.ArgumentError, match=reason):
        logits(model)


def save_compressed_tensors(path, mode, global_scale=None, **weights):
    def stored_as(name, values):
        if ROUTED_WEIGHTS.search(name):
            codes, scales = random_weights(mode, (1, *values.shape))
            others = {f"{name}_global_scale": torch.tensor([global_scale])} if global_scale else {}
            return {f"{name}_packed": codes[0], f"{name}_scale": scales[0]} | others

    settings = {
        "quant_method": "compressed-tensors",
        "format": f"{mode}-pack-quantized",
        "quantization_status": "compressed",
        "ignore": ["lm_head", "re:.*self_attn.*"],
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "float"} | weights}},
    }
    return save(make_model("qwen3_moe", "cpu"), path, settings, stored_as)


def test_compressed_tensors_experts_run_as_transformers_dequantises_them(tmp_path, device):
    path = save_compressed_tensors(tmp_path, "mxfp4", strategy="group", group_size=32, scale_dtype="torch.uint8")
    assert miss(logits(load(path, device)), logits(load(path, device, "eager"))) < 0.015


def test_compressed_tensors_nvfp4_is_refused_while_transformers_drops_its_global_scales(tmp_path):
    weights = {"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}
    paths = [save_compressed_tensors(tmp_path / str(scale), "nvfp4", scale, **weights) for scale in (1000.0, 3000.0)]
    assert torch.equal(*(experts_of(load(path, implementation="eager")).down_proj for path in paths))
    with pytest.raises(moejit.ArgumentError, match="without their global scales"):
        load(paths[0])
