#!/usr/bin/env bash
# Compiles Llama-4 Scout's FP8 layer at TP8, then runs and checks a layer.
source "$(dirname "$0")/setup.sh" --no-input
cmake --build build --target jit-tune

format=(--topk 1 --dtype fp8_w8a8 --per-channel --apply-router-weight-on-input)
scout=(--experts 16 --hidden 5120 --intermediate 8192 --tp-size 8 "${format[@]}")
echo
echo "Compiling the GPU kernels for one MoE layer of Llama-4 Scout in FP8, for every batch size:"
jit-tune compile "${scout[@]}" | tail --lines 1
echo
if nvidia-smi --list-gpus &>/dev/null; then
  echo "Running that layer on random weights:"
  jit-tune bench "${scout[@]}"
else
  echo "There is no GPU, so a small layer of the same format runs on the CPU, on random weights:"
  jit-tune bench --experts 4 --hidden 1024 --intermediate 1024 "${format[@]}" --tokens 1 8 64
fi
echo
echo "To install moejit, run this in the Python environment of your server: pip install ."
