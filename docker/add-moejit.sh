#!/usr/bin/env bash
# Installs moejit beside the vLLM of `python3`, and compiles a model's kernels into MOEJIT_CACHE_DIR. It needs no GPU.
set -euo pipefail
if (($# < 3)) || [[ -z $3 || -z ${MOEJIT_CACHE_DIR:-} ]]; then
  echo "usage: MOEJIT_CACHE_DIR=DIR $0 WHEEL_FOLDER MODEL_FOLDER DEVICE_NAME [--tp-size N] [--enable-expert-parallel]" >&2
  exit 2
fi
layer=(--model "$2" --device-name "$3" "${@:4}")

# Without its dependencies, which vLLM has, so that its PyTorch stays.
python3 -m pip install --quiet --no-cache-dir --no-deps --no-index --find-links "$1" moejit
python3 -m moejit.vllm doctor "${layer[@]}"
jit-tune compile --server vllm "${layer[@]}" | tail --lines 1
# The server may run as another user.
chmod -R a+rX "$MOEJIT_CACHE_DIR"
