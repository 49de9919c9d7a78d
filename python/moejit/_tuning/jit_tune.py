"""Drives the jit-tune that is installed with the package."""

import json
import logging
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from moejit import _core
from moejit._core import ArgumentError, Error

_BAD_INPUT = 2

logger = logging.getLogger("moejit")


def run(command: str, flags: Sequence[str]) -> dict[str, Any]:
    """What the command prints with --json. Its messages are logged as they come."""
    line = [str(Path(_core.__file__).with_name("jit-tune")), command, "--json", *flags]
    messages = []
    with (
        tempfile.TemporaryFile() as answer,
        subprocess.Popen(line, stdout=answer, stderr=subprocess.PIPE, text=True, errors="replace") as process,
    ):
        assert process.stderr is not None
        try:
            for message in process.stderr:
                messages.append(message)
                logger.log(logging.WARNING if "warning: " in message else logging.INFO, "%s", message.rstrip())
        except BaseException:
            process.terminate()  # A notebook's interrupt does not reach it.
            raise
        if status := process.wait():
            reason = "".join(messages).split("error: ", 1)[-1].strip()
            if status == _BAD_INPUT:
                raise ArgumentError(reason)
            raise Error(f"jit-tune {command} ended with status {status}: {reason}")
        answer.seek(0)
        result: dict[str, Any] = json.load(answer)
    return result


def tune(model: str | os.PathLike[str] | None = None, **options: object) -> dict[str, Any]:
    """Runs `jit-tune tune`, which saves a table for a layer. Its progress goes to the logger "moejit".

    A process reads a layer's tables at its first call, so tune before that.

    Args:
        model: A folder, a config.json, or a hub id in the Hugging Face cache.
        options: The command's flags, with underscores: `tp_size=4, tokens=[1, 32], enable_expert_parallel=True`.

    Returns:
        The command's JSON: the `device`, the table's `file`, whether it was `measured`, and `rows` by token count.

    Raises:
        ArgumentError: The layer or an option was refused.
        Error: The run failed. The same call resumes it.
    """
    flags = []
    for name, value in {"model": model, **options}.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value is False and name == "power_of_two_scales":  # The only flag that can turn off a model's choice.
            flags.append("--no-power-of-two-scales")
        elif isinstance(value, Sequence) and not isinstance(value, str):
            flags += [flag, ",".join(map(str, value))]
        elif value is not None and value is not False:
            flags += [flag, str(value)]
    return run("tune", flags)
