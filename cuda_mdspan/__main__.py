"""`python -m cuda_mdspan`: reports what is installed, builds bundles, and gives editors their flags."""

import argparse
import functools
import os
import platform
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from cuda import core
from cuda.bindings import driver

from cuda_mdspan._compile import cache, toolkit
from cuda_mdspan._compile.headers import (
    cccl_version,
    find_cupy_headers,
    find_headers,
    find_optional,
    get_include,
)
from cuda_mdspan._launch.native import why_unavailable
from cuda_mdspan._model.errors import Error
from cuda_mdspan._module import Module
from cuda_mdspan._reflect.types import split_template
from cuda_mdspan._targets import editor_flags, find_compiler
from cuda_mdspan._version import __version__

_PACKAGES = ("cuda-core", "cuda-bindings", "cuda-pathfinder", "numpy")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "of unknown version"


def _library(name: str, version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}, {toolkit.load(name, version[0])}"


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
        "CCCL headers": lambda: f"{cccl_version()}, {find_headers('cccl')}",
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


def _clear_cache() -> None:
    if cache.location() is None:
        print("The cache is switched off by CUDA_MDSPAN_CACHE, so nothing was removed.")
        return
    try:
        cache.clear()
    except OSError as error:
        sys.exit(f"The cache could not be cleared: {error}")
    print(f"Cleared the cache in {cache.location()}.")


def _build(given: argparse.Namespace, others: list[str]) -> None:
    flags = [
        f"-arch={given.arch[0]}",
        *(f"-D{each}" for each in given.macros),
        *(f"-I{each}" for each in given.folders),
    ]
    # Inference spells a name in this way, and finds the instantiation by it.
    parts = map(split_template, given.kernels)
    names = [head if arguments is None else f"{head}<{', '.join(arguments)}>" for head, arguments in parts]
    # The environment's settings must not reach a library's users.
    load = functools.partial(Module.from_file, target="cuda", check_bounds=False, sanitize=False)
    load(given.source, flags + others, name_expressions=names).save(given.output, given.arch)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m cuda_mdspan", description="Show the compilers, headers, GPUs and cache in use."
    )
    parser.add_argument("--clear-cache", action="store_true", help="remove all compiled code from the cache")
    parser.add_argument("--cflags", action="store_true", help="print a compile_flags.txt for clangd")
    build = parser.add_subparsers(dest="command").add_parser(
        "build",
        help="compile a file into a bundle",
        epilog="Other flags, such as --use_fast_math, go to the compiler.",
        allow_abbrev=False,
    )
    build.add_argument("source", type=Path)
    build.add_argument("--arch", nargs="+", action="extend", required=True, help="such as sm_80 sm_90")
    build.add_argument("-o", "--output", type=Path, required=True, help="the bundle to write")
    many = functools.partial(build.add_argument, action="append", default=[])
    many("-D", dest="macros", metavar="NAME[=VALUE]", help="define a macro")
    many("-I", dest="folders", metavar="FOLDER", help="look for headers there")
    many("--kernel", dest="kernels", metavar="NAME", help='an instantiation to include, such as "k<float>"')
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _make_parser()
    given, others = parser.parse_known_args(arguments)
    if others and not given.command:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        if given.command:
            _build(given, others)
        elif given.cflags:
            print(*editor_flags(), sep="\n")
        elif given.clear_cache:
            _clear_cache()
        else:
            _report()
    except (Error, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
