import re
from pathlib import Path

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


def test_the_example_of_a_template_runs(tmp_path, device):
    (tmp_path / "scale.tile").write_text(examples_in("docs/language.md")[0])
    x, out = (torch.randn(20, 256, device=device).bfloat16() for _ in range(2))
    moejit.Kernel(tmp_path / "scale.tile", WIDTH=256)(x, 0.5, out)
    assert torch.equal(out, x / 2)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
