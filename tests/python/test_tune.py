import json
import logging
from pathlib import Path

import pytest

from moejit import ArgumentError, Error
from moejit._tuning.jit_tune import tune

ESTIMATE = {"estimate": True, "device_name": "NVIDIA H200", "tokens": [64, 256]}


def test_keywords_are_flags_and_progress_is_logged(tmp_path, caplog):
    config = {"num_experts": 8, "num_experts_per_tok": 2, "hidden_size": 256, "moe_intermediate_size": 256}
    (tmp_path / "config.json").write_text(json.dumps(config))
    options = {"tp_size": 2, "dtype": "fp8_w8a8", "block_shape": (64, 64), "per_channel": False, "budget": None}
    with caplog.at_level(logging.INFO, "moejit"):
        report = tune(tmp_path, save_dir=tmp_path, **options, **ESTIMATE)
    table = Path(report["file"])
    assert table == tmp_path / "E=8,N=128,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[64,64].json"
    assert [row["tokens"] for row in report["rows"]] == list(map(int, json.loads(table.read_text()))) == [64, 256]
    assert f"Table: {table}" in caplog.messages


@pytest.mark.parametrize(("asked", "rounded"), [(None, True), (False, False)])
def test_false_turns_off_a_models_power_of_two_scales(asked, rounded, tmp_path, caplog):
    quantization = {"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0"}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": quantization}))
    sizes = {"experts": 4, "topk": 2, "hidden": 256, "intermediate": 128}
    with caplog.at_level(logging.INFO, "moejit"):
        tune(tmp_path, save_dir=tmp_path, power_of_two_scales=asked, **sizes, **ESTIMATE)
    assert ("with power-of-two scales" in caplog.text) == rounded


@pytest.mark.parametrize(("options", "reason"), [({"tp_size": 3}, "^--tp-size 3 does not"), ({"speed": 9}, "--speed")])
def test_bad_input_is_an_argument_error(options, reason):
    with pytest.raises(ArgumentError, match=reason):
        tune(experts=4, topk=2, hidden=256, intermediate=128, **options, **ESTIMATE)


def test_a_table_that_cannot_be_saved_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Error, match="file"):
        tune(experts=4, topk=2, hidden=256, intermediate=128, save_dir=tmp_path / "file", **ESTIMATE)
