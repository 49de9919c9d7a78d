"""`python -m moejit.vllm doctor`, as a user runs it: with only a model's config, and with no GPU."""

import json
import os
import subprocess
import sys

import pytest
from checkpoints import CONFIGS
from vllm_layers import IN_VLLM

pytestmark = IN_VLLM[0]

QWEN_FLASH_NEXT = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "dtype": "bfloat16",
    "hidden_size": 2560,
    "moe_intermediate_size": 640,
    "num_experts": 512,
    "num_experts_per_tok": 10,
    "num_hidden_layers": 6,
    "quantization_config": CONFIGS["fp8-block"] | {"ignored_layers": ["model.layers.5.mlp.experts"]},
}


@pytest.fixture
def doctor(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN_FLASH_NEXT))

    def run(*flags, setting=""):
        command = [sys.executable, "-m", "moejit.vllm", "doctor", "--model", tmp_path, *flags]
        environment = os.environ | {"MOEJIT_SERVE": setting, "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    return run


def test_it_names_the_table_of_what_is_served_and_the_reason_for_the_rest(doctor):
    result = doctor("--device-name", "NVIDIA H200", "--tp-size", "4", "--moe-backend", "triton")
    assert result.returncode == 0, result.stderr
    heading, served, declined = result.stdout.split("\n\n")
    assert heading == "With MOEJIT_SERVE=on on an NVIDIA H200:"
    assert served.startswith("moejit serves the experts of layers 0 to 4 at all token counts.")
    assert "E=512,N=160,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[32,32].json" in served
    assert "x over TritonExperts in " in served
    assert declined.startswith("moejit does not serve the experts of layer 5: it is not measured against TritonExperts")


@pytest.mark.parametrize(("setting", "is_served"), [("on", False), ("untuned", True)])
def test_it_answers_for_another_gpu_and_setting(setting, is_served, doctor):
    flags = "--device-name", "NVIDIA L40S", "--tp-size", "4", "--enable-expert-parallel", "--json"
    report = json.loads(doctor(*flags, setting=setting).stdout)
    assert {group["served"] for group in report["groups"]} == {is_served}
    assert [index for group in report["groups"] for index in group["layers"]] == list(range(6))
    if is_served:
        assert report["groups"][0]["shape"].startswith("E=128_of_512,k=10,H=2560,N=640,format=fp8_w8a8")
        assert report["groups"][0]["configs"] == ["the cost model"]


@pytest.mark.parametrize(
    ("flags", "complaint"), [(["--model", "nowhere"], "nowhere"), (["--topk", "2"], "unrecognized arguments: --topk")]
)
def test_bad_input_is_named(flags, complaint, doctor):
    result = doctor(*flags)
    assert (result.returncode, result.stdout) == (2, "") and complaint in result.stderr
