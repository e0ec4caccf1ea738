"""Where the headers are: ours, CCCL's and the CUDA runtime's."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuda.pathfinder import find_nvidia_header_directory

from cuda_mdspan._compile.options import Options, macros
from cuda_mdspan._model.errors import CompileError

#: pathfinder's name for each set of headers, and the package that brings it.
PACKAGES = {"cccl": "nvidia-cuda-cccl", "cudart": "nvidia-cuda-runtime"}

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


def headers_for(names: Sequence[str]) -> list[str]:
    """What the template arguments in `names` need, and the source may not have included."""
    return [header for header, (words, _) in _HEADERS.items() if any(map(" ".join(names).count, words))]


def headers_for_parameters(code: str) -> list[str]:
    return [header for header, (_, words) in _HEADERS.items() if any(map(code.count, words))]


def include_lines(headers: Sequence[str], options: Options) -> str:
    """Includes `headers` out of reach of the macros in `options`, such as N, that are names in ours."""
    hidden = _clashing_macros(options) if headers else {}
    lines = [*(f"#undef {name}\n" for name in hidden), *(f"#include <{header}>\n" for header in headers)]
    return "".join([*lines, *(f"#define {name}{rest}\n\n" for name, rest in hidden.items())])


def early_macros(options: Options) -> list[Any]:
    """The macros in `options` that `include_lines` does not define. T would break NVRTC's own header too."""
    late = {} if options.get("pre_include") else _clashing_macros(options)
    return [macro.given for macro in macros(options) if macro.name not in late]


def _clashing_macros(options: Options) -> dict[str, str]:
    undone = options.get("undefine_macro", ())
    return {
        macro.name: macro.definition
        for macro in macros(options)
        if macro.name in _our_words() and macro.name not in ([undone] if isinstance(undone, str) else undone)
    }


@functools.cache
def _our_words() -> frozenset[str]:
    """The identifiers in our headers, but for those that configure a header."""
    text = "\n".join(path.read_text("utf-8") for path in Path(get_include()).rglob("*.cuh"))
    settings = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\s*#\s*(?:if|elif).*", text)))
    words = re.findall(r"\b(?!CCCL_)[A-Za-z]\w*", re.sub(r"//.*", "", text))
    return frozenset(words) - frozenset(settings)
