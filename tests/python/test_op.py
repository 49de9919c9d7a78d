import inspect
import pickle
import subprocess
import sys
from enum import Enum
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from layers import CUSTOM, make_layer, with_quantized_input
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import moejit
from moejit import _core
from moejit._ops import signature


class Calls(TorchDispatchMode):
    """Collects the calls of moejit's ops."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "moejit":
            self.seen.append((op, args))
        return op(*args, **kwargs or {})


class Activation(Enum):
    GELU = "gelu"


def small(mode, device, tokens=3, **options):
    return make_layer(mode, device, tokens, hidden=64, intermediate=32, **options)


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def with_quant_config(layer):
    names = ("use_fp8_w8a8", "block_shape", "w1_scale", "w2_scale")
    config = SimpleNamespace(**{name: layer.pop(name) for name in names})
    return layer | {"quant_config": config}


OAI = {"activation": "swigluoai", "gemm1_alpha": 1.5, "gemm1_beta": 0.5, "gemm1_clamp_limit": 1}
REMOTE = {"global_num_experts": 4, "expert_map": torch.tensor([1, -1, 3, 0], dtype=torch.int32)}
# Between them, these give every argument but the buffers.
LAYERS = {
    "gate": lambda device: small("f16", device, bias=True, **OAI, **REMOTE),
    "text": lambda device: small("bf16", device, activation=CUSTOM, batch_invariant=True),
    "enum": lambda device: small("int8_weights", device) | {"activation": Activation.GELU, "topk_weights": None},
    "static": lambda device: small("int8_static", device, apply_router_weight_on_input=True),
    "quantized": lambda device: with_quantized_input(small("channel", device, power_of_two_scales=True), 64),
    "config": lambda device: with_quant_config(small("block32", device)),
    "fp8_weights": lambda device: small("fp8_weights", device),
    "int4": lambda device: small("int4_zp_f16", device),
    "mxfp4": lambda device: small("mxfp4", device),
}
ROUTING = {"scoring_func": "sigmoid", "num_expert_group": 2, "topk_group": 1, "routed_scaling_factor": 2.5}


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


def test_the_function_shows_its_arguments_and_can_be_pickled():
    assert inspect.signature(moejit.fused_experts).parameters["activation"].default == "silu"
    assert "w1_scale: The scales" in inspect.getdoc(moejit.fused_experts)
    assert pickle.loads(pickle.dumps(moejit.fused_experts)) is moejit.fused_experts
    with pytest.raises(TypeError, match=r"fused_experts\(\) got an unexpected keyword argument 'w3_scale'"):
        moejit.fused_experts(**small("bf16", "cpu"), w3_scale=None)


def test_the_signature_and_the_bindings_must_name_the_same_arguments():
    places = {name: place for name, place in signature.PLACES.items() if name not in signature.RESTATED}
    with pytest.raises(moejit.Error, match="cannot read w3_scale"):
        _core.FusedExperts(places | {"w3_scale": len(places)})
    del places["use_int4_w4a16"]
    with pytest.raises(moejit.Error, match="lacks use_int4_w4a16"):
        _core.FusedExperts(places)


@pytest.mark.parametrize("name", LAYERS)
def test_a_compiled_call_gives_the_same_bits(name, device):
    layer = LAYERS[name](device)
    torch.testing.assert_close(compiled(moejit.fused_experts)(**layer), moejit.fused_experts(**layer), rtol=0, atol=0)


def test_a_compiled_call_writes_where_it_is_told(device):
    layer, run = small("bf16", device), compiled(moejit.fused_experts)
    expected = moejit.fused_experts(**layer)
    out, workspace = torch.zeros_like(expected), torch.empty(1 << 20, device=device)
    assert run(**layer, out=out, workspace=workspace) is out
    assert run(**layer, inplace=True) is layer["hidden_states"]
    assert torch.equal(out, expected)
    assert torch.equal(layer["hidden_states"], expected)


def test_one_graph_from_inductor_serves_every_token_count(device):
    def block(x, logits, w1, w2):
        return moejit.fused_moe(x, w1, w2, logits, 2, True, **ROUTING)

    run = torch.compile(block, fullgraph=True, dynamic=True)
    for tokens, stance in ((3, "default"), (5, "fail_on_recompile")):
        layer = small("bf16", device, tokens)
        arguments = layer["hidden_states"], torch.randn(tokens, 4, device=device), layer["w1"], layer["w2"]
        with torch.compiler.set_stance(stance):
            assert torch.equal(run(*arguments), block(*arguments))


def test_opcheck(device):
    layer = small("int4_zp_f16", device, bias=True)
    layer["hidden_states"].requires_grad_()
    logits, bias = torch.randn(3, 4, device=device, requires_grad=True), torch.randn(4, device=device)
    with Calls() as calls:
        moejit.fused_experts(**layer)
        moejit.select_experts(logits, 2, True, e_score_correction_bias=bias, num_fused_shared_experts=1, **ROUTING)
    assert len(calls.seen) == 2
    for op, arguments in calls.seen:
        torch.library.opcheck(op, arguments, test_utils="test_autograd_registration")
        # The other checks would run the backward pass.
        torch.library.opcheck(op, tuple(x.detach() if torch.is_tensor(x) else x for x in arguments))


def test_a_plain_call_skips_the_op(monkeypatch):
    monkeypatch.delattr("moejit._ops.custom_ops.fused_experts")
    monkeypatch.delattr("moejit._ops.custom_ops.select_experts")
    layer = small("bf16", "cpu")
    assert moejit.select_experts(torch.randn(3, 4), 2, True)[1].shape == (3, 2)
    expected = moejit.fused_experts(**layer)
    layer["w1"].requires_grad_()
    with torch.no_grad():
        assert torch.equal(moejit.fused_experts(**layer), expected)


TRACERS = {
    "make_fx": lambda function, inputs: make_fx(function)(*inputs),
    "fake": lambda function, inputs: make_fx(function, tracing_mode="fake")(*inputs),
    "pre_dispatch": lambda function, inputs: make_fx(function, pre_dispatch=True)(*inputs),
    "jit": lambda function, inputs: torch.jit.trace(function, inputs, check_trace=False),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_call_is_replayed(tracer, device):
    def block(x, logits, w1, w2):
        return moejit.fused_moe(x, w1, w2, logits, 2, True)

    layer = small("bf16", device)
    inputs = layer["hidden_states"], torch.randn(3, 4, device=device), layer["w1"], layer["w2"]
    others = [torch.randn_like(tensor) for tensor in inputs]
    assert torch.equal(TRACERS[tracer](block, inputs)(*others), block(*others))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_kernel_is_traced_by_itself_and_inside_an_op(tracer):
    kernel = moejit.Kernel(Path(__file__).parents[2] / "examples" / "softmax.tile")

    def softmax(x: torch.Tensor) -> torch.Tensor:
        kernel(x, out := torch.empty_like(x))
        return out

    x, other = torch.randn(2, 4, 256)
    if tracer == "jit":
        with pytest.raises(moejit.Error, match="cannot record a kernel's launch"):
            TRACERS[tracer](softmax, [x])
    else:
        torch.testing.assert_close(TRACERS[tracer](softmax, [x])(other), other.softmax(1))
    op = torch.library.custom_op(f"test::softmax_{tracer}", softmax, mutates_args=())
    op.register_fake(torch.empty_like)
    torch.testing.assert_close(TRACERS[tracer](lambda x: op(x), [x])(other), other.softmax(1))


def test_a_tangent_is_an_error():
    layer = small("bf16", "cpu")
    with forward_ad.dual_level():
        moejit.fused_experts(**layer)
        layer["w2"] = forward_ad.make_dual(layer["w2"], layer["w2"])
        with pytest.raises(moejit.Error, match="tangent"):
            moejit.fused_experts(**layer)


@pytest.mark.parametrize("name", ["hidden_states", "w1", "w2_scale", "topk_weights"])
def test_backward_is_an_error(name, device):
    layer = small("channel", device)
    expected = moejit.fused_experts(**layer)
    layer[name].requires_grad_()
    result = moejit.fused_experts(**layer)
    assert torch.equal(result, expected)
    with pytest.raises(moejit.Error, match="no backward"):
        result.sum().backward()


@pytest.mark.parametrize("how", ["inplace", "out"])
def test_autograd_notices_a_saved_tensor_that_was_overwritten(how, device):
    layer = make_layer("bf16", device, 2)
    x = layer["hidden_states"]
    product = (torch.ones_like(x, requires_grad=True) * x).sum()
    moejit.fused_experts(**layer, **{how: True if how == "inplace" else x})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_backward_through_the_router_is_an_error(device):
    weights, _ = moejit.select_experts(torch.randn(3, 4, device=device, requires_grad=True), 2, True)
    with pytest.raises(moejit.Error, match="no backward"):
        weights.sum().backward()


@pytest.mark.parametrize("out", [torch.empty(2, 3, 64, dtype=torch.bfloat16), torch.empty(3, 64)])
def test_the_op_refuses_a_wrong_out_too(out):
    layer = small("bf16", "cpu")
    layer["w1"].requires_grad_()
    with pytest.raises(moejit.ArgumentError, match="out must"):
        moejit.fused_experts(**layer, out=out)


def test_a_compiled_backward_fails_only_when_it_is_run(device):
    layer = small("bf16", device)
    expected = moejit.fused_experts(**layer)
    layer["w2"].requires_grad_()
    result = compiled(moejit.fused_experts)(**layer)
    assert torch.equal(result, expected)
    with pytest.raises(moejit.Error, match="no backward"):
        result.sum().backward()


def test_importing_starts_neither_cuda_nor_a_thread_and_a_fork_works(device):
    script = f"""
import os, torch
threads = os.listdir("/proc/self/task")
import moejit
assert os.listdir("/proc/self/task") == threads
assert not torch.cuda.is_initialized()
if os.fork() == 0:
    import layers
    layer = layers.make_layer("bf16", "{device}", 3, hidden=64, intermediate=32)
    layers.assert_right(moejit.fused_experts(**layer), layer)
    print("right")
else:
    os.wait()
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120
    )
    assert result.stdout == "right\n", result.stderr
