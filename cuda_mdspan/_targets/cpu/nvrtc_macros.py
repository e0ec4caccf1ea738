"""The macros by which a source knows NVRTC, so that it takes the same branches on both targets."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from cuda_mdspan._compile.failures import read_bytes
from cuda_mdspan._compile.scan import Scan
from cuda_mdspan._compile.toolkit import nvrtc_version

_ASKS = re.compile(rb"__CUDACC_(RTC|VER_)")
_DEFINITIONS = """\
#define __CUDACC_RTC__ 1
#define __CUDACC_VER_MAJOR__ {}
#define __CUDACC_VER_MINOR__ {}
#define __CUDACC_VER_BUILD__ 0
"""
_HIDDEN_FROM = """\
#pragma push_macro("__CUDACC_RTC__")
#undef __CUDACC_RTC__
#include_next <{}>
#pragma pop_macro("__CUDACC_RTC__")
"""


def provide(scratch: Path, code: str, scan: Scan, library_folders: Sequence[str]) -> list[str]:
    """Write the files that define them, if the user's code asks, and return the flags that use those.

    CUDA's headers would leave out what a host needs, so each that the user's code names gets a wrapper.
    """
    texts = [code.encode(), *filter(None, map(read_bytes, scan.files))]
    if not any(map(_ASKS.search, texts)):
        return []
    wrappers, definitions = scratch / ".wrappers", scratch / ".nvrtc.h"
    definitions.write_text(_DEFINITIONS.format(*nvrtc_version()))
    for name in scan.names:
        is_relative = re.fullmatch(r"([\w+-]+/)*[\w.+-]+", name)
        if is_relative and any(os.path.isfile(os.path.join(each, name)) for each in library_folders):
            (wrappers / name).parent.mkdir(parents=True, exist_ok=True)
            (wrappers / name).write_text(_HIDDEN_FROM.format(name))
    return [f"-isystem{wrappers}", "-include", str(definitions)]
