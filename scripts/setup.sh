# Sourced by the other scripts. Installs what is missing, configures build/, and puts what it will hold on PATH.
#
# MLIR 22 and the compiler come from the first of these:
#   1. The copy that MLIR_DIR names, with the system's compiler.
#   2. Debian's packages, or those of another system whose apt has them.
#   3. conda-forge, into .toolchain/. MOEJIT_TOOLCHAIN=conda-forge asks for this on Debian too.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
  echo "error: $*" >&2
  exit 1
}

as_root() { if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi; }
can_use_apt() { command -v apt-get >/dev/null && { [[ $EUID == 0 ]] || command -v sudo >/dev/null; }; }

apt_has_mlir() {
  dpkg --status libmlir-22-dev &>/dev/null && return
  can_use_apt || return
  # Other systems are not asked for a password only to find that they lack it.
  grep -qsx ID=debian /etc/os-release && as_root apt-get update -qq
  apt-cache show libmlir-22-dev &>/dev/null
}

install_with_apt() {
  local packages=(cmake ninja-build g++ xz-utils python3-dev python3-venv nlohmann-json3-dev libcli11-dev
    libfmt-dev libgmock-dev libgtest-dev libzstd-dev rapidjson-dev zlib1g-dev "$@")
  dpkg --status "${packages[@]}" &>/dev/null && return
  can_use_apt || fail "ask an administrator for these packages: ${packages[*]}"
  as_root apt-get update -qq
  as_root apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
}

install_from_conda_forge() {
  [[ -f .toolchain/complete ]] && return
  echo "Installing MLIR 22 and a compiler from conda-forge into .toolchain/, which takes 3 GB."
  python3 -m venv build/installer && build/installer/bin/pip install --quiet --disable-pip-version-check py-rattler ||
    fail "python3 must be 3.9 or later and have venv, which is the package python3-venv on Ubuntu"
  build/installer/bin/python scripts/conda_toolchain.py "$PWD/.toolchain" ||
    fail "conda-forge did not supply the toolchain. Try again, or install MLIR 22 and the other dependencies in" \
      "docs/building.md, and set MLIR_DIR to MLIR's folder lib/cmake/mlir"
  touch .toolchain/complete
}

[[ $(uname -sm) == "Linux x86_64" ]] || fail "moejit builds only on x86-64 Linux, and this is $(uname -sm)"
[[ ${MOEJIT_TOOLCHAIN:-conda-forge} == conda-forge ]] || fail "MOEJIT_TOOLCHAIN can only be conda-forge"
[[ -z ${MOEJIT_TOOLCHAIN:-} || -z ${MLIR_DIR:-} ]] || fail "set only one of MOEJIT_TOOLCHAIN and MLIR_DIR"

# For CMake alone: torch.compile also reads CXX, and these copies of clang have no OpenMP.
compilers=()
options=()
python=python3
if [[ -n ${MLIR_DIR:-} ]]; then
  if command -v dpkg >/dev/null; then install_with_apt; fi
elif [[ -z ${MOEJIT_TOOLCHAIN:-} && ! -d .toolchain ]] && apt_has_mlir; then
  install_with_apt libmlir-22-dev mlir-22-tools llvm-22-dev llvm-22-tools clang-22 clang-format-22 clang-tidy-22
  MLIR_DIR=/usr/lib/llvm-22/lib/cmake/mlir
  compilers=("CC=${CC:-clang}" "CXX=${CXX:-clang++}")
else
  install_from_conda_forge
  toolchain=$PWD/.toolchain
  MLIR_DIR=$toolchain/lib/cmake/mlir
  python=$toolchain/bin/python
  # clang's default config would put the toolchain's folder into every binary's search path.
  flags="--no-default-config --sysroot=$toolchain/x86_64-conda-linux-gnu/sysroot"
  compilers=(CC=clang CXX=clang++ "CFLAGS=$flags" "CXXFLAGS=$flags")
  options=(-DCMAKE_PREFIX_PATH="$toolchain" -DMOEJIT_STATIC_LIBSTDCXX=ON -DCMAKE_BUILD_RPATH="$toolchain/lib"
    -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$toolchain/lib")
fi

[[ -x .venv/bin/pip ]] || "$python" -m venv .venv
llvm=$(realpath "$MLIR_DIR/../../..")
export PATH=$PWD/.venv/bin:$llvm/bin:$llvm/libexec/llvm:$PATH
pip install --quiet --disable-pip-version-check --requirement scripts/requirements.txt "$@"

env "${compilers[@]}" cmake -G Ninja -B build --log-level=WARNING -DMLIR_DIR="$MLIR_DIR" \
  -DPython_EXECUTABLE="$PWD/.venv/bin/python" "${options[@]}"
export PATH=$PWD/build/package/moejit:$PWD/build/compiler:$PWD/build/examples:$PWD/build/tests:$PATH
export PYTHONPATH=$PWD/build/package
