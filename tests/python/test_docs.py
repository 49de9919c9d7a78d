import doctest
import json
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import moejit

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def test_the_examples_of_calls_run():
    names = {}
    for page in ("docs/api.md", "docs/formats.md", "README.md"):
        for example in examples_in(page):
            exec(example, names)
    assert names["out"].shape == names["partial"].shape == names["hidden_states"].shape


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A small model's folder, which the hub's cache has too. The examples run beside it, and see no GPU."""
    folder = tmp_path / "models--Qwen--Qwen3-30B-A3B" / "snapshots" / "0"
    folder.mkdir(parents=True)
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "hidden_size": 128, "moe_intermediate_size": 512}
    (folder / "config.json").write_text(json.dumps(sizes))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    return folder


def test_the_examples_of_tuning_run(model):
    tune, record, search = examples_in("docs/tuning.md")
    ids = torch.arange(24).view(3, 8)
    names = {"moejit": moejit, "topk_ids": ids, "tokens": 3, "measure": lambda config, tokens: config["BLOCK"]}
    with pytest.raises(moejit.ArgumentError, match="needs a GPU"):
        exec(tune, names)
    exec(search, names)
    assert names["best"].config["BLOCK"] == 16
    exec(record.replace('"cuda"', '"cpu"'), names)
    assert np.load("ids.npy").tolist() == ids.tolist()


COMMANDS = [line for page in PAGES for line in re.findall(r"^jit-tune [^#\n]*", page.read_text(), re.M)]


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_runs_or_lacks_only_a_gpu(line, model):
    line = re.sub(r"--model [A-Z_]+", f"--model {model}", re.sub(r"[][]", "", line))
    result = subprocess.run(shlex.split(line), capture_output=True, text=True)
    assert result.returncode == 0 or "needs a GPU" in result.stderr, result.stderr


TRANSCRIPTS = [text for page in PAGES for text in re.findall(r"^```console\n(.*?)^```", page.read_text(), re.M | re.S)]


@pytest.mark.parametrize("transcript", TRANSCRIPTS, ids=lambda transcript: transcript.splitlines()[0])
def test_a_command_prints_what_the_manual_shows(transcript, model, tmp_path, monkeypatch):
    """In the output that the manual shows, "..." stands for text that it leaves out."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for step in re.split(r"^\$ ", transcript.replace("\\\n", ""), flags=re.M)[1:]:
        command, _, shown = step.partition("\n")
        result = subprocess.run(shlex.split(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert result.returncode == 0, result.stdout
        assert doctest.OutputChecker().check_output(shown, result.stdout, doctest.ELLIPSIS), result.stdout


def test_the_example_of_a_template_runs(tmp_path, device):
    (tmp_path / "scale.tile").write_text(examples_in("docs/language.md")[0])
    x, out = (torch.randn(20, 256, device=device).bfloat16() for _ in range(2))
    moejit.Kernel(tmp_path / "scale.tile", WIDTH=256)(x, 0.5, out)
    assert torch.equal(out, x / 2)


def test_the_examples_of_kernels_in_python_run(tmp_path):
    script = tmp_path / "kernels.py"
    script.write_text("\n".join(examples_in("docs/kernels.md")))
    assert runpy.run_path(str(script))["moejit"] is moejit


def test_the_examples_of_multicast_and_tickets_run(build):
    project, negate = examples_in("docs/language.md")[-2:]
    x, w, out = torch.randint(4, (130, 64)).bfloat16(), torch.randint(4, (32, 64)).bfloat16(), torch.zeros(130, 32)
    build(project)(x, w, out)
    assert torch.equal(out, x.float() @ w.float().T)
    parts, out = torch.randint(4, (5, 8, 128)).float(), torch.zeros(5, 128)
    build(negate)(parts[:, 0], torch.zeros(1, dtype=torch.int32), out)
    assert torch.equal(out, -parts[:, 0])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_troubleshooting_quotes_messages_that_exist():
    folders = ("cmake", "python", "runtime", "scripts", "tuner")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.*") if file.suffix != ".pyc"]
    joined_literals = re.sub(r'"\s+f?"', "", "".join(file.read_text() for file in files))
    quoted = re.findall(r"^\| `([^`]+)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    assert len(quoted) > 30
    assert [part for message in quoted for part in message.split("…") if part.strip() not in joined_literals] == []
