"""moejit as a quantization method of SGLang, for the formats that its Triton runner does not take."""

from typing import Any

import torch
from sglang.srt.layers import zero_copy_context
from sglang.srt.layers.moe import MoeRunner, MoeRunnerBackend
from sglang.srt.layers.moe.moe_runner import marlin  # noqa: F401 (It registers that runner.)
from sglang.srt.layers.quantization.base_config import FusedMoEMethodBase

import moejit
from moejit._serving import policy
from moejit._serving.layer import Layer
from moejit.sglang import _call, _dispatch, _parameters, _selection
from moejit.sglang._formats import Format, Part


class MoejitMethod(FusedMoEMethodBase):
    """Being of no class that models know, it keeps them from reading the weights with kernels of their own."""

    def __init__(self, stored: Format, description: Layer) -> None:
        self.stored, self.description = stored, description
        self.options = description.options
        self.prepared = False

    def create_weights(self, layer: Any, weight_loader: _parameters.Loader, **_: Any) -> None:
        _parameters.create(layer, self.stored, weight_loader)
        if self.stored.input_scale:
            for name in ("a1_scale", "a2_scale"):
                layer.register_buffer(name, torch.ones((), dtype=torch.float32), persistent=False)

    def create_moe_runner(self, layer: Any, moe_runner_config: Any) -> None:
        # It never runs. Routers and dispatchers give Marlin what moejit needs: 16-bit tokens, weights and local ids.
        # But only Triton's runner can be made under every all-to-all backend.
        backend = MoeRunnerBackend.TRITON if _dispatch.is_all_to_all() else MoeRunnerBackend.MARLIN
        self.runner = MoeRunner(backend, moe_runner_config)

    def process_weights_after_loading(self, layer: Any) -> None:
        if self.stored.input_scale:
            # As in SGLang, all experts share the largest scale. CUDA graphs hold the addresses.
            first, second = _pair(layer, self.stored.input_scale)
            layer.a1_scale.copy_(first.max())
            layer.a2_scale.copy_(second.max())
        name, (w1, w2) = _selection.name_of(layer), _pair(layer, self.stored.weights)
        _dispatch.prepare_dispatcher(layer, self.description)
        try:
            policy.warm_up(name, self.description, None, w1, w2, self._options(layer))
        except moejit.Error as error:
            raise moejit.Error(
                f"moejit cannot run {name}, and has loaded its weights in a layout that SGLang's kernels do not read; "
                f"start the server with MOEJIT_SERVE=off. The cause: {error}"
            ) from error
        self.prepared = True

    def apply(self, layer: Any, dispatch_output: Any) -> Any:
        if not self.prepared:  # Some loaders skip the step that prepares.
            self.process_weights_after_loading(layer)
        # No kernel of SGLang overwrites its input in these formats, so shared experts may still be reading it.
        out = zero_copy_context.get_moe_output(dispatch_output.hidden_states)
        w1, w2 = _pair(layer, self.stored.weights)
        return _call.run(dispatch_output, layer.moe_runner_config, w1, w2, self._options(layer), out)

    def _options(self, layer: Any) -> dict[str, Any]:
        # No tensor is kept: SGLang may replace any, release its memory, or overwrite it to check an update.
        stored, options = self.stored, dict(self.options)
        bias = Part("weight_bias") if layer.with_bias else None
        parts = {"scale": stored.scales, "zp": stored.zero_points, "global_scale": stored.global_scale, "bias": bias}
        for name, part in parts.items():
            if part:
                options[f"w1_{name}"], options[f"w2_{name}"] = _pair(layer, part)
        if stored.input_scale:
            options |= {"a1_scale": layer.a1_scale, "a2_scale": layer.a2_scale}
        w1, _ = _pair(layer, stored.weights)
        return options | _call.routing_options(layer, w1)


def _pair(layer: Any, part: Part) -> tuple[torch.Tensor, torch.Tensor]:
    return getattr(layer, f"w13_{part.name}"), getattr(layer, f"w2_{part.name}")
