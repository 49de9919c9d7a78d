"""Transposed weights are re-strided once, and the model is otherwise as it was."""

import pytest
import torch
import transformers
from layers import make_layer
from test_transformers import logits, make_model, miss
from test_transformers_check import TRACERS, inputs
from test_transformers_families import make_experts
from torch.multiprocessing.reductions import StorageWeakRef

import moejit.transformers


def transposed_experts(device="cpu"):
    return make_experts("GptOssExperts", _experts_implementation="moejit").to(device, torch.float16)


def test_the_parameters_keep_their_values_and_no_second_copy_stays(device):
    experts, arguments = transposed_experts(device), inputs(device)
    parameter, values = experts.down_proj, experts.down_proj.clone()
    old_memory = StorageWeakRef(parameter.untyped_storage())
    result = experts(*arguments)
    assert experts.down_proj is parameter and torch.equal(parameter, values)
    assert old_memory.expired()
    place = parameter.data_ptr()
    assert torch.equal(experts(*arguments), result) and parameter.data_ptr() == place


@pytest.mark.parametrize("implementation", ["eager", "batched_mm", "grouped_mm"])
def test_another_implementation_can_train_the_model_afterwards(implementation, device):
    model = make_model("gpt_oss", device)
    with torch.inference_mode():
        ours = logits(model)
    model.set_experts_implementation(implementation)
    theirs = logits(model)
    assert miss(ours, theirs) < 0.015
    theirs.sum().backward()
    assert model.model.layers[0].mlp.experts.down_proj.grad.any()


@torch.inference_mode()
def test_a_model_that_was_made_in_inference_mode_runs():
    model = make_model("gpt_oss", "cpu")
    ours = logits(model)
    model.set_experts_implementation("eager")
    assert miss(ours, logits(model)) < 0.015


def test_the_model_saves_as_before(tmp_path):
    model = make_model("gpt_oss", "cpu")
    model.save_pretrained(tmp_path / "before")
    expected = logits(model)
    model.save_pretrained(tmp_path / "after")
    before, after = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("before", "after"))
    assert before == after
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "after", experts_implementation="moejit")
    assert miss(logits(loaded), expected) < 0.015  # Loading keeps the norms in float32.


@torch.no_grad()
def test_biases_follow_an_autocast_to_another_dtype(device):
    experts = transposed_experts(device)
    layer = make_layer("bf16", device, 6, hidden=64, intermediate=32)
    arguments = layer["hidden_states"].float(), layer["topk_ids"].long(), layer["topk_weights"]
    with torch.autocast(device, torch.bfloat16):
        result = experts(*arguments)
    experts.config._experts_implementation = "eager"
    assert miss(result, experts.float()(*arguments)) < 0.015


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_needs_an_eager_call_first(tracer):
    torch.compiler.reset()
    experts, arguments = transposed_experts(), inputs()
    with pytest.raises((moejit.ArgumentError, torch._dynamo.exc.Unsupported), match="one eager call"):
        TRACERS[tracer](experts, arguments)(*arguments)
    expected = experts(*arguments)
    assert torch.equal(TRACERS[tracer](experts, arguments)(*arguments), expected)


def test_a_capture_needs_an_eager_call_first(gpu):
    experts, arguments = transposed_experts(gpu), inputs(gpu)
    with pytest.raises(moejit.ArgumentError, match="one eager call"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        experts(*arguments)
    expected, graph = experts(*arguments), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = experts(*arguments)
    graph.replay()
    assert torch.equal(result, expected)


def test_weights_that_are_computed_in_each_call_are_refused():
    experts = transposed_experts()
    torch.nn.utils.parametrize.register_parametrization(experts, "down_proj", torch.nn.Tanh())
    with pytest.raises(moejit.ArgumentError, match="every call would copy it"):
        experts(*inputs())


def test_compiled_code_that_may_leave_its_graph_needs_no_eager_call():
    torch.compiler.reset()
    experts, arguments = transposed_experts(), inputs()
    assert torch.equal(torch.compile(experts, backend="eager")(*arguments), experts(*arguments))
