"""NVRTC's precompiled headers. One is valid only in the process that made it, so none stays on disk."""

import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cuda.bindings import nvrtc

from cuda_mdspan._compile.includes import Stamps, are_current

# One takes up to 300 MB, and NVRTC's default heap is too small for CCCL.
_MOST_HEADERS = 4
_HEAP_BYTES = 1 << 30

_LEADING_INCLUDE = re.compile(r"(?:\s|//.*(?<!\\)\n|/\*(?s:.*?)\*/)*+#[ \t]*include[ \t]*<([\w./]+)>")
_WORTH_IT = r"cuda/|cuda_mdspan/(?!detail/reflect/)|cub/|thrust/|cooperative_groups"


class Precompiled(NamedTuple):
    """An open file that has no name any more, so that no kind of exit leaves it behind."""

    descriptor: int
    stamps: Stamps

    @property
    def path(self) -> str:
        return f"/proc/self/fd/{self.descriptor}"


def leading_includes(text: str, user_folders: Sequence[str], system_folders: Sequence[str]) -> list[str]:
    """The system headers that the source starts with, if they are worth precompiling.

    Nothing of the user's comes before these, so to include them early changes nothing. The user's own
    headers are never precompiled, because NVRTC does not notice when one changes.
    """
    headers, position = [], 0
    while found := _LEADING_INCLUDE.match(text, position):
        header, position = found[1], found.end()
        if any(Path(folder, header).exists() for folder in user_folders):
            break
        if not any(Path(folder, header).exists() for folder in system_folders):
            break
        headers.append(header)
    return headers if is_worth_it(headers) else []


def is_worth_it(headers: Sequence[str]) -> bool:
    return any(re.match(_WORTH_IT, header) for header in headers)


class Shelf:
    """The most recently used precompiled headers. Its user holds `lock` for as long as it needs one."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._headers: dict[str, Precompiled] = {}

    def get(self, key: str) -> Precompiled | None:
        if key in self._headers and are_current(self._headers[key].stamps):
            self._headers[key] = self._headers.pop(key)
            return self._headers[key]
        self.discard(key)
        if nvrtc.nvrtcGetPCHHeapSize()[1] < _HEAP_BYTES:
            nvrtc.nvrtcSetPCHHeapSize(_HEAP_BYTES)
        return None

    def add(self, key: str, path: str, stamps: Stamps) -> Precompiled | None:
        if not os.path.exists(path):
            return None
        if len(self._headers) == _MOST_HEADERS:
            self.discard(next(iter(self._headers)))
        self._headers[key] = Precompiled(os.open(path, os.O_RDONLY), stamps)
        return self._headers[key]

    def discard(self, key: str) -> None:
        if header := self._headers.pop(key, None):
            os.close(header.descriptor)
