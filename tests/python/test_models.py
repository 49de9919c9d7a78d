"""docs/models.md against the corpus of real configs."""

import re

import pytest
from cli import DATA, ROOT, answer, complaint, needs_data

ROWS = re.findall(r"^\| [^|]+ \| `([^`]+)` \|.*\| (Runs|No)\b", (ROOT / "docs" / "models.md").read_text(), re.M)


def models_of(pattern):
    return sorted(folder for folder in (DATA / "models").glob(f"*--{pattern}") if folder.is_dir())


@needs_data
def test_every_model_has_a_row():
    assert {folder for pattern, _ in ROWS for folder in models_of(pattern)} == set(models_of("*"))


@needs_data
@pytest.mark.parametrize(("pattern", "verdict"), ROWS)
def test_a_family_compiles_or_is_refused_as_the_docs_say(pattern, verdict):
    line = "compile --arch sm_90a --tp-size 2 --tokens 256 --model"
    if verdict == "No":
        assert all("cannot run nvfp4" in complaint(line, folder) for folder in models_of(pattern))
    else:
        kernels = answer(line, models_of(pattern)[0])["kernels"]
        assert [kernel for kernel in kernels if kernel["slowdown"]] == []
