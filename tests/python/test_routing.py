import subprocess
import sys
from pathlib import Path

import pytest
import torch
from layers import assert_right, make_layer

import moejit

SCORINGS = {
    "softmax": lambda logits: logits.softmax(1),
    "sigmoid": torch.sigmoid,
    "sqrtsoftplus": lambda logits: torch.nn.functional.softplus(logits).sqrt(),
}


def best(keys, count):
    return keys.argsort(dim=-1, descending=True, stable=True)[..., :count]


def reference(logits, topk, renormalize, scoring_func="softmax", num_expert_group=1, topk_group=1, **options):
    bias = options.get("e_score_correction_bias")
    scores = SCORINGS[scoring_func](logits.double())
    keys = (scores if bias is None else scores + bias).unflatten(1, (num_expert_group, -1))
    ranks = keys.amax(2) if bias is None else keys.topk(2).values.sum(2)
    passed = torch.ones_like(ranks, dtype=torch.bool).scatter(1, best(ranks, topk_group), False)
    ids = best(keys.masked_fill(passed[:, :, None], -torch.inf).flatten(1), topk)
    weights = scores.gather(1, ids)
    weights = weights / weights.sum(1, keepdim=True) if renormalize else weights
    return (weights * options.get("routed_scaling_factor", 1)).float(), ids.int()


@pytest.mark.parametrize(
    ("experts", "topk", "renormalize", "biased", "options"),
    [
        (1, 1, False, False, {}),
        (8, 2, True, False, {}),
        (60, 4, False, False, {}),
        (16, 1, False, False, {"scoring_func": "sigmoid"}),
        (512, 10, True, False, {}),
        (384, 8, True, True, {"scoring_func": "sigmoid", "routed_scaling_factor": 2.827}),
        (256, 8, True, True, {"scoring_func": "sigmoid", "num_expert_group": 8, "topk_group": 4}),
        (256, 6, True, True, {"scoring_func": "sqrtsoftplus", "routed_scaling_factor": 1.5}),
        (160, 6, False, False, {"num_expert_group": 8, "topk_group": 3, "routed_scaling_factor": 16.0}),
        (21, 6, True, True, {"num_expert_group": 3, "topk_group": 2}),
        (1025, 3, True, False, {}),
        (120, 40, True, False, {"num_expert_group": 30, "topk_group": 20}),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_choices_and_weights_match_the_reference(experts, topk, renormalize, biased, options, dtype, device):
    torch.manual_seed(experts)
    # bfloat16 logits tie often.
    logits = torch.randn(20, experts).to(device, dtype)[1:]
    options = options | ({"e_score_correction_bias": torch.randn(experts).to(device) / 10} if biased else {})
    weights, ids = moejit.select_experts(logits, topk, renormalize, **options)
    expected = reference(logits, topk, renormalize, **options)
    assert torch.equal(ids, expected[1])
    torch.testing.assert_close(weights, expected[0])


@pytest.mark.parametrize("value", [0, -torch.inf, torch.inf, torch.nan])
@pytest.mark.parametrize("groups", [{}, {"num_expert_group": 4, "topk_group": 2}])
def test_ties_and_values_that_are_not_finite_go_to_the_lower_index(value, groups, device):
    logits = torch.full((3, 24), value, device=device, dtype=torch.float32)
    logits[1] = torch.arange(24)
    _, ids = moejit.select_experts(logits, 3, True, **groups)
    assert ids.tolist() == [[0, 1, 2], [23, 22, 21], [0, 1, 2]]


@pytest.mark.parametrize("scoring_func", SCORINGS)
@pytest.mark.parametrize("options", [{}, {"num_expert_group": 4, "topk_group": 2, "e_score_correction_bias": 0}])
def test_any_logits_give_finite_weights_and_distinct_ids(scoring_func, options, device):
    torch.manual_seed(0)
    logits = torch.randint(-(2**31), 2**31, (12, 16), dtype=torch.int32).view(torch.float32).to(device)
    logits[0], logits[1], logits[2], logits[3] = torch.nan, torch.inf, -torch.inf, torch.arange(16)
    logits[3:5, 13:] = torch.tensor([torch.nan, -torch.inf, torch.inf])
    logits[3, 15] = torch.nan
    options = options and options | {"e_score_correction_bias": torch.zeros(16, device=device)}
    weights, ids = moejit.select_experts(logits, 4, True, scoring_func=scoring_func, **options)
    assert ((weights >= 0) & (weights <= 1.001)).all()
    assert all(len(set(row) & set(range(16))) == 4 for row in ids.tolist())
    plain, _ = moejit.select_experts(logits, 4, False, scoring_func=scoring_func, **options)
    assert plain.isfinite().all() and plain[:4].max() < 4
    # A NaN spoils no other expert's weight.
    expected = reference(logits[3:4].nan_to_num(-1e9, neginf=-1e9), 4, True, scoring_func, **options)
    torch.testing.assert_close((weights[3:4], ids[3:4]), expected)


def test_tiny_scores_are_renormalised(device):
    logits = torch.full((1, 16), -80.0, device=device)
    weights, _ = moejit.select_experts(logits, 2, True, scoring_func="sigmoid", routed_scaling_factor=16.0)
    assert weights[0].tolist() == pytest.approx([8, 8])


def test_sqrtsoftplus_is_accurate_over_its_whole_range(device):
    logits = torch.linspace(-60, 60, 481, device=device)[:, None]
    weights, _ = moejit.select_experts(logits, 1, False, scoring_func="sqrtsoftplus")
    torch.testing.assert_close(weights.double(), SCORINGS["sqrtsoftplus"](logits.double()), rtol=1e-5, atol=0)


def test_logits_tell_apart_what_a_sigmoid_cannot(device):
    weights, ids = moejit.select_experts(torch.tensor([[30.0, 40.0]], device=device), 1, False, scoring_func="sigmoid")
    assert (weights.item(), ids.item()) == (1, 1)


def test_a_shared_expert_follows_the_routed_ones(device):
    layer = make_layer("bf16", device, 9, experts=5)
    logits = torch.randn(9, 8, device=device)[:, ::2]
    weights, ids = reference(logits, 2, True, routed_scaling_factor=2.5)
    options = {"routed_scaling_factor": 2.5, "num_fused_shared_experts": 1}
    result = moejit.fused_moe(layer["hidden_states"], layer["w1"], layer["w2"], logits, 2, True, **options)
    pad = torch.nn.functional.pad
    assert_right(result, layer | {"topk_weights": pad(weights, (0, 1), value=1), "topk_ids": pad(ids, (0, 1), value=4)})


def test_llama_4_weights_the_input_by_a_sigmoid(device):
    layer = make_layer("bf16", device, 9, topk=1, apply_router_weight_on_input=True)
    logits = torch.randn(9, 4, device=device)
    top, ids = logits.topk(1)
    given = {name: value for name, value in layer.items() if not name.startswith("topk")}
    result = moejit.fused_moe(**given, gating_output=logits, topk=1, renormalize=False, scoring_func="sigmoid")
    assert_right(result, layer | {"topk_weights": top.sigmoid(), "topk_ids": ids})


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gating_output", {"gating_output": torch.zeros(2, 4, dtype=torch.int32)}),
        ("gating_output", {"gating_output": torch.zeros(2, 6)}),
        ("gating_output", {"gating_output": torch.zeros(4)}),
        ("gating_output", {"gating_output": torch.zeros(1, 4)}),
        ("use_grouped_topk", {"use_grouped_topk": True}),
        ("use_grouped_topk", {"use_grouped_topk": False, "num_expert_group": 2, "topk_group": 1}),
        ("topk", {"topk": 5}),
        ("topk", {"topk": 0}),
        ("topk", {"topk": 3, "num_expert_group": 2, "topk_group": 1}),
        ("scoring_func", {"scoring_func": "tanh"}),
        ("e_score_correction_bias", {"e_score_correction_bias": torch.zeros(3)}),
        ("num_expert_group", {"num_expert_group": 3, "topk_group": 1}),
        ("topk_group", {"num_expert_group": 2}),
        ("topk_group", {"num_expert_group": 2, "topk_group": 3}),
        ("routed_scaling_factor", {"routed_scaling_factor": torch.nan}),
    ],
)
def test_a_bad_argument_is_named(name, changes):
    layer = {key: value for key, value in make_layer("bf16", "cpu", 2).items() if not key.startswith("topk")}
    with pytest.raises(moejit.ArgumentError, match=name):
        moejit.fused_moe(**layer | {"gating_output": torch.zeros(2, 4), "topk": 2, "renormalize": True} | changes)


@pytest.mark.interpreter
def test_the_largest_router_compiles_quickly_and_in_little_memory():
    template = Path(__file__).parents[2] / "templates" / "kernels" / "route.tile"
    sizes = ["E=8192", "TOPK=256", "GROUPS=512", "TOP_GROUPS=256", "BIASED=True"]
    command = ["tile-opt", template, *(word for size in sizes for word in ("-D", size)), "--emit-ptx"]
    # A child of this process would inherit its peak, so a small one stands between.
    script = "import resource as r, subprocess as s, sys; s.check_output(sys.argv[1:]); print(*r.getrusage(-1)[:3])"
    user, system, kilobytes = map(float, subprocess.check_output([sys.executable, "-c", script, *command]).split())
    assert user + system < 5
    assert kilobytes < 600_000


def test_a_call_without_tokens_warms_the_router_up(device, monkeypatch, request):
    if device == "cpu" and not request.config.getoption("--simulate"):
        pytest.skip("the interpreter compiles nothing")
    monkeypatch.setenv("MOEJIT_STRICT", "1")
    logits = torch.randn(3, 23, device=device)
    with pytest.raises(moejit.Error, match="MOEJIT_STRICT"):
        moejit.select_experts(logits, 5, True)
    moejit.select_experts(logits[:0], 5, True)
    assert torch.equal(moejit.select_experts(logits, 5, True)[1].long(), logits.topk(5).indices)
