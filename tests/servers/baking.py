"""The layer that `jit-tune compile --server` builds for."""

import json
import tempfile
from pathlib import Path

from checkpoints import CONFIGS

from moejit._tuning import jit_tune


def baked_layer(server, checkpoint, *flags, topk=2):
    fields = {
        "model_type": "qwen3_moe",
        "num_experts": checkpoint.experts,
        "num_experts_per_tok": topk,
        "hidden_size": checkpoint.hidden,
        "moe_intermediate_size": checkpoint.intermediate,
        "quantization_config": CONFIGS[checkpoint.kind],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(fields))
        return jit_tune.run("shape", ["--server", server, "--model", folder, *flags])["layer"]
