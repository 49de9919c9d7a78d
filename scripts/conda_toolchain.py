"""Installs MLIR 22, a compiler and moejit's other build dependencies from conda-forge into a folder. Needs no root."""

import asyncio
import sys

import rattler

PACKAGES = [
    *("mlir 22.*", "clangxx 22.*", "clang-tools 22.*", "binutils", "cmake", "ninja", "python 3.12.*", "xz"),
    *("cli11", "fmt", "gtest", "nlohmann_json", "rapidjson", "zlib", "zstd-static"),
    # What is built with these runs on any system with glibc 2.28, such as RHEL 8 or Ubuntu 20.04.
    *("sysroot_linux-64 2.28.*", "gxx 14.*"),
]


async def install(folder: str) -> None:
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1]))
