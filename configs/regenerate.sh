#!/usr/bin/env bash
# Tunes every layer of layers.txt on this machine's GPU, and saves the tables here. Arguments go to jit-tune.
set -euo pipefail
cd "$(dirname "$0")"
while read -r -a layer; do
  MOEJIT_CONFIG_DIR=. jit-tune tune "${layer[@]}" --save-dir . "$@"
done <layers.txt
