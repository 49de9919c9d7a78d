"""The models of whole_server.py, each as the config.json of what one GPU holds of it."""

from dataclasses import dataclass
from typing import Any

BATCHES = (1, 8, 32)
OUTPUT_TOKENS = 128


@dataclass(frozen=True)
class Model:
    name: str
    config: dict[str, Any]
    input_tokens: tuple[int, ...]
    tunes_triton: bool = False
    """Whether vLLM is also timed with a table from `python -m moejit.vllm tune`."""


_COMMON = {"dtype": "bfloat16", "hidden_act": "silu", "head_dim": 128, "num_hidden_layers": 48}
_SCOUT_RANK = _COMMON | {
    "architectures": ["Llama4ForCausalLM"],
    "model_type": "llama4_text",
    "hidden_size": 5120,
    "num_local_experts": 16,
    "num_experts_per_tok": 1,
    "interleave_moe_layer_step": 1,
    "max_position_embeddings": 131072,
    # No prompt here reaches the end of a chunk, and with chunks vLLM would leave attention out of its CUDA graphs.
    "attention_chunk_size": None,
    # An eighth of each of these.
    "intermediate_size": 1024,
    "intermediate_size_mlp": 2048,
    "num_attention_heads": 5,
    "num_key_value_heads": 1,
    "vocab_size": 25256,
}
_FP8 = {"num_bits": 8, "type": "float", "symmetric": True}
# As in RedHatAI's FP8-dynamic checkpoint, which leaves attention and the router in bf16.
_FP8_PER_CHANNEL = {
    "quant_method": "compressed-tensors",
    "format": "float-quantized",
    "ignore": ["lm_head", "re:.*self_attn.*", "re:.*router"],
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": _FP8 | {"strategy": "channel", "dynamic": False},
            "input_activations": _FP8 | {"strategy": "token", "dynamic": True},
        }
    },
}
_QWEN = _COMMON | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "norm_topk_prob": True,
    "max_position_embeddings": 40960,
}
_QWEN_30B = _QWEN | {
    "hidden_size": 2048,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 151936,
}
# Only the routed experts are Qwen3.8-Flash-Next's. A rank's 160 columns cut its blocks of 128 into blocks of 32.
_FLASH_NEXT_RANK = _QWEN | {
    "hidden_size": 2560,
    "num_experts": 512,
    "num_experts_per_tok": 10,
    "moe_intermediate_size": 160,
    "num_attention_heads": 8,
    "num_key_value_heads": 1,
    "vocab_size": 62080,
    "quantization_config": {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [32, 32],
        "ignored_layers": [
            f"model.layers.{layer}.{name}"
            for layer in range(48)
            for name in ("mlp.gate", *(f"self_attn.{letter}_proj" for letter in "qkvo"))
        ],
    },
}

# The engines of one group share the GPU, and take turns at it.
GROUPS = {
    "scout": (
        Model("Llama-4 Scout, one rank of TP8, bf16", _SCOUT_RANK, (32,)),
        Model("Llama-4 Scout, one rank of TP8, FP8", _SCOUT_RANK | {"quantization_config": _FP8_PER_CHANNEL}, (32,)),
    ),
    "flash-next": (Model("Qwen3.8-Flash-Next's experts at TP4, FP8", _FLASH_NEXT_RANK, (128, 8192), True),),
    "qwen3-30b": (Model("Qwen3-30B-A3B, bf16", _QWEN_30B, (32,)),),
}
