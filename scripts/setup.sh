# Sourced by the other scripts. Installs what is missing on Debian, builds into build/, and puts the result on PATH.
# With MLIR_DIR set, that copy of MLIR 22 and its tools is used instead of Debian's.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

packages=(cmake ninja-build g++ xz-utils python3-dev python3-venv nlohmann-json3-dev libcli11-dev
  libfmt-dev libgmock-dev libgtest-dev libzstd-dev rapidjson-dev zlib1g-dev)
compilers=()
if [[ -z ${MLIR_DIR:-} ]]; then
  packages+=(libmlir-22-dev mlir-22-tools llvm-22-dev llvm-22-tools clang-22 clang-format-22 clang-tidy-22)
  MLIR_DIR=/usr/lib/llvm-22/lib/cmake/mlir
  # For CMake alone: torch.compile also reads CXX, and this clang has no OpenMP.
  compilers=("CC=${CC:-clang}" "CXX=${CXX:-clang++}")
fi
if ! dpkg --status "${packages[@]}" &>/dev/null; then
  as_root=$([[ $EUID == 0 ]] || echo sudo)
  $as_root apt-get update -qq
  $as_root apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
fi

[[ -x .venv/bin/pip ]] || python3 -m venv .venv
export PATH=$PWD/.venv/bin:$MLIR_DIR/../../../bin:$PATH
pip install --quiet --disable-pip-version-check --requirement scripts/requirements.txt "$@"

env "${compilers[@]}" cmake -G Ninja -B build --log-level=WARNING -DMLIR_DIR="$MLIR_DIR" \
  -DPython_EXECUTABLE="$PWD/.venv/bin/python"
export PATH=$PWD/build/package/moejit:$PWD/build/compiler:$PWD/build/examples:$PWD/build/tests:$PATH
export PYTHONPATH=$PWD/build/package
