#!/usr/bin/env bash
# Runs all tests. Those that need a GPU are skipped without one.
source "$(dirname "$0")/setup.sh" --requirement scripts/requirements-test.txt
cmake --build build
# The NVRTC that comes with the oldest PyTorch in pyproject.toml.
[[ -d build/oldest-nvrtc ]] || pip install --quiet --target build/oldest-nvrtc nvidia-cuda-nvrtc-cu12==12.4.127

cpp_suites() {
  local status=0
  lit --succinct --verbose tests/lit || status=1
  moejit-tests --gtest_brief=1 | grep -v -e ': Skipped$' -e '^needs .* GPUs\?$' -e '^$' || status=1
  # The language's cases again as PTX, with and without Hopper's instructions.
  for architecture in sm_90a sm_80; do
    MOEJIT_ARCH=$architecture pytest --quiet --simulate -k "not cuda" tests/python/test_{asynchrony,language,modules_and_records,program_order,routing}.py || status=1
  done
  return $status
}

status=0
cpp_suites &>build/cpp-suites.log &
pytest --quiet || status=1
wait $! || status=1
cat build/cpp-suites.log
exit $status
