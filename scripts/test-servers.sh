#!/usr/bin/env bash
# Installs the tested releases of vLLM and SGLang under .venv/servers, and tests the plug-ins against them.
# This needs about 20 GB of disk. With a GPU it also starts whole vLLM servers.
source "$(dirname "$0")/setup.sh" uv
cmake --build build

status=0
# Takes a server's name, then what to install before testing it.
check() {
  local environment=.venv/servers/$1
  uv venv --quiet --allow-existing --python .venv/bin/python "$environment"
  uv pip install --quiet --python "$environment" pytest "${@:2}"
  "$environment/bin/python" -m pytest --quiet --disable-warnings tests/servers/test_"$1"_*.py || status=1
}

for release in 0.35.0 0.36.0; do
  check vllm vllm==$release
  .venv/servers/vllm/bin/python -m pytest --quiet --disable-warnings tests/python/test_vllm_tune.py || status=1
done
check sglang --prerelease=allow sglang==0.5.23 ray
# Some GPU packages that this release pins could not be installed, and these tests call none of them.
check sglang --no-deps sglang==1.0.1 blake3 meteorjson==3.13.0
exit $status
