import os

import pytest
import torch

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return request.param


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda"


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Keeps the user's kernels and tables out of the tests, and the other way round."""
    home = tmp_path_factory.mktemp("home")
    os.environ.update(MOEJIT_CACHE_DIR=str(home / "cache"), XDG_CONFIG_HOME=str(home / "config"))
    os.environ.pop("MOEJIT_CONFIG_DIR", None)
