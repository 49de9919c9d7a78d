"""The environment variables that switch the plug-ins on."""

import importlib.metadata
import logging
import os
import re

SERVE_VARIABLE = "MOEJIT_SERVE"
RECORD_VARIABLE = "MOEJIT_RECORD_DIR"
_SETTINGS = ("off", "on", "untuned", "required")
_SPELLINGS = {"": "off", "0": "off", "false": "off", "1": "on", "true": "on"}

logger = logging.getLogger("moejit")


def setting() -> str:
    value = os.environ.get(SERVE_VARIABLE, "")
    value = _SPELLINGS.get(value, value)
    if value not in _SETTINGS:
        raise SystemExit(f"{SERVE_VARIABLE} is {value!r}, but must be one of: {', '.join(_SETTINGS)}")
    return value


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
