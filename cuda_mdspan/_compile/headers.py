"""Where the headers are: ours, CCCL's and the CUDA runtime's."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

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


def _macros(options: Mapping[str, Any]) -> dict[str, str]:
    """What follows each macro's name in its definition."""
    given, undone = options.get("define_macro", []), options.get("undefine_macro", ())
    macros = {}
    for macro in [given] if isinstance(given, str | tuple) else given:
        text = "=".join(map(str, macro)) if isinstance(macro, tuple) else str(macro)
        if found := re.fullmatch(r"(\w+)(\([^=\n]*\))?(?:=(.*))?", text):
            macros[found[1]] = f"{found[2] or ''} {'1' if found[3] is None else found[3]}"
    undone = [undone] if isinstance(undone, str) else undone
    return {name: rest for name, rest in macros.items() if name not in undone}


@functools.cache
def _our_words() -> frozenset[str]:
    """The identifiers in our headers, but for those that configure a header."""
    text = "\n".join(path.read_text("utf-8") for path in Path(get_include()).rglob("*.cuh"))
    settings = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\s*#\s*(?:if|elif).*", text)))
    words = re.findall(r"\b(?!CCCL_)[A-Za-z]\w*", re.sub(r"//.*", "", text))
    return frozenset(words) - frozenset(settings)
