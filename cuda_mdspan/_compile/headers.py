"""Where the headers are: ours, CCCL's, the CUDA runtime's, and those of packages that may be absent."""

import functools
import importlib.util
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from cuda.pathfinder import find_nvidia_header_directory

from cuda_mdspan._compile import toolkit
from cuda_mdspan._model.errors import CompileError

#: The toolkit's part for headers that few sources need, by how their names start. They are found on demand.
OPTIONAL_PARTS = {"crt/": "nvcc", "curand": "curand", "cufft": "cufft"}

#: Unlike our other headers, these must come after all that is precompiled.
VARIANT_HEADERS = ("cuda_mdspan/detail/variant.cuh", "cuda_mdspan/detail/variant_narrow.cuh")

# What calls for each header: names in a kernel's template arguments, and words in a parameter list.
_HEADERS = {
    "cuda_fp16.h": (["__half"], ["half"]),
    "cuda_bf16.h": (["__nv_bfloat16"], ["bfloat16"]),
    "cuda_fp8.h": (["__nv_fp8"], ["fp8"]),
    "cuda_fp4.h": (["__nv_fp4"], ["fp4"]),
    "cuda/std/complex": (["cuda::std::complex"], ["cuda::std::complex"]),
    "cuda/std/mdspan": (["cuda::std::layout"], ["cuda::std::extents", "cuda::std::dextents"]),
    "cuda/std/array": ([], ["cuda::std::array"]),
    "cuda/std/optional": ([], ["cuda::std::optional"]),
    "cuda/mdspan": ([], ["cuda::restrict", "cuda::device", "cuda::managed", "_accessor", "_relaxed"]),
    "cuda_mdspan/mdspan.cuh": (
        ["cuda_mdspan::layout"],
        ["span", "view", "shaped", "8_t", "16_t", "32_t", "64_t"],
    ),
}


def get_include() -> str:
    """The folder that holds ``cuda_mdspan/mdspan.cuh``, for a compiler's include path."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "include"
    return str(installed if installed.is_dir() else package.parent / "include")


@functools.cache
def find_headers(name: Literal["cccl", "cudart"]) -> str:
    """From a wheel if there is one, and else from a toolkit. CUDA 13's CCCL also serves CUDA 12."""
    is_cccl = name == "cccl"
    folder = find_nvidia_header_directory(name) if is_cccl else toolkit.find_header(name, "cuda_runtime.h")
    if folder is None:
        major = toolkit.cuda_major()
        raise CompileError(
            f"The headers of {'CCCL' if is_cccl else f'CUDA {major}'} were not found. "
            f"{toolkit.install_advice(major)}, or point CUDA_HOME at a CUDA {major} toolkit."
        )
    return str(folder)


def cccl_version() -> str:
    text = Path(find_headers("cccl"), "cuda/std/__cccl/version.h").read_text("utf-8")
    found = re.search(r"define CCCL_VERSION (\d+)(\d{3})(\d{3})", text)
    return ".".join(str(int(part)) for part in found.groups()) if found else "of unknown version"


def find_optional(header: str) -> str | None:
    """The folder that has one of the headers of OPTIONAL_PARTS."""
    parts = (part for start, part in OPTIONAL_PARTS.items() if header.startswith(start))
    return next((toolkit.find_header(part, header) for part in parts), None)


def find_cupy_headers() -> str | None:
    """Without importing CuPy, which is slow, and fails where there is no GPU."""
    try:
        spec = importlib.util.find_spec("cupy")
    except ValueError:  # Something that is no package is imported under that name.
        return None
    packages = spec.submodule_search_locations if spec else None
    folders = (os.path.join(each, "_core", "include") for each in packages or ())
    return next(map(os.path.abspath, filter(os.path.isdir, folders)), None)


def nvrtc_shims() -> str:
    """The folder of our stand-ins for the standard headers, which NVRTC lacks."""
    return os.path.join(get_include(), "cuda_mdspan/detail/nvrtc")


def system_folders() -> list[str]:
    """The include path that every compile gets, after the user's own and the target's shims."""
    return [get_include(), find_headers("cccl"), find_headers("cudart"), *filter(None, [find_cupy_headers()])]


def known_among(paths: Sequence[str]) -> list[str]:
    """List those headers that `headers_for` may give, and that are among `paths`."""
    return [header for header in _HEADERS if any(path.endswith(f"/{header}") for path in paths)]


def headers_for(names: Sequence[str]) -> list[str]:
    """What the template arguments in `names` need, and the source may not have included."""
    return [header for header, (words, _) in _HEADERS.items() if any(map(" ".join(names).count, words))]


def headers_for_parameters(code: str) -> list[str]:
    return [header for header, (_, words) in _HEADERS.items() if any(map(code.count, words))]
