#!/usr/bin/env bash
# Makes an audited manylinux wheel in dist/ for each of the given Pythons, by default python3.10 to python3.13.
# The library is built once. With MOEJIT_TOOLCHAIN=conda-forge the wheels need glibc 2.28, and with Debian 12's 2.35.
pythons=("$@")
((${#pythons[@]})) || pythons=(python3.{10,11,12,13})
for i in "${!pythons[@]}"; do
  # Before the toolchain's own Python comes first on PATH.
  pythons[i]=$("${pythons[i]}" -c 'import sys; print(sys.executable)') || exit
done

source "$(dirname "$0")/setup.sh" auditwheel patchelf uv
cmake --build build --target jit-tune

unaudited=$(mktemp --directory)
trap 'rm -rf "$unaudited"' EXIT
for python in "${pythons[@]}"; do
  env -u PYTHONPATH uv build --wheel --python "$python" --out-dir "$unaudited"
done
auditwheel repair --wheel-dir dist "$unaudited"/*.whl
ls dist/*.whl
