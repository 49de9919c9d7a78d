"""Which releases of the servers are tested. A plug-in reaches into its server, whose insides change with each."""

import importlib
import importlib.metadata
import logging
import re

from moejit._serving.settings import SERVE_VARIABLE, setting

_TESTED = {"vllm": ("0.35.0", "0.36.0"), "sglang": ("0.5.23", "1.0.1")}

logger = logging.getLogger("moejit")


def untested_release(server: str) -> str | None:
    """Such as "vllm 0.37.0", or None if the installed release is a tested one."""
    version = importlib.metadata.version(server)
    return None if re.sub(r"(\.post|\+).*", "", version) in _TESTED[server] else f"{server} {version}"


def can_record(server: str) -> bool:
    """Recording hooks into the server's steps, which no check at start-up can try."""
    if release := untested_release(server):
        logger.warning("moejit does not record routing: %s is untested; use %s", release, tested_releases(server))
    return release is None


def tested_releases(server: str) -> str:
    return f"{server} {' or '.join(_TESTED[server])}"


def install_plugin(server: str) -> None:
    is_required = setting() == "required"  # It refuses a misspelt setting before anything is hooked.
    try:
        importlib.import_module(f"moejit.{server}._plugin").install()
    except Exception as error:
        if not (release := untested_release(server)):
            raise
        message = (
            f"moejit serves and records no layer: its plug-in does not fit {release} ({error!r}); "
            f"upgrade moejit, or use {tested_releases(server)}"
        )
        if is_required:
            # SGLang logs a plug-in's exception and carries on.
            raise SystemExit(f"{message}. {SERVE_VARIABLE} is 'required'") from error
        logger.warning(message)
