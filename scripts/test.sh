#!/usr/bin/env bash
# Runs all tests. Those that need a GPU are skipped without one.
source "$(dirname "$0")/setup.sh" --requirement scripts/requirements-test.txt
cmake --build build
# The NVRTC that comes with the oldest PyTorch in pyproject.toml.
[[ -d build/oldest-nvrtc ]] || pip install --quiet --target build/oldest-nvrtc nvidia-cuda-nvrtc-cu12==12.4.127

cpp_suites() {
  local status=0 language=(tests/python/test_{asynchrony,language,modules_and_records,program_order,routing,scaled_dot}.py
    tests/python/test_{atomics_and_scans,bytes_and_bools,python_forms,transposed_operands}.py)
  lit --succinct --verbose tests/lit || status=1
  moejit-tests --gtest_brief=1 | grep -v -e ': Skipped$' -e '^needs .* GPUs\?$' -e '^$' || status=1
  # The language's cases again as PTX, with and without Hopper's instructions.
  for architecture in sm_90a sm_80; do
    MOEJIT_ARCH=$architecture pytest --quiet --simulate -k "not cuda" "${language[@]}" || status=1
  done
  # And with Blackwell's own, under several orders of the warps.
  for seed in 0 1 2; do
    for architecture in sm_100a sm_120a; do
      cases=$([[ $seed == 0 ]] && echo "not cuda" || echo "not cuda and (dot or gemm or product or operand)")
      MOEJIT_ARCH=$architecture MOEJIT_SIMULATOR_SEED=$seed pytest --quiet --simulate -k "$cases" "${language[@]}" || status=1
    done
  done
  return $status
}

status=0
cpp_suites &>build/cpp-suites.log &
pytest --quiet || status=1
wait $! || status=1
cat build/cpp-suites.log
exit $status
