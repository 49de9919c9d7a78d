from typing import Any

import torch

from moejit import _core
from moejit._ops import custom_ops, signature
from moejit._ops.quant_config import options_of
from moejit._ops.signature import CORE_EXPERTS, PLACES, SIGNATURE, TENSOR_PLACES

_HIDDEN_STATES, _W1, _W2, _OUT, _ACTIVATION, _INPLACE, _QUANT_CONFIG = (
    PLACES[name] for name in ("hidden_states", "w1", "w2", "out", "activation", "inplace", "quant_config")
)
_DEFAULTS = {name: parameter.default for name, parameter in SIGNATURE.parameters.items()}


def _run(arguments: tuple[Any, ...]) -> torch.Tensor:
    activation = arguments[_ACTIVATION]
    if (
        arguments[_INPLACE]
        or arguments[_QUANT_CONFIG] is not None
        or type(activation) is not str
        or activation[:1].isspace()
        or getattr(arguments[_HIDDEN_STATES], "dtype", None) is torch.float32
    ):
        arguments = _restated(list(arguments))
    if custom_ops.is_needed(arguments, TENSOR_PLACES):
        return custom_ops.fused_experts(arguments)
    result = CORE_EXPERTS.run(arguments)
    if arguments[_OUT] is not None:
        torch.autograd.graph.increment_version(result)  # Autograd may have saved what was overwritten.
    return result


fused_experts = signature.implement(signature.fused_experts, _run)


def warmup(*arguments: Any, max_tokens: int, **options: Any) -> list[str]:
    """Compiles and loads, in parallel, all that calls like this one need for 1 to `max_tokens` tokens.

    It takes the arguments of `fused_experts`, with any number of tokens, and launches nothing. Dtypes matter,
    that of `topk_ids` too. Returns the tables that the configs come from, or "the cost model".
    """
    bound = SIGNATURE.bind(*arguments, **options)
    bound.apply_defaults()
    return CORE_EXPERTS.warmup(_restated(list(bound.arguments.values())), max_tokens)


def autocast_dtype(weights: torch.Tensor) -> torch.dtype | None:
    """What float32 operands become beside these weights. None outside autocast."""
    if not torch.is_autocast_enabled(weights.device.type):
        return None
    # bfloat16 has all of float16's range, so such weights are not worth a cast at every call.
    return torch.bfloat16 if weights.dtype == torch.bfloat16 else torch.get_autocast_dtype(weights.device.type)


def _restated(call: list[Any]) -> tuple[Any, ...]:
    """The same call in only the arguments and types that `_core` takes."""
    if call[_INPLACE]:
        if call[_OUT] is not None and call[_OUT] is not call[_HIDDEN_STATES]:
            raise _core.ArgumentError("out cannot go with inplace=True")
        call[_OUT] = call[_HIDDEN_STATES]
    for name, value in options_of(call[_QUANT_CONFIG]).items():
        if call[PLACES[name]] is not _DEFAULTS[name]:
            raise _core.ArgumentError(f"{name} cannot go with a quant_config that sets it")
        call[PLACES[name]] = value
    call[_ACTIVATION] = _activation_text(call[_ACTIVATION])
    if getattr(call[_HIDDEN_STATES], "dtype", None) is torch.float32:
        call[_HIDDEN_STATES], call[_W1], call[_W2] = _autocast(call[_HIDDEN_STATES], call[_W1], call[_W2])
    return tuple(call)


def _activation_text(given: object) -> str:
    """The value of vLLM's enum, or a `def activation` without its indent."""
    activation = getattr(given, "value", given)
    if not isinstance(activation, str):
        raise _core.ArgumentError(f"activation must be a string, but is {activation!r}")
    indent = activation.removesuffix(activation.lstrip()).rpartition("\n")[2]  # torch.compile cannot trace textwrap.
    return activation.replace("\n" + indent, "\n").lstrip()


def _autocast(*operands: Any) -> tuple[Any, ...]:
    """The hidden states and both weights, as autocast has a matrix product take them."""
    dtype = autocast_dtype(operands[1]) if all(isinstance(operand, torch.Tensor) for operand in operands) else None
    return tuple(operand.to(dtype) if dtype and operand.element_size() > 1 else operand for operand in operands)
