# Builds the wheels for a tag, tries each one, and keeps them as an artifact. Publishing them is a separate step.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.11
            3.12
            3.13
      - name: Build and audit the wheels
        run: scripts/wheels.sh
        env:
          MOEJIT_TOOLCHAIN: conda-forge
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl
          if-no-files-found: error

  try:
    needs: wheels
    runs-on: ubuntu-22.04
    strategy:
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          sparse-checkout: examples/tutorials
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: wheels
          path: dist
      - name: Install the wheel, and run a layer and a kernel
        run: |
          pip install numpy torch
          pip install --no-index --find-links dist moejit
          jit-tune compile --experts 16 --topk 2 --hidden 512 --intermediate 256
          jit-tune bench --experts 4 --topk 2 --hidden 512 --intermediate 256
          python examples/tutorials/04_gemm.py
