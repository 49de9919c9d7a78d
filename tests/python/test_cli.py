import fcntl
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from cli import H200, NO_GPU, ROOT, SMALL, answer, complaint, run

from moejit import sweep

FP8_BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}
QWEN = {"num_experts": 512, "num_experts_per_tok": 10, "hidden_size": 2560, "moe_intermediate_size": 640}
CAPPED_RELU2 = "def activation(x):\n    y = 16.0 * tanh(x / 16.0)\n    return where(y < 0.0, 0.0, y * y)\n"


@pytest.fixture
def model(tmp_path):
    def write(config, encoding="utf-8"):
        (tmp_path / "config.json").write_text(json.dumps(config), encoding)
        return tmp_path

    return write


@pytest.mark.parametrize(("ranks", "width", "block"), [(1, 640, 128), (2, 320, 64), (4, 160, 32), (8, 80, 16)])
def test_a_shard_refines_the_blocks_that_it_cuts(model, ranks, width, block):
    folder = model({"text_config": QWEN, "quantization_config": FP8_BLOCKS, "limit": float("inf")}, "utf-16")
    shape = answer(f"shape {H200} -tp {ranks} --model", folder)
    assert (shape["experts"], shape["topk"], shape["hidden"], shape["intermediate"]) == (512, 10, 2560, width)
    assert shape["file"] == f"E=512,N={width},device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[{block},{block}].json"
    assert "less than 8" in complaint("shape -tp 32 --model", folder)
    assert answer("shape -tp 8 --enable-expert-parallel --model", folder)["experts"] == 64


def scheme(weights, inputs=None):
    return {
        "quant_method": "compressed-tensors",
        "config_groups": {"g": {"weights": weights, "input_activations": inputs}},
    }


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (
            {"d_model": 64, "ffn_config": {"moe_num_experts": 16, "moe_top_k": 4, "ffn_hidden_size": 32}},
            {"experts": 16, "topk": 4, "hidden": 64, "intermediate": 32, "dtype": "bf16"},
        ),
        (QWEN | {"moe_latent_size": 1024, "torch_dtype": "float16"}, {"hidden": 1024, "dtype": "fp16"}),
        (QWEN | {"moe_intermediate_size": [96, 96], "num_experts": "8"}, {"intermediate": 96, "experts": 8}),
        ({"talker_config": QWEN | {"num_experts": 2}, "thinker_config": {"text_config": QWEN}}, {"experts": 512}),
        (
            QWEN | {"quantization_config": scheme({"type": "float", "strategy": "channel"}, {"num_bits": 8})},
            {"dtype": "fp8_w8a8", "per_channel": True, "block_shape": None},
        ),
        (QWEN | {"quantization_config": scheme({"type": "int", "num_bits": 4})}, {"dtype": "int4_w4a16"}),
        (QWEN | {"quantization_config": FP8_BLOCKS | {"scale_fmt": "ue8m0"}}, {"power_of_two_scales": True}),
        (QWEN | {"compression_config": FP8_BLOCKS}, {"dtype": "fp8_w8a8"}),
        (QWEN | {"quantization_config": {"quant_method": "mxfp4"}}, {"dtype": "mxfp4_w4a16"}),
        (
            QWEN | {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True}},
            {"dtype": "int4_w4a16", "group_size": 64, "zero_points": True},
        ),
        (QWEN | {"model_type": "gpt_oss", "hidden_act": "silu"}, {"activation": "swigluoai", "bias": True}),
        (QWEN | {"mlp_hidden_act": "relu2"}, {"activation": "relu2_no_mul", "bias": False}),
        (QWEN | {"moe_hidden_size": 1024}, {"hidden": 1024}),
        (QWEN | {"vision_config": QWEN | {"num_experts": 2}, "mtp": QWEN | {"num_experts": 4}}, {"experts": 512}),
        (QWEN | {"swiglu_alpha": 1.5}, {"activation": "swigluoai_uninterleave", "gemm1_alpha": 1.5, "gemm1_beta": 1}),
        (QWEN | {"architectures": ["Llama4ForCausalLM"]}, {"weight_on_input": True}),
        (QWEN | {"model_type": "laguna", "moe_apply_router_weight_on_input": True}, {"weight_on_input": True}),
        (QWEN | {"model_type": "deepseek_v4", "swiglu_limit": None}, {"gemm1_clamp_limit": None}),
        (
            QWEN | {"model_type": "exaone_moe", "num_hidden_layers": 2, "swiglu_limits": [7, 7]},
            {"activation": "silu", "gemm1_clamp_limit": 7},
        ),
        (QWEN | {"model_type": "nemotron4_text", "activation_clamp_value": 16}, {"activation": CAPPED_RELU2}),
    ],
)
def test_shapes_come_from_the_fields(model, config, expected):
    assert expected.items() <= answer("shape --model", model(config)).items()


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"hidden_size": 64, "intermediate_size": 256}, ["dense", "num_local_experts", "--experts"]),
        (QWEN | {"num_experts_per_tok": None}, ["num_experts_per_tok", "--topk"]),
        (QWEN | {"n_routed_experts": 8}, ["n_routed_experts is 8 and num_experts is 512", "--experts"]),
        (QWEN | {"mlp_hidden_act": "xielu"}, ["silu, gelu", "xielu"]),
        ({"a": QWEN, "b": QWEN}, ["--model-prefix"]),
        (QWEN | {"block_configs": [{"moe_intermediate_size": 64}]}, ["in block_configs is 64", "--intermediate"]),
        (QWEN | {"per_layer_config": {"3": {"num_experts": 64}}}, ["in per_layer_config is 64", "--experts"]),
        (QWEN | {"hidden_act": "relu2"}, ["relu2_no_mul", "--activation"]),
        (QWEN | {"model_type": "qwen3_moe", "swiglu_alpha": 2}, ["swiglu_alpha", "--activation"]),
        (QWEN | {"num_hidden_layers": 10**9}, ["at most 1024 layers"]),
        ({"model_type": "granitemoehybrid", "num_local_experts": 0}, ["dense", "--experts"]),
        (QWEN | {"quantization_config": {"quant_method": "awq", "bits": 3}}, ["cannot run int3_w3a16"]),
    ],
)
def test_an_unusable_model_is_explained(model, config, words):
    message = complaint("explain --tokens 1 --model", model(config))
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("config", "caveat", "flag"),
    [
        (QWEN | {"model_type": "novel_moe"}, "the family novel_moe is not known", "--activation silu"),
        (QWEN | {"model_type": "mixtral"}, "the family's default of 14336", "--intermediate 640"),
        (
            QWEN | {"model_type": "step3p5", "num_hidden_layers": 3, "swiglu_limits": [0, None, 7, 0]},
            "layer 2 is --activation swiglustep --gemm1-clamp-limit 7",
            "--activation swiglustep",
        ),
        (
            QWEN | {"model_type": "ernie4_5_vl_moe_text", "moe_intermediate_size": [640, 128]},
            "128 for the vision experts",
            "--intermediate 128",
        ),
        (QWEN | {"model_type": "kimi_linear"}, "pads this family's shards of 160 columns to 256", "--intermediate 640"),
    ],
)
def test_a_layer_that_may_not_be_the_one_meant_gets_a_warning_until_a_flag_settles_it(model, config, caveat, flag):
    line = "shape -tp 4 --device-name NVIDIA_H200"
    unsettled, settled = (run(f"{line} {flags} --model", model(config)) for flags in ("", flag))
    assert caveat in unsettled.stderr and flag.split()[0] in unsettled.stderr
    assert (unsettled.returncode, settled.returncode, settled.stderr) == (0, 0, "")


def test_both_layers_of_ranks_that_do_not_divide_the_experts_are_named_and_tuned(tmp_path):
    layer = f"--experts 16 --topk 2 --hidden 256 --intermediate 128 -tp 6 --enable-expert-parallel {H200}"
    first = answer(f"shape {layer}")
    assert (first["experts"], first["global_experts"]) == (3, 16)
    assert first["other_ranks"] | {"other_ranks": None} == answer(f"shape {layer} --ep-rank 4")
    assert [answer(f"shape {layer} --ep-rank {rank}")["experts"] for rank in range(6)] == [3, 3, 3, 3, 2, 2]

    tuned = answer(f"tune {layer} --estimate --tokens 8 --save-dir", tmp_path)
    for rank, file in ((0, tuned["file"]), (5, tuned["other_ranks"]["file"])):
        used = answer(f"explain {layer} --ep-rank {rank} --tokens 8", MOEJIT_CONFIG_DIR=str(tmp_path))
        assert used["file"] == file and used["source"] != "cost model"
    assert "--ep-rank 4 names their layer" in run(f"explain {layer} --tokens 8").stderr
    assert "--ep-rank 0 or --ep-rank 4" in complaint(f"tune {layer} --estimate --report", tmp_path / "report.html")
    assert [sweep.table_prefix(line) for line in sweep.layers_of(layer.split())] == ["E=3,N=128,", "E=2,N=128,"]


@pytest.mark.parametrize("quantization", [FP8_BLOCKS | {"scale_fmt": "ue8m0"}, {"quant_algo": "FP8"}])
def test_without_fp8_instructions_a_model_is_tuned_weight_only_as_vllm_runs_it(model, tmp_path, quantization):
    layer = f"--model {model(QWEN | {'quantization_config': quantization})} --device-name NVIDIA_A100-SXM4-80GB"
    tuned = run(f"tune {layer} --estimate --tokens 8 --save-dir", tmp_path)
    assert "vLLM runs this model as fp8_w8a16" in tuned.stderr
    blocks = "--block-shape 128,128" if "weight_block_size" in quantization else ""
    for flags in ("", f"--dtype fp8_w8a16 {blocks}"):
        assert answer(f"explain {layer} {flags} --tokens 8", MOEJIT_CONFIG_DIR=str(tmp_path))["source"] != "cost model"
    assert answer(f"shape {layer} --dtype fp8_w8a8")["dtype"] == "fp8_w8a8"
    assert "fp8_w8a8" in answer(f"tune {layer} --format sglang --estimate --tokens 8 --save-dir", tmp_path)["file"]
    forced = answer(f"shape {H200} --model", tmp_path, MOEJIT_ARCH="sm_80")
    assert forced["dtype"] == "fp8_w8a8"


def test_static_scales_go_with_weights_per_channel():
    shape = answer(f"shape {SMALL} --dtype int8_w8a8 --per-channel --static-scales")
    assert shape["per_channel"] and shape["static_scales"]


@pytest.mark.parametrize(
    ("flags", "group"), [("mxfp4_w4a8", 32), ("int4_w4a8", 128), ("int4_w4a8 --group-size 64", 64)]
)
def test_static_scales_go_with_the_groups_of_w4a8(flags, group):
    layer = answer(f"shape {SMALL} --static-scales --dtype {flags}")["layer"]
    assert (layer["block_columns"], layer["static_input_scale"]) == (group, True)


def test_a_hub_id_is_looked_up_in_the_local_cache(tmp_path):
    cache = {"HF_HUB_CACHE": str(tmp_path)}
    assert "hf download org/name config.json" in complaint("shape --model org/name", **cache)
    for path, text in (
        ("refs/main", "b"),
        ("snapshots/a/config.json", "{}"),
        ("snapshots/b/config.json", json.dumps(QWEN)),
    ):
        (tmp_path / "models--org--name" / path).parent.mkdir(parents=True)
        (tmp_path / "models--org--name" / path).write_text(text)
    assert answer("shape --model org/name", **cache)["experts"] == 512


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("shape --experts 4", "--topk"),
        (f"shape {SMALL} --per-channel", "--dtype such as fp8_w8a8"),
        (f"explain {SMALL} --tokens 1 --zero-points", "zero points"),
        (f"explain {SMALL} --tokens 1 --power-of-two-scales", "power_of_two_scales"),
        (f"explain {SMALL} --tokens 1 --gemm1-alpha 2", "gemm1_alpha"),
        (f"tune {SMALL} --estimate --batch-invariant --tokens 4", "--batch-invariant"),
        (f"shape {SMALL} --tp-size 3", "does not divide"),
        (f"shape {SMALL} --tp-size 5 --enable-expert-parallel", "only 4 experts"),
        (f"shape {SMALL} --tp-size 3 --enable-expert-parallel --ep-rank 3", "from 0 to 2"),
        (f"shape {SMALL} --ep-rank 0", "--enable-expert-parallel"),
        (f"shape {SMALL} --dtype fp8_w8a8 --block-shape 64,64 --static-scales", "excludes"),
        (f"shape {SMALL} --dtype fp8_w8a8 --group-size 64 --static-scales", "excludes"),
        (f"shape {SMALL} --dtype int8_w8a8 --block-shape 1,32 --e8m0-scales", "needs FP8 weights"),
        (f"shape {SMALL} --dtype fp8_w8a8 --e8m0-scales", "--block-shape"),
        (f"compile {SMALL} --arch sm_75", "sm_75"),
        (f"compile {SMALL} --arch sm_80 --device-name NVIDIA_H200", "--arch"),
        (f"shape {SMALL} --device-name A,B", "no comma"),
        (f"tune {SMALL}", "--estimate"),
        (f"explain {SMALL} --tokens 1 --activation swigluoai_uninterleave", "gemm1_clamp_limit is missing"),
        ("explain --experts 2 --topk 1 --hidden 32768 --intermediate 32768 --tokens 1", "under 4 GiB"),
        (f"tune {SMALL} --estimate --skew 1", "--skew"),
        (f"bench {SMALL} --tokens 0", "--tokens"),
        (f"bench {SMALL} --config fused(BLOCK_M=7)", "BLOCK_M must be one of"),
        (f"{SMALL} --use-deep-gemm", "DeepGEMM"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(line, word):
    assert word in complaint(line, **NO_GPU)


def test_bench_without_a_gpu_checks_and_does_not_time():
    result = answer(f"bench {SMALL} --dtype fp8_w8a8 --block-shape 64,64 --tokens 1 40 --skew 1", **NO_GPU)
    assert not result["measured"]
    assert [(row["tokens"], row["correct"], row["microseconds"]) for row in result["rows"]] == [
        (1, True, None),
        (40, True, None),
    ]
    assert 0.01 < result["rows"][1]["error"] < 0.1


def test_a_rank_is_measured_under_its_share_of_the_routes():
    line = "bench --experts 128 --topk 4 --hidden 64 --intermediate 32 --tp-size 4 --enable-expert-parallel --tokens 64"
    assert 48 < answer(line, **NO_GPU)["rows"][0]["local_routes"] < 80


def test_a_rank_quantises_every_row_of_the_intermediate_that_it_uses():
    line = f"bench {SMALL} -tp 4 --enable-expert-parallel --dtype fp8_w8a8 --per-channel --tokens 1 2 3 50"
    rows = answer(line, "--config", "gate_up(H_GROUP=0) down()")["rows"]
    assert [row["correct"] for row in rows] == [True] * 4


def test_skewed_and_recorded_routing_reach_fewer_experts(tmp_path):
    np.save(tmp_path / "ids.npy", np.arange(8).reshape(1, 8))
    line = "bench --experts 128 --topk 8 --hidden 64 --intermediate 32 --tokens 256"
    flags = ("", "--skew 2", f"--routing {tmp_path / 'ids.npy'}")
    even, skewed, recorded = (answer(f"{line} {flag}", **NO_GPU)["rows"][0]["active_experts"] for flag in flags)
    assert (even, recorded) == (128, 8)
    assert 8 < skewed < 100
    assert answer(f"{line} {flags[2]} --shared-experts 1", **NO_GPU)["rows"][0]["active_experts"] == 9


def test_a_miss_names_the_nearest_table_and_the_cure(tmp_path):
    for device in ("NVIDIA_H20", "NVIDIA_L40S"):
        (tmp_path / f"E=4,N=128,device_name={device}.json").write_text("{}")
    line = f"explain {SMALL} --tokens 1 --arch sm_90 --device-name NVIDIA_H20-3e"
    text = run(line, MOEJIT_CONFIG_DIR=str(tmp_path)).stdout
    assert f"nearest   {tmp_path}/E=4,N=128,device_name=NVIDIA_H20.json" in text
    assert "device_name=NVIDIA_H20-3e.json (jit-tune tune" in text


def test_a_step_as_deep_as_a_row_keeps_groups_that_are_no_power_of_two_apart():
    line = "bench --experts 2 --topk 1 --hidden 192 --intermediate 384 --dtype int4_w4a16 --group-size 96 --tokens 4"
    assert answer(line, "--config", "gate_up() down(BLOCK_K=384)", **NO_GPU)["rows"][0]["correct"]


def test_an_estimate_hides_no_measured_neighbour(tmp_path):
    layer = "--experts 128 --topk 8 --hidden 2048 --intermediate 768 --device-name NVIDIA_H200"
    before = answer(f"explain {layer} --tokens 28")["config"]
    assert "stays and serves 28" in run(f"tune {layer} --estimate --tokens 28 --save-dir {tmp_path}").stderr
    assert answer(f"explain {layer} --tokens 28", MOEJIT_CONFIG_DIR=str(tmp_path))["config"] == before


def test_check_reads_the_tables_of_every_format_and_skips_comparisons(tmp_path):
    answer(f"tune {SMALL} --dtype int4_w4a16 --fp16-activations --estimate --tokens 1 --save-dir {tmp_path}")
    (tmp_path / "E=4,N=128,device_name=NVIDIA_H200.won.json").write_text("[]")
    result = answer("check", tmp_path)
    assert (result["ok"], result["broken"]) == (1, 0)
    assert any("estimates" in file["detail"] for file in result["files"])
    (sidecar,) = tmp_path.glob("*.moejit.json")
    sidecar.write_text(sidecar.read_text().replace('"hidden": 256', '"hidden": 255'))
    assert "multiple of 8" in run("check", tmp_path).stdout


def test_tiles_keep_growing_with_the_batch_where_experts_are_many():
    line = "explain --experts 5120 --topk 10 --hidden 256 --intermediate 128 --device-name NVIDIA_H200 --tokens"
    small, large = (int(re.search(r"BLOCK_M=(\d+)", answer(line, tokens)["config"])[1]) for tokens in (8192, 81920))
    assert large >= 2 * small


def test_recorded_routing(tmp_path):
    file = tmp_path / "ids.npy"
    np.save(file, np.array([[0, 3]]))
    assert answer(f"bench {SMALL} --tokens 5 --routing", file, **NO_GPU)["rows"][0]["error"] > 0
    for ids, word in ((np.ones((3, 2)), "integers"), ([[0, 4]], "expert 4"), ([[0, 1, 2]], "(tokens, 2)")):
        np.save(file, ids)
        assert word in complaint(f"bench {SMALL} --routing", file, **NO_GPU)


@pytest.mark.parametrize(("layout", "folder"), [("vllm", "."), ("sglang", "configs/triton_3_6_0")])
def test_an_estimated_table_is_marked_valid_and_used(tmp_path, layout, folder):
    report = tmp_path / "report.html"
    for tokens in ("64 512", "8"):
        result = answer(
            f"tune {SMALL} {H200} --estimate --format {layout} --tokens {tokens} --save-dir",
            tmp_path,
            "--report",
            report,
        )
    assert not result["measured"]
    assert "not measured" in report.read_text()
    assert Path(result["file"]).parent == tmp_path / folder
    table = json.loads(Path(result["file"]).read_text())
    assert list(table) == ["8", "64", "512"]
    assert list(table["8"]) == [
        "BLOCK_SIZE_M",
        "BLOCK_SIZE_N",
        "BLOCK_SIZE_K",
        "GROUP_SIZE_M",
        "num_warps",
        "num_stages",
    ]
    assert answer("check", tmp_path)["ok"] == 1
    used = answer(f"explain {SMALL} {H200} --tokens 9", MOEJIT_CONFIG_DIR=str(tmp_path))
    assert (used["file"], used["config"]) == (result["file"], result["rows"][0]["config"])
    assert "not measured" in used["reason"]


def test_an_estimate_does_not_replace_a_measurement(tmp_path):
    line = f"tune {SMALL} {H200} --estimate --tokens 64 --save-dir"
    sidecar = Path(answer(line, tmp_path)["file"]).with_suffix(".moejit.json")
    content = json.loads(sidecar.read_text())
    content["models"][0]["entries"]["64"] |= {"measured": True, "config": "fused(BLOCK_M=80)"}
    sidecar.write_text(json.dumps(content))
    assert "was measured" in run(line, tmp_path).stderr
    assert json.loads(sidecar.read_text())["models"] == content["models"]


@pytest.mark.parametrize(("hidden", "forced"), [(4096, ""), (2048, "sm_86")])
def test_another_layer_or_code_path_leaves_measured_entries_to_the_servers(hidden, forced, tmp_path):
    for file in (ROOT / "configs").glob("E=128,N=768,device_name=NVIDIA_H200.*"):
        shutil.copy(file, tmp_path)
    table = tmp_path / "E=128,N=768,device_name=NVIDIA_H200.json"
    before = table.read_text()
    layer = f"--experts 128 --topk 8 --hidden {hidden} --intermediate 768 --device-name NVIDIA_H200"
    saved = answer(f"tune {layer} --estimate --tokens 64 2048 --save-dir", tmp_path, MOEJIT_ARCH=forced)
    assert table.read_text() == before
    used = answer(f"explain {layer} --tokens 2048", MOEJIT_CONFIG_DIR=str(tmp_path), MOEJIT_ARCH=forced)
    assert (used["file"], used["config"]) == (str(table), saved["rows"][1]["config"])


def test_power_of_two_scales_have_entries_of_their_own(tmp_path):
    sizes = "--experts 4 --topk 2 --hidden 2048 --intermediate 256"
    layer = f"{sizes} {H200} --dtype fp8_w8a8 --block-shape 128,128 --tokens 1"
    flags = ("", "--power-of-two-scales")
    saved = [answer(f"tune {layer} {flag} --estimate --save-dir", tmp_path)["rows"][0]["config"] for flag in flags]
    assert saved[0] != saved[1]
    assert [answer(f"explain {layer} {flag}", MOEJIT_CONFIG_DIR=str(tmp_path))["config"] for flag in flags] == saved


def test_clearing_the_cache_takes_the_kernels_of_a_killed_tuning_but_not_of_a_running_one(tmp_path):
    killed, running = (tmp_path / "journals" / f"{name}.jsonl.kernels" for name in ("killed", "running"))
    for folder in (killed, running):
        answer(f"compile {SMALL} {H200} --tokens 1", MOEJIT_CACHE_DIR=str(folder))
    lock = os.open(running, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    answer("cache clear", MOEJIT_CACHE_DIR=str(tmp_path))
    os.close(lock)
    assert not list(killed.iterdir()) and list(running.iterdir())


def test_an_estimate_does_not_replace_a_table_tuned_for_triton(tmp_path):
    table = tmp_path / "E=4,N=128,device_name=NVIDIA_H200.json"
    keys = {"BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 64}
    table.write_text(json.dumps({"64": keys}))
    assert "so it stays" in run(f"tune {SMALL} {H200} --estimate --tokens 1 64 --save-dir", tmp_path).stderr
    saved = json.loads(table.read_text())
    assert list(saved) == ["1", "64"]
    assert keys.items() <= saved["64"].items()


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        (["--device-name", "NVIDIA H100"], '"NVIDIA H100 80GB HBM3"'),
        (["--device-name", "NVIDIA A100"], '"NVIDIA A100-SXM4-80GB"'),
        (["--activation", "bogus"], "this layer cannot run"),
    ],
)
def test_shape_warns_of_a_table_that_no_call_would_read(words, warning):
    result = run(f"shape {SMALL}", *words)
    assert result.returncode == 0
    assert warning in result.stderr


def test_a_stored_tile_with_no_room_for_a_second_sum_still_runs():
    line = "bench --experts 1 --topk 1 --hidden 2048 --intermediate 128 --dtype fp8_w8a8 --per-channel --tokens 1"
    (row,) = answer(line, "--config", "gate_up(BLOCK_M=176 BLOCK_N=128 WARPGROUPS=2) down()", **NO_GPU)["rows"]
    assert row["correct"]


def test_a_vllm_command_line_works(model, tmp_path):
    result = run(
        f"--tune --trust-remote-code --batch-size 1 2 --estimate {H200} --model", model(QWEN), "--save-dir", tmp_path
    )
    assert "moejit's kernels, not Triton's" in result.stderr
    assert (tmp_path / "E=512,N=320,device_name=NVIDIA_H200.json").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--dtype int4_w4a16 --zero-points",
        "--dtype int8_w8a8 --per-channel --quantized-input",
        "--activation relu2_no_mul --bias --shared-experts 1",
        "--dtype mxfp4_w4a16 --batch-invariant",
    ],
)
def test_each_mode_is_benched_and_keeps_a_table_of_its_own(flags, tmp_path):
    own = NO_GPU | {"XDG_CONFIG_HOME": str(tmp_path)}
    tokens = "" if "invariant" in flags else "--tokens 8"
    saved = answer(f"tune {SMALL} {flags} {tokens} --estimate", **own)
    row = answer(f"bench {SMALL} {flags} --tokens 8", **own)["rows"][0]
    assert row["correct"]
    assert row["config"] == saved["rows"][0]["config"]
    assert answer(f"explain {SMALL} {flags} --tokens 8", **own)["source"] == "user"
    assert answer(f"explain {SMALL} --tokens 8", **own)["source"] == "cost model"
    assert run("check", saved["file"]).returncode == 0


def test_check_tells_broken_from_skipped(tmp_path):
    (tmp_path / "E=8,N=64,device_name=X_down.json").write_text("{}")
    assert answer("check", tmp_path)["skipped"] == 1
    (tmp_path / "E=8,N=64,device_name=X.json").write_text('{\n"1": 2}')
    result = run("check", tmp_path)
    assert result.returncode == 1
    assert "device_name=X.json:2" in result.stdout


def test_the_shipped_tables_are_usable():
    tables = [file for file in answer("check", ROOT / "configs")["files"] if not file["file"].endswith(".moejit.json")]
    assert tables
    assert all(file["status"] == "ok" and "cannot run" not in file["detail"] for file in tables)


def test_compile_dumps_every_stage_and_fills_the_cache(tmp_path):
    cache, dump = tmp_path / "cache", tmp_path / "dump"
    line, own = f"compile {SMALL} --tokens 2000 --arch sm_90a", {"MOEJIT_CACHE_DIR": str(cache)}
    assert answer(line, "--dump", dump, **own)["compiled"] > 0
    assert {file.suffix for file in dump.iterdir()} >= {".mlir", ".ptx", ".cubin", ".log"}
    assert answer(line, **own)["compiled"] == 0

    kernels = list(cache.iterdir())
    kernels[0].write_text("damaged")
    (cache / "notes.txt").write_text("mine")
    assert len(answer("cache list", **own)["kernels"]) == len(kernels)
    assert [entry["file"] for entry in answer("cache prune", **own)["removed"]] == [kernels[0].name]
    answer("cache clear", **own)
    assert [file.name for file in cache.iterdir()] == ["notes.txt"]


SHIPPED_LAYERS = (ROOT / "configs" / "layers.txt").read_text().splitlines()


@pytest.mark.parametrize("gpu_name", ["NVIDIA_H100_80GB_HBM3", "NVIDIA_H200"])
@pytest.mark.parametrize("layer", SHIPPED_LAYERS)
def test_every_shipped_config_runs_as_it_was_measured(layer, gpu_name):
    # One that is illegal, is serialised, or spills more than the tuner allows is replaced with a warning.
    result = run(f"compile {layer} --device-name {gpu_name}")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("layer", SHIPPED_LAYERS[:7])
def test_default_configs_neither_spill_nor_serialise(layer):
    # This card has no tables, so nothing has timed these configs.
    kernels = answer(f"compile {layer} --device-name Hopper --arch sm_90a --tokens 1 8 32 256 2048 8192")["kernels"]
    assert [kernel for kernel in kernels if kernel["slowdown"]] == []


def test_tune_saves_a_table_that_calls_use(gpu, tmp_path):
    own = {"XDG_CONFIG_HOME": str(tmp_path)}
    result = answer(f"tune {SMALL} --tokens 64 --budget 3", **own)
    assert result["measured"]
    assert result["device"] == torch.cuda.get_device_name()
    row = answer(f"bench {SMALL} --tokens 64", **own)["rows"][0]
    assert row["correct"]
    assert row["config"] == result["rows"][0]["config"]


def test_tune_measures_both_layers_of_uneven_ranks(gpu, tmp_path):
    result = answer(f"tune {SMALL} -tp 3 --enable-expert-parallel --tokens 64 --budget 6 --save-dir", tmp_path)
    for layer, experts in ((result, 2), (result["other_ranks"], 1)):
        assert layer["measured"] and Path(layer["file"]).name.startswith(f"E={experts},")
