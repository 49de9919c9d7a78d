"""The routed experts' format, as jit-tune reads it from each kind of quantization_config."""

import json

import pytest
from cli import answer, complaint, run

SHAPE = "shape --device-name NVIDIA_H200"
SIZES = {"n_routed_experts": 8, "num_experts_per_tok": 2, "hidden_size": 256, "moe_intermediate_size": 128}
GLM = SIZES | {"model_type": "glm4_moe", "num_hidden_layers": 6, "first_k_dense_replace": 1}
V4 = GLM | {"model_type": "deepseek_v4", "first_k_dense_replace": 0}
MIXTRAL = SIZES | {"model_type": "mixtral", "intermediate_size": 128, "num_hidden_layers": 2}
GEMMA = {"model_type": "gemma4", "text_config": SIZES | {"num_hidden_layers": 2}}
STEP = SIZES | {"model_type": "step3p5", "num_hidden_layers": 4, "moe_layers_enum": "2,3"}

FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
AUTOROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 128, "sym": True, "data_type": "int"}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128}
INT8 = {"num_bits": 8, "type": "int", "strategy": "channel"}
FLOAT8 = INT8 | {"type": "float"}
MX = {"type": "float", "strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
PER_TOKEN = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
STATIC = {"num_bits": 8, "type": "int", "strategy": "tensor", "dynamic": False}
ROUTED, SHARED = r"re:.*\.mlp\.experts\.\d+\.(gate|up|down)_proj$", r"re:.*\.shared_experts\..*"

PLAIN, MXFP4 = {"dtype": "bf16"}, {"dtype": "mxfp4_w4a16"}
FP8_BLOCKS = {"dtype": "fp8_w8a8", "block_shape": [128, 128]}
FP8_STATIC = {"dtype": "fp8_w8a8", "static_scales": True}
FP8_CHANNELS = {"dtype": "fp8_w8a8", "per_channel": True}
INT4_GROUPS = {"dtype": "int4_w4a16", "group_size": 128}
INT4_W4A8, NVFP4_WEIGHTS = INT4_GROUPS | {"dtype": "int4_w4a8"}, {"dtype": "nvfp4_w4a16"}
FORMAT_KEYS = "dtype block_shape group_size per_channel static_scales zero_points e8m0_scales power_of_two_scales"


def group(target, weights, inputs=None):
    return {"targets": [target], "weights": weights, "input_activations": inputs}


def compressed(*groups, ignore=()):
    named = {f"group_{number}": group for number, group in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "config_groups": named, "ignore": ignore}


def mixed(algorithms):
    layers = {name: {"quant_algo": algorithm} for name, algorithm in algorithms.items()}
    return {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}


def quark(weight, inputs, **fields):
    return {"quant_method": "quark", "global_quant_config": {"weight": weight, "input_tensors": inputs}} | fields


def each_layer(name, layers=range(1, 6)):
    return [name.format(layer) for layer in layers]


@pytest.fixture
def checkpoint(tmp_path):
    def write(model, quantization, separate=None):
        (tmp_path / "config.json").write_text(json.dumps(model | {"quantization_config": quantization}))
        if separate:
            (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": separate}))
        return tmp_path

    return write


def read(folder, flags=""):
    """The fields of the format that are set, and the warnings."""
    result = run(f"{SHAPE} {flags} --json --model", folder)
    assert result.returncode == 0, result.stderr
    shape = json.loads(result.stdout)
    return {key: shape[key] for key in FORMAT_KEYS.split() if shape[key]}, result.stderr


QUARK_FP8 = {"dtype": "fp8_e4m3", "qscheme": "per_tensor", "is_dynamic": False}
RUNNABLE = {
    "expert_dtype at the top": (V4 | {"expert_dtype": "fp4"}, FP8, MXFP4),
    "expert_dtype inside": (V4, FP8 | {"expert_dtype": "fp4"}, MXFP4),
    "expert_dtype of FP8": (V4 | {"expert_dtype": "fp8"}, FP8, FP8_BLOCKS),
    "store_dtype": (GLM, FP8 | {"store_dtype": "mxfp4", "expert_dtype": "fp8"}, MXFP4),
    "routed_experts_quant_method": (GLM, FP8 | {"routed_experts_quant_method": "mxfp4"}, MXFP4),
    "stale expert_dtype, dequantised": (V4 | {"expert_dtype": "fp4"}, None, PLAIN),
    "stale expert_dtype, requantised": (V4 | {"expert_dtype": "fp4"}, compressed(group("Linear", INT4)), INT4_GROUPS),
    "static FP8": (GLM, {"quant_method": "fp8", "activation_scheme": "static"}, FP8_STATIC),
    "FP8 that ignores the experts": (GLM, FP8 | {"ignored_layers": each_layer("model.layers.{}.mlp.experts")}, PLAIN),
    "FP8 that ignores their parts": (
        GLM,
        FP8 | {"modules_to_not_convert": each_layer("model.layers.{}.mlp.experts.0.up_proj")},
        PLAIN,
    ),
    "FP8 that ignores others": (
        GLM,
        FP8 | {"modules_to_not_convert": ["gate", "shared_experts", "model.layers.0", "model.layers.6.mlp.experts"]},
        FP8_BLOCKS,
    ),
    "MXFP4 that ignores the experts": (
        GLM,
        {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.mlp"]},
        PLAIN,
    ),
    "the outer config first": ({"text_config": GLM | {"quantization_config": GPTQ}}, FP8, FP8_BLOCKS),
    "SGLang's int8": (GLM, FP8 | {"quant_method": "blockwise_int8"}, FP8_BLOCKS | {"dtype": "int8_w8a8"}),
    "Mistral's FP8": (GLM, {"qformat_weight": "fp8_e4m3", "qscheme_act": "TENSOR"}, FP8_STATIC),
    "a name before a class": (GLM, compressed(group("Linear", FLOAT8, PER_TOKEN), group(ROUTED, INT4)), INT4_GROUPS),
    "shared experts first": (GLM, compressed(group(SHARED, FLOAT8, PER_TOKEN), group("Linear", INT4)), INT4_GROUPS),
    "the first name": (GLM, compressed(group("re:.*_proj", FLOAT8, PER_TOKEN), group(ROUTED, INT4)), FP8_CHANNELS),
    "the last group of a target": (GLM, compressed(group("Linear", INT8), group("Linear", INT4)), INT4_GROUPS),
    "the experts' class": (GLM, compressed(group("Linear", INT8), group("RoutedExperts", INT4)), INT4_GROUPS),
    "a group for the draft layer": (
        GLM,
        compressed(group(r"re:model\.layers\.6\.mlp\.experts.*", INT8), group("Linear", INT4)),
        INT4_GROUPS,
    ),
    "fused experts": (GLM, compressed(group(r"re:.*experts\.(gate_up|down)_proj", INT4)), INT4_GROUPS),
    "Mixtral's names": (MIXTRAL, compressed(group("re:.*_proj", INT8), group("Linear", INT4)), INT4_GROUPS),
    "a multimodal root": ({"text_config": GLM}, compressed(group(r"re:model\.layers.*", INT4)), INT4_GROUPS),
    "no group for the experts": (GLM, compressed(group("re:.*self_attn.*", INT4), group(SHARED, INT4)), PLAIN),
    "ignored experts": (GLM, compressed(group("Linear", INT4), ignore=[r"re:.*mlp\.experts.*"]), PLAIN),
    "all else ignored": (GLM, compressed(group("Linear", INT4), ignore=[r"re:^(?!.*mlp\.experts).*"]), INT4_GROUPS),
    "static scales, per channel": (
        GLM,
        compressed(group("Linear", INT8, STATIC)),
        {"dtype": "int8_w8a8", "per_channel": True, "static_scales": True},
    ),
    "ModelOpt's FP8": (GLM, NVFP4 | {"quant_algo": "FP8", "ignore": ["model.layers.0*", "*.gate"]}, FP8_STATIC),
    "ModelOpt's exclusions": (GLM, NVFP4 | {"ignore": ["*.mlp*"]}, PLAIN),
    "experts outside mlp": (GEMMA, NVFP4 | {"quant_algo": "FP8", "ignore": ["*.mlp*"]}, FP8_STATIC),
    "mixed precision": (
        GLM,
        mixed({"lm_head": "NVFP4"} | dict.fromkeys(each_layer("model.layers.{}.mlp.experts.0.up_proj"), "FP8_PB_WO")),
        FP8_BLOCKS,
    ),
    "mixed precision, no experts": (GLM, mixed({"model.layers.1.mlp.shared_experts.up_proj": "NVFP4"}), PLAIN),
    "mixed precision, in the block": (
        STEP,
        mixed(dict.fromkeys(each_layer("model.layers.{}.moe.down_proj", (2, 3)), "FP8")),
        FP8_STATIC,
    ),
    "AWQ": (
        GLM,
        AWQ | {"modules_to_not_convert": ["gate", "model.layers.0."]},
        {"dtype": "int4_w4a16", "group_size": 64, "zero_points": True},
    ),
    "AWQ without the experts": (GLM, AWQ | {"modules_to_not_convert": ["mlp.experts"]}, PLAIN),
    "GPTQ's overrides": (
        GLM,
        GPTQ | {"dynamic": {"-:.*shared_expert.*": {}, "+:.*experts.*": {"bits": 8, "group_size": 32}}},
        {"dtype": "int8_w8a16", "group_size": 32},
    ),
    "GPTQ's exclusions": (GLM, GPTQ | {"dynamic": {"-:.*mlp.*": {}}}, PLAIN),
    "AutoRound's overrides": (
        GLM,
        AUTOROUND | {"bits": 2, "extra_config": {"model.layers.1.mlp.gate": {"bits": 16}, r"\.experts": {"bits": 4}}},
        INT4_GROUPS,
    ),
    "AutoRound's blocks": (GLM, AUTOROUND | {"block_name_to_quantize": "visual.blocks,mtp"}, PLAIN),
    "AutoRound's blocks under another name": (
        GLM,
        AUTOROUND | {"block_name_to_quantize": "transformer.blocks"},
        INT4_GROUPS,
    ),
    "a target under another root": (GLM, compressed(group(r"re:model\.llm\.layers\.\d+\.mlp\..*", INT4)), INT4_GROUPS),
    "ignored under another block": (
        GLM,
        FP8 | {"ignored_layers": each_layer("model.layers.{}.mlp.text_moe.experts")},
        PLAIN,
    ),
    "the experts' root before another": (
        GLM,
        FP8 | {"ignored_layers": ["model.language_model.layers.0", *each_layer("llm.layers.{}.mlp.experts")]},
        PLAIN,
    ),
    "a target in the block": (STEP, compressed(group(r"re:.*\.moe\.(gate|up|down)_proj$", INT4)), INT4_GROUPS),
    "ignored in the block": (STEP, FP8 | {"ignored_layers": each_layer("model.layers.{}.moe.up_proj")}, PLAIN),
    "a pattern for each projection": (
        STEP,
        NVFP4 | {"ignore": each_layer("*.moe.{}_proj", ("gate", "up", "down"))},
        PLAIN,
    ),
    "a router ignored in the block": (
        STEP,
        FP8 | {"ignored_layers": each_layer("model.layers.{}.moe.gate")},
        FP8_BLOCKS,
    ),
    "Quark": (GLM, quark(QUARK_FP8, QUARK_FP8, exclude=["lm_head", "*mlp.gate"]), FP8_STATIC),
    "Quark's overrides": (
        GLM,
        quark(QUARK_FP8, None, layer_quant_config={"*experts*": {"weight": {"dtype": "fp4", "group_size": 32}}}),
        MXFP4,
    ),
}


@pytest.mark.parametrize(("model", "quantization", "expected"), RUNNABLE.values(), ids=RUNNABLE)
def test_the_routed_experts_format_is_read(checkpoint, model, quantization, expected):
    assert read(checkpoint(model, quantization)) == (expected, "")


@pytest.mark.parametrize(
    ("quantization", "expected"),
    [
        (FP8 | {"moe_quant_algo": "NVFP4"}, NVFP4_WEIGHTS),
        (FP8 | {"quant_algo": "NVFP4"}, NVFP4_WEIGHTS),
        (FP8 | {"expert_dtype": "nvfp4", "expert_block_size": 16}, NVFP4_WEIGHTS),
        (FP8 | {"expert_block_size": 16, "expert_scale_fmt": "e4m3"}, NVFP4_WEIGHTS),
        ({"quant_method": "mxfp4", "expert_dtype": "nvfp4"}, NVFP4_WEIGHTS),
        (mixed(dict.fromkeys(each_layer("layers.{}.ffn.experts", range(6)), "W4A16_NVFP4")), NVFP4_WEIGHTS),
        (AUTOROUND | {"data_type": "nv_fp", "group_size": 16, "act_bits": 4}, NVFP4_WEIGHTS),
        (FP8 | {"quant_method": "w4afp8"}, INT4_W4A8 | {"static_scales": True}),
        (compressed(group("Linear", INT4, PER_TOKEN)), INT4_W4A8),
        (compressed(group("Linear", MX | {"num_bits": 4}, PER_TOKEN)), {"dtype": "mxfp4_w4a8"}),
        (compressed(group("Linear", MX | {"num_bits": 4}, MX | {"num_bits": 4})), MXFP4),
    ],
)
def test_a_conversion_is_read_despite_a_stale_expert_dtype(checkpoint, quantization, expected):
    assert read(checkpoint(V4 | {"expert_dtype": "fp4"}, quantization)) == (expected, "")


@pytest.mark.parametrize(
    "quantization",
    [
        {"quant_method": "mxfp8"},
        NVFP4 | {"quant_algo": "MXFP8"},
        compressed(group("Linear", MX | {"num_bits": 8}, MX | PER_TOKEN)),
    ],
)
def test_mxfp8_names_the_layer_that_is_served_unless_w8a8_is_asked_for(checkpoint, quantization):
    folder = checkpoint(GLM, quantization)
    found, warnings = read(folder)
    assert found == {"dtype": "fp8_w8a16", "block_shape": [1, 32], "e8m0_scales": True}
    assert "--dtype fp8_w8a8 names" in warnings
    by_flags = f"{SHAPE} --dtype fp8_w8a8 --block-shape 1,32 --e8m0-scales --power-of-two-scales --model"
    assert answer(f"{SHAPE} --dtype fp8_w8a8 --model", folder) == answer(by_flags, folder)


@pytest.mark.parametrize(
    ("quantization", "dtype"),
    [
        (NVFP4 | {"quant_algo": "W4A8_AWQ"}, "w4a8_awq"),
        (compressed(group("Linear", INT4, PER_TOKEN | {"type": "int"})), "int4_w4a8_with_integer_inputs"),
        (compressed(group("Linear", INT8, STATIC | {"symmetric": False})), "int8_w8a8_with_asymmetric_inputs"),
        (compressed(group("Linear", INT4 | {"actorder": "group"})), "int4_w4a16_in_activation_order"),
        (GPTQ | {"desc_act": True}, "int4_w4a16_in_activation_order"),
        ({"quant_method": "hqq", "bits": 4}, "hqq"),
    ],
)
def test_a_format_that_cannot_run_is_named_despite_a_stale_expert_dtype(checkpoint, quantization, dtype):
    found, warnings = read(checkpoint(V4 | {"expert_dtype": "fp4"}, quantization))
    assert found["dtype"] == dtype
    assert f"cannot run {dtype} weights" in warnings


@pytest.mark.parametrize(
    ("model", "quantization", "cause"),
    [
        (GLM, FP8 | {"expert_dtype": "int3"}, "int3"),
        (GLM, FP8 | {"expert_bits": 2}, "expert_bits"),
        (GLM | {"expert_dtype": "fp4"}, FP8 | {"expert_dtype": "fp8"}, "expert_dtype is fp4, but fp8"),
        (GLM, FP8 | {"scale_fmt": "e4m3"}, "scale_fmt"),
        (GLM, FP8 | {"activation_scheme": "static"}, "static input scales"),
        (GLM, FP8 | {"weight_block_size": [128]}, "weight_block_size"),
        (GLM, FP8 | {"ignored_layers": [3]}, "ignored_layers must be a list of strings"),
        (GLM, {"bits": 4, "group_size": 64}, "no quant_method"),
        (GLM, mixed({}), "quantized_layers"),
        (GLM, mixed({"model.h.1.mlp.experts": "FP8"}), "model.h.1.mlp.experts"),
        (GLM, compressed(group("Glm4MoeExperts", INT4)), "matches none"),
        (
            GLM,
            mixed({"model.layers.1.mlp.experts.0.up_proj": "FP8", "model.layers.1.mlp.experts.0.down_proj": "NVFP4"}),
            "both fp8_w8a8 and nvfp4",
        ),
        (GLM, compressed(group("Linear", INT4), ignore=["re:.*down_proj"]), "different formats"),
        (GLM, compressed(group("re:.*text_experts.*|.*sparse2.experts.*", INT4)), "matches none"),
        (GLM, compressed(group("re:.*(?<!shared_)experts.*", INT4)), "cannot be read"),
        (GLM, compressed(group("re:(.*)*(.*)*!", INT4)), "takes too long"),
        (GLM, compressed(group("re:" + "(" * 50_000, INT4)), "longer than"),
        (GLM, compressed(group("re:(){20000}x", INT4)), "longer than"),
        (GLM, compressed(group("re:(" + "()" * 990 + ".)*!", INT4)), "takes too long"),
        (GLM, GPTQ | {"dynamic": {"+:.*down_proj": {"bits": 8}}}, "another format than the other projections"),
    ],
)
def test_what_cannot_be_accounted_for_is_named_and_a_flag_settles_it(checkpoint, model, quantization, cause):
    folder = checkpoint(model, quantization)
    message = complaint(f"{SHAPE} --model", folder)
    assert cause in message and "Give --dtype" in message
    assert read(folder, "--dtype int4_w4a16") == (INT4_GROUPS, "")


@pytest.mark.parametrize(
    ("model", "quantization", "expected", "caveat"),
    [
        (V4, FP8, MXFP4, "no expert_dtype"),
        (GLM, FP8 | {"rotation": "hadamard"}, FP8_BLOCKS, "not known: rotation"),
        (GLM, FP8 | {"ignored_layers": ["layers.1", "layers.2"]}, FP8_BLOCKS, "layers 1 to 2 is --dtype bf16"),
        (
            GLM,
            GPTQ | {"dynamic": {r"+:model\.layers\.[15]\.": {"bits": 8}}},
            INT4_GROUPS,
            "layers 1, 5 is --dtype int8_w8a16 --group-size 128",
        ),
        (
            V4 | {"expert_dtype": "fp4"},
            FP8 | {"moe_quant_algo": "NVFP4", "ignore": ["layers.[0-4].*"]},
            MXFP4,
            "layer 5 is --dtype nvfp4",
        ),
    ],
)
def test_a_format_that_may_not_be_the_one_meant_gets_a_warning(checkpoint, model, quantization, expected, caveat):
    found, warnings = read(checkpoint(model, quantization))
    assert found == expected
    assert caveat in warnings and "--dtype settles this" in warnings


def test_modelopts_own_file_fills_in_for_the_config_but_may_not_contradict_it(checkpoint):
    separate = mixed(dict.fromkeys(each_layer("model.layers.{}.mlp.experts"), "FP8"))
    assert read(checkpoint(GLM, None, separate)) == (FP8_STATIC, "")
    assert read(checkpoint(GLM, mixed({}) | {"quantized_layers": None}, separate)) == (FP8_STATIC, "")
    assert read(checkpoint(GLM, None, {"quant_algo": None, "kv_cache_quant_algo": "FP8"})) == (PLAIN, "")
    assert "hf_quant_config.json beside it says nvfp4" in complaint(f"{SHAPE} --model", checkpoint(GLM, FP8, NVFP4))


def test_a_list_of_every_projection_of_every_expert_is_read(checkpoint):
    names = [
        f"model.layers.{layer}.mlp.experts.{expert}.{projection}_proj"
        for layer in range(6)
        for expert in range(384)
        for projection in ("gate", "up", "down")
    ]
    folder = checkpoint(GLM, compressed(group("Linear", INT8), group("", INT4) | {"targets": names}))
    assert answer(f"{SHAPE} --model", folder)["dtype"] == "int4_w4a16"
