"""The environment variables that switch the plug-ins on."""

import importlib.metadata
import logging
import os
import re

from moejit import _core

SERVE_VARIABLE = "MOEJIT_SERVE"
RECORD_VARIABLE = "MOEJIT_RECORD_DIR"
_MODES = ("untuned", "required")  # Beside the words for on and off that all of moejit's switches take.

logger = logging.getLogger("moejit")


def setting() -> str:
    """One of "off", "on", "untuned" and "required"."""
    if (value := os.environ.get(SERVE_VARIABLE)) in _MODES:
        return value
    try:
        return "on" if _core.is_switched_on(SERVE_VARIABLE) else "off"
    except _core.ArgumentError:
        raise SystemExit(f"{SERVE_VARIABLE} is {value!r}, but must be one of: off, on, {', '.join(_MODES)}") from None


def records() -> bool:
    return bool(os.environ.get(RECORD_VARIABLE))


def accepts_server(package: str, tested: list[str]) -> bool:
    """Whether a plug-in may start. It reaches into the server, whose inner interfaces change with every release."""
    required = setting() == "required"
    version = importlib.metadata.version(package)
    if re.sub(r"(\.post|\+).*", "", version) in tested:
        return True
    message = f"moejit serves and records no layer: it supports {package} {' and '.join(tested)}, not {version}"
    if required:
        # SGLang logs a plug-in's exception and carries on.
        raise SystemExit(f"{message}, and {SERVE_VARIABLE} is 'required'")
    logger.warning(message)
    return False
