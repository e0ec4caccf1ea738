"""Keeps NVRTC, nvJitLink and CUDA's headers to one major version.

CUDA 12's and 13's wheels are often installed side by side. cuda-pathfinder then looks for each part on its
own, and takes whatever is loaded already, or else the newest.
"""

import contextlib
import ctypes
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from cuda import bindings, pathfinder
from cuda.bindings import nvjitlink, nvrtc

from cuda_mdspan._compile.failures import handling, read_bytes
from cuda_mdspan._model.errors import CompileError

#: cuda.core is built for this version, so the driver must support it in any case.
BINDINGS_MAJOR = int(bindings.__version__.partition(".")[0])
_OLDEST = (12, 6)

# By pathfinder's name for a part: the folder of its CUDA 12 wheel. CUDA 13's share one.
_FOLDERS = {"nvrtc": "cuda_nvrtc", "nvJitLink": "nvjitlink", "cudart": "cuda_runtime", "nvcc": "cuda_nvcc"}


def install_advice(major: int) -> str:
    return f"Run `pip install 'cuda-mdspan[cu{major}]'`"


def load(library: str, major: int) -> str | None:
    """Load "nvrtc" or "nvJitLink" for cuda.core, and return its path. A wheel's of that version is first."""
    paths = (os.path.join(each, f"lib{library}.so.{major}") for each in _wheels(library, major, "lib"))
    if path := next(filter(os.path.isfile, paths), None):
        # NVRTC 13.0 does not look beside itself for its builtins.
        for each in (path, *Path(path).parent.glob(f"lib{library}-builtins.so.*")):
            ctypes.CDLL(str(each))
    with handling(pathfinder.DynamicLibNotFoundError):
        return str(pathfinder.load_nvidia_dynamic_lib(library).abs_path)
    return None


@functools.cache
def nvrtc_version() -> tuple[int, int]:
    """Load NVRTC. Every use of it comes after this."""
    if not load("nvrtc", BINDINGS_MAJOR):
        raise CompileError(f"NVRTC was not found. {install_advice(BINDINGS_MAJOR)}.")
    _, major, minor = nvrtc.nvrtcVersion()
    if (major, minor) < _OLDEST:
        raise CompileError(f"NVRTC {major}.{minor} is older than 12.6. {install_advice(BINDINGS_MAJOR)}.")
    return major, minor


def cuda_major() -> int:
    """Return the version that all the parts must have. The CPU target needs the headers and no NVRTC."""
    with contextlib.suppress(CompileError):
        return nvrtc_version()[0]
    return BINDINGS_MAJOR


@functools.cache
def linker_version() -> tuple[int, int]:
    """Load nvJitLink, which is sure to read only what a compiler of its own major version made."""
    needed = nvrtc_version()
    version = tuple(nvjitlink.version()) if load("nvJitLink", needed[0]) else None
    if not version or version[0] != needed[0]:
        found = f"and this process has {version[0]}.{version[1]}" if version else "which was not found"
        raise CompileError(
            f"Linking what NVRTC {needed[0]} compiles needs nvJitLink {needed[0]}, {found}. "
            f"{install_advice(needed[0])}, and remove the other version's packages."
        )
    return version[0], version[1]


def find_header(part: str, header: str) -> str | None:
    """Find the folder that has a part's `header`, in a wheel or else in a toolkit."""
    major = cuda_major()

    def folders() -> Iterator[str]:
        yield from _wheels(part, major, "include")
        for toolkit in _toolkits(part):
            version = re.search(rb"define CUDA_VERSION (\d+)\d{3}", read_bytes(f"{toolkit}/cuda.h") or b"")
            if version and int(version[1]) == major:
                yield toolkit

    return next((each for each in folders() if os.path.isfile(os.path.join(each, header))), None)


def find_device_runtime() -> str:
    """Find the library for kernels that launch kernels. CUDA 12's wheels lack it."""
    for path in ("../lib/libcudadevrt.a", "../lib64/libcudadevrt.a"):
        if folder := find_header("cudart", path):
            return os.path.realpath(os.path.join(folder, path))
    raise CompileError(f"libcudadevrt.a was not found. Point CUDA_HOME at a CUDA {cuda_major()} toolkit.")


def _toolkits(part: str) -> Iterator[str]:
    if found := pathfinder.find_nvidia_header_directory(part):
        yield found
    # The other version's wheels hide a toolkit from pathfinder.
    if home := os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME"):
        yield os.path.join(home, "include")


def _wheels(part: str, major: int, inside: str) -> list[str]:
    folder = _FOLDERS.get(part, part) if major == 12 else f"cu{major}"
    return [os.path.realpath(os.path.join(each, "nvidia", folder, inside)) for each in sys.path]
