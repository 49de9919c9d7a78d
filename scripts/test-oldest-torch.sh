#!/usr/bin/env bash
# Installs the oldest PyTorch that pyproject.toml allows under .venv/oldest, and runs the library's tests with it.
# This needs about 6 GB of disk.
source "$(dirname "$0")/setup.sh" uv
cmake --build build

oldest=$(grep -oP '(?<="torch>=)[\d.]+' pyproject.toml)
uv venv --quiet --allow-existing --python .venv/bin/python .venv/oldest
uv pip install --quiet --python .venv/oldest "torch==$oldest" numpy pytest setuptools
.venv/oldest/bin/python -m pytest --quiet tests/python/test_{fused_experts,jit,kernel_tuning,op,recorder,routing}.py
