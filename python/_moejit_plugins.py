"""The entry points that every vLLM and SGLang process loads.

They stand outside the package so that, while they are off, the compiler's library is not loaded.
"""

import importlib
import os


def vllm() -> None:
    _start("vllm", tested=["0.35.0", "0.36.0"])


def sglang() -> None:
    _start("sglang", tested=["0.5.23", "1.0.1"])


def _start(server: str, tested: list[str]) -> None:
    is_off = os.environ.get("MOEJIT_SERVE", "").lower() in ("", "off", "0", "false")
    if is_off and not os.environ.get("MOEJIT_RECORD_DIR"):
        return
    from moejit._serving import settings

    if settings.accepts_server(server, tested):
        importlib.import_module(f"moejit.{server}._plugin").install()
