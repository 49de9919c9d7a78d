"""The check of an experts module against its own forward, on classes that transformers does not have."""

import pytest
import torch
from layers import make_layer
from test_transformers import miss
from test_transformers_families import assert_matches_eager, make_experts, run
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from transformers import Qwen3MoeConfig
from transformers.integrations.moe import use_experts_implementation

import moejit.transformers
from moejit.transformers import _verdicts


def custom_experts(has_bias=False, gate=None, **steps):
    """Plain experts, but for the given steps of their forward. Each step takes the module, a tensor and an expert."""

    def step(name, experts, values, expert=None):
        return steps[name](experts, values, expert) if name in steps else values

    @use_experts_implementation(has_bias=has_bias)
    class Experts(torch.nn.Module):
        def __init__(self, config):
            super().__init__()
            self.gate_up_proj = torch.nn.Parameter(torch.randn(4, 64, 64) * 0.15)
            self.down_proj = torch.nn.Parameter(torch.randn(4, 64, 32) * 0.15)
            self.gate_up_proj_bias, self.down_proj_bias = (torch.nn.Parameter(torch.zeros(4, 64)) for _ in range(2))
            self.register_buffer("scale", torch.ones(4))
            self.register_buffer("pruned", torch.zeros(32, dtype=torch.bool))
            self.act_fn = torch.nn.SiLU()

        def forward(self, x, ids, weights):
            x, weights, result = step("input", self, x), step("weights", self, weights), torch.zeros_like(x)
            for expert in range(4):
                token, slot = torch.where(ids == expert)
                product = step("product", self, x[token].view(-1, 64) @ self.gate_up_proj[expert].T, expert)
                intermediate = step("intermediate", self, self._apply_gate(product), expert)
                output = step("output", self, intermediate @ self.down_proj[expert].T, expert)
                result.index_add_(0, token, output * weights[token, slot, None])
            return step("result", self, result)

    if gate:
        Experts._apply_gate = lambda self, product: gate(product)
    torch.manual_seed(0)
    return Experts(Qwen3MoeConfig(experts_implementation="moejit")).requires_grad_(False).half()


def inputs(device="cpu"):
    layer = make_layer("f16", device, 6, hidden=64, intermediate=32)
    return layer["hidden_states"], layer["topk_ids"].long(), layer["topk_weights"]


DIFFERENCES = {
    "norm after the expert": {"output": lambda self, x, expert: functional.rms_norm(x, [64])},
    "norm of the intermediate": {"intermediate": lambda self, x, expert: functional.rms_norm(x, [32])},
    "norm of the sum": {"result": lambda self, x, expert: functional.layer_norm(x, [64])},
    "far clamp of the input": {"input": lambda self, x, expert: x.clamp(-6e4, 6e4)},
    "far clamp of the product": {"product": lambda self, x, expert: x.clamp(max=1e5)},
    "far soft cap of the output": {"output": lambda self, x, expert: 1e6 * (x / 1e6).tanh()},
    "small values dropped": {"intermediate": lambda self, x, expert: functional.hardshrink(x, 1e-4)},
    "small bias": {"output": lambda self, x, expert: x + 1e-5},
    "scale near 1": {"result": lambda self, x, expert: x * 1.001},
    "one expert clamped": {"intermediate": lambda self, x, expert: x.clamp(max=1e3) if expert == 2 else x},
    "one channel dropped": {"output": lambda self, x, expert: functional.pad(x[:, :-1], (0, 1))},
    "halves swapped": {"product": lambda self, x, expert: x.roll(32, 1)},
    "router weights normalised": {"weights": lambda self, x, expert: x / x.sum(1, keepdim=True)},
    "light routes dropped": {"weights": lambda self, x, expert: x * (x > 0.001)},
    "heavy routes clamped": {"weights": lambda self, x, expert: x.clamp(max=2.5)},
    "declared bias unused": {"has_bias": True},
}
TENSORS = {
    "scale of ones": {"output": lambda self, x, expert: x * self.scale[expert]},
    "undeclared bias of zeros": {"output": lambda self, x, expert: x + self.down_proj_bias[expert]},
    "empty mask": {"intermediate": lambda self, x, expert: x.masked_fill(self.pruned, 0)},
    "branch on a tensor": {"output": lambda self, x, expert: x * 2 if self.scale[expert] > 1 else x},
}


@pytest.mark.parametrize("name", [*DIFFERENCES, *TENSORS])
def test_a_difference_is_refused_even_where_the_call_would_hide_it(name):
    experts = custom_experts(**(DIFFERENCES | TENSORS)[name])
    experts.down_proj.zero_()
    for _ in range(2):
        with pytest.raises(moejit.ArgumentError, match="reads a tensor" if name in TENSORS else "does more"):
            experts(*inputs())


def test_a_forward_that_cannot_be_checked_is_refused():
    with pytest.raises(moejit.ArgumentError, match=r"fails on test values.*missing"):
        custom_experts(output=lambda self, x, expert: self.missing)(*inputs())


def test_unused_tensors_do_no_harm():
    assert_matches_eager(custom_experts())


def test_declared_biases_run():
    experts = custom_experts(
        has_bias=True,
        product=lambda self, x, expert: x + self.gate_up_proj_bias[expert],
        output=lambda self, x, expert: x + self.down_proj_bias[expert],
    )
    experts.gate_up_proj_bias.normal_(), experts.down_proj_bias.normal_()
    assert_matches_eager(experts)


def in_place(product):
    gate, up = product.split(32, -1)
    gate.clamp_max_(3)
    return (1 - up.clamp_min(-2)).mul_(gate.sigmoid())


def capped_before_the_split(product):
    gate, up = (5 * (product.float() / 5).tanh()).chunk(2, -1)
    return (functional.gelu(gate, approximate="tanh") * -up.abs() + 1e-5 * up**3).to(product.dtype)


@pytest.mark.parametrize(
    "gate",
    [
        in_place,
        lambda x: 4 * (x[:, :32] / 4).tanh() * x[:, :32].sigmoid() * x[:, 32:],
        capped_before_the_split,
        lambda x: x[:, :32] * functional.gelu(x[:, 32:]),
        lambda x: functional.leaky_relu(x[:, :32], 0.2) * functional.hardswish(x[:, 32:]),
        lambda x: torch.maximum(x[:, :32], x[:, 32:]) * (1 / (torch.tensor(0.5) + x[:, :32].abs().sqrt())),
    ],
)
def test_a_gate_of_its_own_runs(gate, device):
    assert_matches_eager(custom_experts(gate=gate), device)


@pytest.mark.parametrize(
    "gate",
    [
        lambda x: functional.silu(x[:, ::2]) * x[:, 1::2],
        lambda x: x[:, :32].softmax(1) * x[:, 32:],
        lambda x: x[:, :32] * x[:, 32:] / float(x.abs().max()),
    ],
)
def test_a_gate_that_mixes_elements_is_refused(gate):
    with pytest.raises(moejit.ArgumentError, match=r"a gate of its own|other steps or constants|does more"):
        custom_experts(gate=gate)(*inputs())


@pytest.mark.parametrize(
    "gate",
    [
        lambda x: (x[:, :32] * x[:, 32:]).clamp(max=torch.finfo(x.dtype).max),
        lambda x: (x[:, :32].relu() if x.dtype == torch.bfloat16 else x[:, :32]) * x[:, 32:],
    ],
)
def test_a_gate_that_depends_on_the_dtype_is_refused(gate):
    with pytest.raises(moejit.ArgumentError, match="in another dtype"):
        custom_experts(gate=gate)(*inputs())


def test_interleaved_rows_with_another_activation_are_refused():
    experts = custom_experts(gate=lambda x: functional.gelu(x[:, ::2]) * x[:, 1::2])
    experts.is_concatenated = False
    with pytest.raises(moejit.ArgumentError, match="rows are interleaved"):
        experts(*inputs())


@pytest.mark.parametrize(("flag", "value"), [("is_transposed", False), ("is_concatenated", True)])
def test_a_layout_that_is_declared_wrongly_is_refused(flag, value):
    experts = make_experts("GptOssExperts", intermediate_size=64).half()
    setattr(experts, flag, value)
    with pytest.raises(moejit.ArgumentError, match="cannot run GptOssExperts: it"):
        run(experts, "moejit", torch.float16)


def test_what_a_subclass_does_around_the_forward_runs():
    experts = make_experts("MixtralExperts")

    class Halved(type(experts)):
        def forward(self, *arguments):
            return super().forward(*arguments) / 2

    experts.__class__ = Halved
    assert_matches_eager(experts)


def test_a_module_that_changes_is_checked_again():
    experts = make_experts("DeepseekV4Experts")
    assert_matches_eager(experts)
    experts.limit = 0.5
    assert_matches_eager(experts)
    experts.act_fn = torch.nn.GELU()
    assert_matches_eager(experts)
    experts.act_fn.forward = torch.relu
    assert_matches_eager(experts)
    with experts.act_fn.register_forward_hook(lambda *call: None), pytest.raises(moejit.ArgumentError, match="a hook"):
        run(experts.half(), "moejit", torch.float16)
    experts.has_post_expert_norm = True
    with pytest.raises(moejit.ArgumentError, match="a norm"):
        run(experts.half(), "moejit", torch.float16)


def test_a_setting_of_the_class_or_inside_a_dict_is_checked_again():
    experts = custom_experts()
    type(experts)._apply_gate = lambda self, x: x[:, :32].clamp(self.limits["low"], self.high) * x[:, 32:]
    experts.limits, type(experts).high = {"low": -7.0}, 7.0
    assert_matches_eager(experts)
    experts.limits["low"] = -0.3
    assert_matches_eager(experts)
    type(experts).high = 0.3
    assert_matches_eager(experts)


def test_layers_that_are_alike_share_one_check_which_leaves_no_trace():
    seen = []
    first = custom_experts(result=lambda self, x, expert: seen.append(x.dtype) or x)
    second, arguments = type(first)(first.config).half(), inputs()
    random_state, weights = torch.get_rng_state(), first.down_proj.clone()
    for experts in (first, second, first):
        experts(*arguments)
    assert seen == [torch.float64]
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.equal(first.down_proj, weights)
    assert first.config._experts_implementation == "moejit"


@pytest.fixture
def unchecked():
    """No module has had its first call."""
    _verdicts._verdicts.clear()
    torch.compiler.reset()


TRACERS = {
    "compile": lambda experts, arguments: torch.compile(experts, backend="aot_eager", fullgraph=True),
    "dynamic": lambda experts, arguments: torch.compile(experts, backend="eager", fullgraph=True, dynamic=True),
    "export": lambda experts, arguments: torch.export.export(experts, arguments).module(),
    "make_fx": lambda experts, arguments: make_fx(experts)(*arguments),
    "jit": lambda experts, arguments: torch.jit.trace(experts, arguments),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_the_first_call_may_be_traced(tracer, unchecked):
    experts, arguments = make_experts("Inkling2Experts").half(), inputs()
    experts.config._experts_implementation = "moejit"
    assert torch.equal(TRACERS[tracer](experts, arguments)(*arguments), experts(*arguments))
    # With fullgraph=True, torch wraps the error in one of its own.
    with pytest.raises((moejit.ArgumentError, torch._dynamo.exc.Unsupported), match="does more"):
        TRACERS[tracer](custom_experts(**DIFFERENCES["small bias"]), arguments)(*arguments)


def test_compiled_code_raises_the_refusal(unchecked):
    with pytest.raises(moejit.ArgumentError, match="does more"):
        torch.compile(custom_experts(**DIFFERENCES["small bias"]), backend="eager")(*inputs())


def test_compiled_layers_share_a_graph_only_if_they_are_alike(unchecked):
    graphs = []

    def backend(graph, examples):
        graphs.append(graph)
        return graph

    for limit in (0.5, 0.5, 1.5, 2.5):
        experts = make_experts("DeepseekV4Experts", swiglu_limit=limit, _experts_implementation="moejit").half()
        assert torch.equal(torch.compile(experts, backend=backend, fullgraph=True)(*inputs()), experts(*inputs()))
    assert len(graphs) == 3


def test_the_first_call_may_be_captured(gpu, unchecked):
    experts, arguments = custom_experts().to(gpu), inputs(gpu)
    x, ids, weights = arguments
    expected = moejit.fused_experts(x, experts.gate_up_proj, experts.down_proj, weights, ids)
    graph = torch.cuda.CUDAGraph()
    with torch.device(gpu), torch.cuda.graph(graph):
        result = experts(*arguments)
    graph.replay()
    assert miss(result, expected) == 0
