"""moejit as the experts of vLLM's modular kernel."""

import math
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe.modular_kernel import (
    FusedMoEActivationFormat,
    FusedMoEExpertsModular,
    RouterWeightApplication,
)
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import TopKWeightAndReduceNoOP
from vllm.model_executor.layers.fused_moe.utils import moe_kernel_quantize_input

import moejit
from moejit import _core
from moejit._serving import policy
from moejit._serving.layer import Layer
from moejit._serving.won_ranges import Ranges
from moejit.vllm import _dispatch

_TENSORS = ("w1_scale", "w2_scale", "w1_zp", "w2_zp", "w1_bias", "w2_bias", "a1_scale", "a2_scale")


class MoejitExperts(FusedMoEExpertsModular):
    # moejit quantises inside its kernels, and not at all for a few tokens. See `serve` for the exception.
    expects_unquantized_inputs = True

    # Selection has judged the layer by the time vLLM asks.
    _yes = staticmethod(lambda *_: True)
    _supports_current_device = _supports_no_act_and_mul = _supports_activation = _supports_expert_bias = _yes
    _supports_quant_scheme = _supports_parallel_config = _supports_batch_invariance = _yes

    @staticmethod
    def prepare_mxfp4_weights(_layer: Any, *arguments: Any) -> tuple[Any, ...]:
        """Both weights, their scales and their biases stay as the checkpoint has them."""
        return arguments[:6]

    @staticmethod
    def activation_format() -> Any:
        return FusedMoEActivationFormat.PaddedStandard

    def finalize_weight_and_reduce_impl(self) -> Any:
        return TopKWeightAndReduceNoOP()

    def router_weight_application(self) -> Any:
        """Where a router weight on the input goes. As in vLLM's Triton kernel, static int8 weights the first product.

        Its scale was calibrated on unweighted tokens, so weighting them first would round and clip them differently.
        """
        static_int8 = self.quant_config.use_int8_w8a8 and self.a1_scale is not None
        return RouterWeightApplication.GEMM1 if static_int8 else RouterWeightApplication.PREPARE

    def serve(
        self,
        module: Any,
        layer: Layer,
        ids_dtype: torch.dtype | None,
        ranges: Ranges | None,
        other: Any,
    ) -> None:
        """Binds and warms up a loaded layer. `other` is vLLM's kernel, for token counts outside `ranges`."""
        self.layer, self.ranges = layer, ranges
        self.other = None if ranges is None else other
        self.other_has_run = False
        self.options = layer.options | {name: getattr(self.quant_config, name) for name in _TENSORS}
        if layer.quantization in ("nvfp4_w4a16", "nvfp4_w4a4"):
            self.options |= {"w1_global_scale": self.g1_alphas, "w2_global_scale": self.g2_alphas}
        # As in vLLM, a constant of SwiGLU that the quant method sets overrides the layer's. SiTU has other constants.
        for name in layer.activation if layer.activation["activation"] != "situ" else ():
            if (constant := getattr(self.quant_config, name, None)) is not None:
                self.options[name] = constant
        self.weights_first_product = self.router_weight_application() is RouterWeightApplication.GEMM1
        if layer.quantization and _core.formats[layer.quantization].is_w8a8:
            self.options["per_channel_quant"] = self.per_act_token_quant or self.per_out_ch_quant
        # Tokens that travel between ranks are quantised first, which halves their bytes.
        sends_fp8 = _dispatch.sends_fp8(self.moe_config, layer, has_scale_per_rank=self._has_scale_per_rank())
        self.expects_unquantized_inputs = not sends_fp8
        on_input = module.apply_router_weight_on_input
        routing = {
            "global_num_experts": module.global_num_experts,
            "expert_map": module.expert_map,
            "apply_router_weight_on_input": on_input and self.weights_first_product,
        }
        policy.warm_up(
            module.layer_name,
            layer,
            ranges,
            module.w13_weight,
            module.w2_weight,
            self.options | routing,
            ids_dtype=ids_dtype or torch.int32,
            weighted=not on_input or self.weights_first_product,
            has_fp8_input=not self.expects_unquantized_inputs,
        )

    def _has_scale_per_rank(self) -> bool:
        if self.a1_scale is not None:
            return self.layer.experts < self.layer.global_experts  # It is the largest of the rank's own experts.
        return not (self.layer.block_shape or self.per_act_token_quant)

    def workspace_shapes(self, tokens: int, *arguments: Any) -> tuple[tuple[int, ...], ...]:
        # vLLM sizes its workspace at the largest batch and then locks it, so no size may depend on who runs.
        # The first buffer may hold the output, which leaves the second for moejit.
        layer = self.layer
        size = _core.workspace_bytes(tokens, layer.experts, layer.topk, layer.hidden, layer.intermediate)
        first, second, _ = self.other.workspace_shapes(tokens, *arguments) if self.other else ((0,), (0,), None)
        return first, (max(math.prod(second), -(-size // layer.dtype.itemsize)),), (tokens, layer.hidden)

    def apply(self, *, hidden_states: torch.Tensor, **call: Any) -> None:
        if self.post_gemm2_hook is not None:
            raise moejit.Error(
                "the model needs each route's result before the sum, which moejit does not keep; set MOEJIT_SERVE=off"
            )
        # The first call is vLLM's profile run. CUTLASS must take it, as it cannot reserve scratch under the lock.
        if self.other and not (self.other_has_run and policy.serves(self.ranges, len(hidden_states))):
            self.other_has_run = True
            if self.expects_unquantized_inputs and not self.other.expects_unquantized_inputs:
                hidden_states, call["a1q_scale"] = moe_kernel_quantize_input(
                    hidden_states, self.a1_scale, self.quant_dtype, self.per_act_token_quant, self.block_shape
                )
            self.other.apply(hidden_states=hidden_states, **call)
            return
        on_input = call["apply_router_weight_on_input"]
        options = self.options
        if not self.expects_unquantized_inputs:
            options = policy.with_input_scales(options, call["a1q_scale"])
        moejit.fused_experts(
            hidden_states,
            call["w1"],
            call["w2"],
            # Otherwise vLLM has weighted the input already.
            call["topk_weights"] if not on_input or self.weights_first_product else None,
            call["topk_ids"],
            out=call["output"],
            workspace=call["workspace2"],
            global_num_experts=call["global_num_experts"],
            expert_map=call["expert_map"],
            apply_router_weight_on_input=on_input and self.weights_first_product,
            **options,
        )
