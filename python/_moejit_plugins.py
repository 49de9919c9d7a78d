"""The entry points that every vLLM and SGLang process loads.

They stand outside the package so that, while they are off, the compiler's library is not loaded.
"""

import os


def vllm() -> None:
    _start("vllm")


def sglang() -> None:
    _start("sglang")


def _start(server: str) -> None:
    is_off = os.environ.get("MOEJIT_SERVE", "").lower() in ("", "off", "0", "false")
    if is_off and not os.environ.get("MOEJIT_RECORD_DIR"):
        return
    from moejit._serving import releases

    releases.install_plugin(server)
