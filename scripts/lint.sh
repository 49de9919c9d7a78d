#!/usr/bin/env bash
# Checks the format, lint and types of all code.
source "$(dirname "$0")/setup.sh" --requirement scripts/requirements-test.txt
cmake --build build

git ls-files '*.cpp' '*.h' '*.cu' | xargs clang-format --dry-run --Werror
ruff check
ruff format --check
mypy
git ls-files '*.cpp' | xargs -P "$(nproc)" -n 1 clang-tidy -p build --quiet 2> >(grep -v ' generated\.$' >&2)
echo "clang-format, ruff, mypy and clang-tidy pass."
