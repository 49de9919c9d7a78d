"""Tunes many layers on a Ray cluster, one GPU each, and gathers their tables in one folder.

Each line of the file LAYERS holds the layer and search flags of one `jit-tune tune`, and flags after `--` go to all of
them. Every node needs moejit, and the models that the lines name.
"""

import argparse
import shlex
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from moejit import Error
from moejit._core import replace_file
from moejit._tuning import jit_tune
from moejit._tuning.command_line import Parser, print_result

TUNE_ONLY_FLAGS = ("tokens", "batch-size", "skew", "routing", "seed", "format", "budget", "estimate")


def read_folder(folder: Path, prefix: str) -> dict[str, bytes]:
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob(f"{prefix}*.json")}


def write_folder(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        replace_file(folder / name, content)


def shape_of(flags: list[str]) -> tuple[dict[str, Any], str]:
    """What `jit-tune shape` says of a line, and the key of its table's name there."""
    others = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in TUNE_ONLY_FLAGS:
        others.add_argument(f"--{name}", nargs="*")
    options, layer_flags = others.parse_known_args(flags)
    return jit_tune.run("shape", layer_flags), "sglang_file" if options.format == ["sglang"] else "file"


def table_prefix(flags: list[str]) -> str:
    """The start of a layer's file names, on any GPU."""
    shape, key = shape_of(flags)
    file: str = shape[key]
    return file.partition("device_name=")[0]


def layers_of(flags: list[str]) -> list[list[str]]:
    """A line has two layers, with files of their own, if its ranks do not divide the experts evenly."""
    others = shape_of(flags)[0]["other_ranks"]
    return [[*flags, "--ep-rank", str(rank)] for rank in (0, others["ep_rank"])] if others else [flags]


def tune(layers: list[list[str]], files: dict[str, bytes]) -> tuple[dict[str, bytes], list[str]]:
    """Runs on a node. Gives the files that changed, and the errors."""
    errors = []
    with tempfile.TemporaryDirectory() as name:
        write_folder(Path(name), files)
        for flags in layers:
            try:
                jit_tune.run("tune", [*flags, "--save-dir", name])
            except Error as error:
                errors.append(f"{shlex.join(flags)}: {error}")
        return dict(read_folder(Path(name), "").items() - files.items()), errors


def main() -> int:
    parser = Parser(description=__doc__)
    parser.add_argument("layers", type=Path, metavar="LAYERS")
    parser.add_argument("--save-dir", type=Path, required=True)
    parser.add_argument("--address", required=True, help="of the Ray cluster; 'local' starts one on this machine")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, common = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    try:
        import ray
    except ImportError:
        parser.error("a sweep needs Ray: pip install 'moejit[ray]'")

    # Layers that may share a file go to one task, so that neither overwrites the other's entries.
    groups = defaultdict(list)
    try:
        for line in options.layers.read_text("utf-8-sig").splitlines():
            if flags := shlex.split(line, comments=True):
                for layer in layers_of(flags + common):
                    groups[table_prefix(layer)].append(layer)
    except Error as error:
        parser.error(f"{line}: {error}")
    except (OSError, ValueError) as error:
        parser.error(f"{options.layers}: {error}")

    try:
        options.save_dir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.save_dir).close()
    except OSError as error:
        parser.error(f"cannot write to {options.save_dir}: {error.strerror}")

    if options.address == "local":
        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1")
    else:
        ray.init(options.address)
    gpus = {prefix: int(any("--estimate" not in flags for flags in layers)) for prefix, layers in groups.items()}
    if any(gpus.values()) and ray.cluster_resources().get("GPU", 0) < 1:
        parser.error("the cluster has no GPU; add `-- --estimate` to save the cost model's choices")
    pending = [
        ray.remote(num_gpus=gpus[prefix])(tune).remote(layers, read_folder(options.save_dir, prefix))
        for prefix, layers in groups.items()
    ]
    failed = False
    while pending:
        (done,), pending = ray.wait(pending)
        try:
            files, errors = ray.get(done)
        except ray.exceptions.RayError as error:
            files, errors = {}, [str(error)]
        try:
            write_folder(options.save_dir, files)
            for name in sorted(files):
                print_result(str(options.save_dir / name))
        except (Error, OSError) as error:  # The other tasks' tables are still worth saving.
            errors.append(str(error))
        sys.stderr.writelines(f"error: {error}\n" for error in errors)
        failed = failed or bool(errors)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
