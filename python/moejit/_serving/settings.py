"""The environment variables that switch the plug-ins on."""

import os

from moejit import _core

SERVE_VARIABLE = "MOEJIT_SERVE"
RECORD_VARIABLE = "MOEJIT_RECORD_DIR"
_MODES = ("untuned", "required")  # Beside the words for on and off that all of moejit's switches take.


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
