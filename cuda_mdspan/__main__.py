"""`python -m cuda_mdspan`: what is installed and in use, and how to get what is missing."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from cuda import core
from cuda.bindings import driver

from cuda_mdspan._compile import cache, toolkit
from cuda_mdspan._compile.headers import find_cupy_headers, find_headers, find_optional, get_include
from cuda_mdspan._launch.native import why_unavailable
from cuda_mdspan._model.errors import Error
from cuda_mdspan._targets import find_compiler
from cuda_mdspan._version import __version__

_PACKAGES = ("cuda-core", "cuda-bindings", "cuda-pathfinder", "numpy")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "of unknown version"


def _library(name: str, version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}, {toolkit.load(name, version[0])}"


def _cccl() -> str:
    folder = find_headers("cccl")
    text = Path(folder, "cuda/std/__cccl/version.h").read_text("utf-8")
    found = re.search(r"define CCCL_VERSION (\d+)(\d{3})(\d{3})", text)
    return f"{'.'.join(str(int(part)) for part in found.groups())}, {folder}" if found else folder


def _gpus() -> str:
    if reason := why_unavailable():
        raise Error(
            f"{reason[0].upper()}{reason[1:]}. To run kernels with no GPU, set CUDA_MDSPAN_TARGET=cpu."
        )
    _, version = driver.cuDriverGetVersion()
    devices = (f"{each.device_id}: {each.name} (sm_{each.arch})" for each in core.Device.get_all_devices())
    return f"{', '.join(devices)}; the driver supports CUDA {version // 1000}.{version % 1000 // 10}"


def _cache() -> str:
    folder = cache.location()
    if folder is None:
        return "switched off by CUDA_MDSPAN_CACHE"
    reason = cache.why_unusable()
    if not reason and not os.access(folder / "programs", os.W_OK):
        reason = f"{folder / 'programs'} cannot be written"
    if reason:
        raise Error(f"{reason}. Point CUDA_MDSPAN_CACHE_DIR at a folder of your own.")
    count, size = cache.usage()
    return f"{folder}, {count} entries, {size / 2**20:.1f} of at most {cache.MAX_BYTES // 2**20} MiB"


def _report() -> None:
    rows: dict[str, Callable[[], object]] = {
        "cuda-mdspan": lambda: f"{__version__}, {Path(__file__).parent}",
        "Python": lambda: f"{platform.python_version()}, {sys.executable}",
        "Packages": lambda: ", ".join(f"{package} {_version(package)}" for package in _PACKAGES),
        "NVRTC": lambda: _library("nvrtc", toolkit.nvrtc_version()),
        "nvJitLink": lambda: _library("nvJitLink", toolkit.linker_version()),
        "Host compiler": find_compiler,
        "Our headers": get_include,
        "CCCL headers": _cccl,
        "CUDA headers": lambda: find_headers("cudart"),
        "cuRAND": lambda: find_optional("curand_kernel.h") or "optional, from cuda-toolkit[curand]",
        "CuPy headers": lambda: find_cupy_headers() or "optional, from CuPy",
        "GPUs": _gpus,
        "Cache": _cache,
    }
    for label, describe in rows.items():
        try:
            text = describe()
        except (Error, OSError) as error:
            text = f"MISSING. {error}"
        print(f"{label + ':':<15}{text}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m cuda_mdspan", description="Show the compilers, headers, GPUs and cache in use."
    )
    parser.add_argument("--clear-cache", action="store_true", help="remove all compiled code from the cache")
    if not parser.parse_args(arguments).clear_cache:
        _report()
    elif cache.location() is None:
        print("The cache is switched off by CUDA_MDSPAN_CACHE, so nothing was removed.")
    else:
        try:
            cache.clear()
        except OSError as error:
            sys.exit(f"The cache could not be cleared: {error}")
        print(f"Cleared the cache in {cache.location()}.")


if __name__ == "__main__":
    main()
