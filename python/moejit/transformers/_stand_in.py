"""Copies of a module that run its code without its tensors, which may be huge, offloaded, or too tame to test with."""

import copy
from typing import Any

import torch
from torch.nn.utils.parametrize import type_before_parametrizations

from moejit import ArgumentError

# What torch, accelerate and the `kernels` package keep on a module.
_BOOKKEEPING = {*vars(torch.nn.Module()), "forward", "_hf_hook", "_old_forward", "_kernel_repo"} - {"training"}


def settings_of(module: torch.nn.Module) -> dict[str, Any]:
    """The attributes that the model gave a module, but for its parameters, buffers and submodules."""
    attributes = vars(module)
    return {name: attributes[name] for name in attributes.keys() - _BOOKKEEPING}


def _has_hooks(submodule: torch.nn.Module) -> bool:
    return bool(submodule._forward_hooks or submodule._forward_pre_hooks)


def _patched_forward(submodule: torch.nn.Module) -> Any:
    """What a user has put in place of its forward. accelerate's wrapper and a kernel from the Hub change no result."""
    attributes = vars(submodule)
    forward = attributes.get("_old_forward", attributes.get("forward"))
    is_own = "_kernel_repo" in attributes or getattr(forward, "__func__", None) == type(submodule).forward
    return None if is_own else forward


def state_of(module: torch.nn.Module) -> list[object]:
    """All that `stand_in_for` copies, so modules with equal states have stand-ins that behave alike."""
    state: list[object] = [
        type(module),
        type(module).forward,
        vars(type(module)).copy(),
        *module._parameters,
        *module._buffers,
    ]
    settings = settings_of(module)
    for name, value in settings.items():
        if name == "config":
            settings[name] = vars(value).copy()
        elif isinstance(value, list | dict | set):
            settings[name] = value.copy()
        elif hasattr(value, "shape"):  # Arrays do not compare to a bool.
            settings[name] = id(value)
    state.append(settings)
    for name, submodule in module._modules.items():
        if submodule is not None:
            state += name, state_of(submodule), _patched_forward(submodule), _has_hooks(submodule)
    return state


class _Unreadable(torch.Tensor):
    """Has a tensor's shape and dtype, and refuses the module that uses its values.

    No test value could stand for it: a scale of ones or an empty mask may be loaded with other values tomorrow.
    """

    attribute: str

    @staticmethod
    def __new__(cls, like: torch.Tensor, attribute: str) -> "_Unreadable":
        tensor = torch.Tensor._make_wrapper_subclass(cls, like.shape, dtype=like.dtype, device=torch.device("cpu"))
        tensor.attribute = attribute
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        operands = torch.utils._pytree.tree_leaves((args, kwargs))
        tensor = next(operand for operand in operands if isinstance(operand, cls))
        # FP8Experts picks out an expert's scales, even for test weights that have no use for them.
        if tensor is args[0] and func in (torch.ops.aten.select.int, torch.ops.aten.index.Tensor):
            return cls(func(torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"), *args[1:]), tensor.attribute)
        raise ArgumentError(f"its own forward reads a tensor that moejit does not: {tensor.attribute}")


def stand_in_for(module: torch.nn.Module) -> Any:
    """A copy on the CPU that runs eagerly. Its tensors take no memory, and using one raises `ArgumentError`."""
    stand_in: Any = object.__new__(type_before_parametrizations(module))
    torch.nn.Module.__init__(stand_in)
    # compressed-tensors keeps a module's tensors in mappings that have no `|`.
    for name, value in {**settings_of(module), **module._parameters, **module._buffers}.items():
        vars(stand_in)[name] = _Unreadable(value, name) if isinstance(value, torch.Tensor) else value
    for name, submodule in module.named_children():
        if _has_hooks(submodule):
            raise ArgumentError(f"its {name} has a hook, which would never be called")
        stand_in.add_module(name, stand_in_for(submodule))
        if forward := _patched_forward(submodule):
            stand_in._modules[name].forward = forward
    if hasattr(stand_in, "config"):
        stand_in.config = copy.deepcopy(stand_in.config)
        stand_in.config._experts_implementation = "eager"
    return stand_in
