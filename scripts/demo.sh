#!/usr/bin/env bash
# Compiles Llama-4 Scout's FP8 layer at TP8, then runs and checks a layer.
source "$(dirname "$0")/setup.sh" --no-input
cmake --build build --target jit-tune

format=(--topk 1 --dtype fp8_w8a8 --per-channel --apply-router-weight-on-input)
scout=(--experts 16 --hidden 5120 --intermediate 8192 --tp-size 8 "${format[@]}")
jit-tune compile "${scout[@]}"
if nvidia-smi --list-gpus &>/dev/null; then
  jit-tune bench "${scout[@]}"
else
  echo "There is no GPU, so a small layer of the same format runs in the interpreter."
  jit-tune bench --experts 4 --hidden 512 --intermediate 128 "${format[@]}" --tokens 1 8 200
fi
