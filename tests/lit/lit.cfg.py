# Run as `lit tests/lit`, with tile-opt, FileCheck and `not` on the PATH. `--param output=DIR` keeps the scratch files.

import atexit
import os
import shutil
import tempfile

import lit.formats

# lit defines these two before it runs this file.
config, lit_config = globals()["config"], globals()["lit_config"]

config.name = "moejit"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".tile"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(os.path.abspath(__file__))

output = lit_config.params.get("output")
if not output:
    output = tempfile.mkdtemp(prefix="moejit-lit-")
    atexit.register(shutil.rmtree, output, ignore_errors=True)
config.test_exec_root = os.path.abspath(output)

config.environment["PATH"] = os.environ["PATH"]
for tool in ("tile-opt", "FileCheck", "not"):
    if not shutil.which(tool):
        lit_config.fatal(f"{tool} is not on the PATH")

# Every part of a split template must fail, with just the listed errors. Lines count from the separator of the part.
# Columns and quoted source lines are left out here, and checked in frontend/excerpts.tile.
without_excerpts = r"sed -E -e '/^    /d' -e 's/(tile:[0-9]+):[0-9]+/\1/g'"
config.substitutions.append(
    ("%check_errors", without_excerpts + " | FileCheck --match-full-lines --implicit-check-not={{.+}}")
)
