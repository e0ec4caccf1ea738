"""Where the headers are: ours, CCCL's and the CUDA runtime's."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cuda.pathfinder import find_nvidia_header_directory

from cuda_mdspan._model.errors import CompileError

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


def include_lines(headers: Sequence[str], options: Mapping[str, Any]) -> str:
    """Includes `headers` out of reach of the macros in `options`, such as N, that are names in ours."""
    hidden = {name: rest for name, rest in _macros(options).items() if headers and name in _our_words()}
    return "".join(
        [
            *(f"#undef {name}\n" for name in hidden),
            *(f"#include <{header}>\n" for header in headers),
            *(f"#define {name}{rest}\n\n" for name, rest in hidden.items()),
        ]
    )


def early_macros(options: Mapping[str, Any]) -> list[Any]:
    """The macros in `options` that `include_lines` does not define. T would break NVRTC's own header too."""
    late = () if options.get("pre_include") else _macros(options).keys() & _our_words()
    return [macro for macro in _listed(options) if not (found := _split(macro)) or found[1] not in late]


def _listed(options: Mapping[str, Any]) -> list[Any]:
    given = options.get("define_macro", [])
    is_one = not isinstance(given, list | tuple) or (isinstance(given, tuple) and len(given) == 2)
    return [given] if is_one else list(given)


def _split(macro: object) -> re.Match[str] | None:
    """A macro's name, parameters and value. What has none of the usual forms is left to cuda.core."""
    if isinstance(macro, tuple) and len(macro) == 2 and all(isinstance(part, str) for part in macro):
        macro = "=".join(macro)
    return re.fullmatch(r"(\w+)(\([^=\n]*\))?(?:=(.*))?", macro) if isinstance(macro, str) else None


def _macros(options: Mapping[str, Any]) -> dict[str, str]:
    """What follows each macro's name in its definition."""
    undone = options.get("undefine_macro", ())
    return {
        found[1]: f"{found[2] or ''} {'1' if found[3] is None else found[3]}"
        for found in map(_split, _listed(options))
        if found and found[1] not in ([undone] if isinstance(undone, str) else undone)
    }


@functools.cache
def _our_words() -> frozenset[str]:
    """The identifiers in our headers, but for those that configure a header."""
    text = "\n".join(path.read_text("utf-8") for path in Path(get_include()).rglob("*.cuh"))
    settings = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\s*#\s*(?:if|elif).*", text)))
    words = re.findall(r"\b(?!CCCL_)[A-Za-z]\w*", re.sub(r"//.*", "", text))
    return frozenset(words) - frozenset(settings)
