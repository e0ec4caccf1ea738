"""Where the headers are: ours, CCCL's and the CUDA runtime's."""

import functools
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

from cuda_mdspan._errors import CompileError

#: pathfinder's name for each set of headers, and the package that brings it.
PACKAGES = {"cccl": "nvidia-cuda-cccl", "cudart": "nvidia-cuda-runtime"}


def get_include() -> str:
    """The folder that holds ``cuda_mdspan/mdspan.cuh``, for a compiler's include path."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "include"
    return str(installed if installed.is_dir() else package.parent / "include")


@functools.cache
def find_headers(name: str) -> str:
    """One of PACKAGES, from a wheel if there is one and else from a toolkit."""
    folder: str | None = find_nvidia_header_directory(name)
    if folder is None:
        raise CompileError(
            f"The {name} headers were not found. Run `pip install {PACKAGES[name]}`, "
            "or point CUDA_HOME at a CUDA 13 toolkit."
        )
    return folder


def system_folders() -> list[str]:
    """The include path that every compile gets, after the user's own."""
    return [get_include(), *map(find_headers, PACKAGES)]
