"""Says which of a model's MoE layers vLLM would serve with moejit, and why not the others. It needs no GPU."""

import importlib
import itertools
import json
import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from moejit import ArgumentError
from moejit._serving import policy, settings
from moejit._serving.evidence import format_class, shipped_evidence
from moejit._serving.releases import untested_release
from moejit._tuning import jit_tune
from moejit._tuning.command_line import output_to_stderr, print_result
from moejit.vllm._absent_gpu import stand_in_for_gpu

_SAMPLED_TOKENS = (1, 256, 8192)  # A table may cover only some token counts.


def run(options: Namespace) -> None:
    if settings.setting() == "off":
        os.environ[settings.SERVE_VARIABLE] = "on"
    model_flags = ["--model", options.model, *(["--device-name", options.device_name] if options.device_name else [])]
    whole = jit_tune.run("shape", model_flags)
    rank_flags = [*model_flags, "--server", "vllm", "--tp-size", str(options.tp_size)]
    rank_flags += ["--enable-expert-parallel"] if options.enable_expert_parallel else []
    with output_to_stderr():
        verdicts = _verdicts(whole, options)
    groups = [
        {"layers": [index for index, _ in group], **_findings(verdict, whole, rank_flags)}
        for verdict, group in itertools.groupby(enumerate(verdicts), key=lambda pair: pair[1])
    ]
    report = {
        "device": whole["device"],
        "setting": settings.setting(),
        "untested_release": untested_release("vllm"),
        "groups": groups,
    }
    print_result(json.dumps(report, indent=2) if options.json else "\n".join(_lines(report)))


def _verdicts(whole: dict[str, Any], options: Namespace) -> list[Any]:
    """For each of the model's layers, since the config need not say which of them are dense."""
    torch.cuda.get_device_name = lambda device=None: whole["device"]
    torch.cuda.get_device_capability = lambda device=None: divmod(whole["capability"], 10)
    try:
        stand_in_for_gpu()
        own_layer, examination = (importlib.import_module(f"moejit.vllm.{it}") for it in ("_own_layer", "_examination"))
    except ImportError as error:
        raise ArgumentError(f"{error}; the doctor asks vLLM which kernel it would choose, so install vLLM") from error
    with own_layer.as_in_worker(torch.device("cpu"), 0) as config:
        config.kernel_config.moe_backend = options.moe_backend
        config.parallel_config.enable_expert_parallel = options.enable_expert_parallel
        try:
            quant_config = examination.read_model(options.model)
        except (ValueError, KeyError) as error:
            raise ArgumentError(f"vLLM cannot read {options.model}: {error}") from error
        pattern = examination.layer_name_pattern(config.model_config)
        layers = range(config.model_config.get_total_num_hidden_layers())
        return [examination.examine(pattern.format(index), whole, quant_config, options.tp_size) for index in layers]


def _findings(verdict: Any, whole: dict[str, Any], flags: Sequence[str]) -> dict[str, Any]:
    layer = verdict.layer
    if layer is None:
        return {"served": False, "vllm_kernel": verdict.kernel, "reason": verdict.reason}
    flags = [*flags, "--dtype", layer.format_name] if layer.format_name != whole["dtype"] else flags
    choices = (jit_tune.run("explain", [*flags, "--tokens", str(tokens)]) for tokens in _SAMPLED_TOKENS)
    sources = {"the cost model" if it["source"] == "cost model" else f"{it['file']} ({it['source']})" for it in choices}
    evidence = shipped_evidence(whole["device"], format_class(layer.format_name, layer.block_shape), verdict.kernel)
    return {
        "served": True,
        "vllm_kernel": verdict.kernel,
        "shape": layer.key,
        "token_counts": verdict.ranges,
        "configs": sorted(sources),
        "shipped_evidence": evidence and str(evidence),
    }


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"With {settings.SERVE_VARIABLE}={report['setting']} on an {report['device']}:"
    for group in report["groups"]:
        first, last = group["layers"][0], group["layers"][-1]
        which = f"layer {first}" if first == last else f"layers {first} to {last}"
        yield ""
        if group["served"]:
            yield f"moejit serves the experts of {which} at {policy.spell(group['token_counts'])}."
            yield f"  shape     {group['shape']}"
            yield f"  configs   {' and '.join(group['configs'])}"
        else:
            yield f"moejit does not serve the experts of {which}: {group['reason']}."
        if group["vllm_kernel"]:
            yield f"  vLLM has  {group['vllm_kernel']}"
        if group.get("shipped_evidence"):
            yield f"  speed-up  {group['shipped_evidence']}"
    if release := report["untested_release"]:
        yield f"\n{release} is untested, so at start-up a tiny layer of each format must first pass a check."
