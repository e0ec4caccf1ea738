"""The files that a compile included. NVRTC has no -M, but its time trace names every one.

A `#line` directive makes it lose files, spoils the traces of later compiles, and can crash the process,
so such code is kept away from it. A compile that dies inside a header also spoils all later traces in
its process. That can only be noticed.
"""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

_HEADER_EVENT = "Processing Header File"
_FRONT_END_EVENT = "CUDA C++ Front-End"
_BUILT_IN = "__nv_nvrtc_builtin_header.h"

_LINE_DIRECTIVE = re.compile(r"(?m)^[ \t]*#[ \t]*(?:line\b|\d).*")
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*["<]([^">\n]+)[">]')


class Spoiled(Exception):
    """The trace's events do not nest as they should, so it may have left files out."""


def read_included(path: str) -> set[str]:
    with open(path, encoding="utf-8", errors="surrogateescape") as file:
        events = json.load(file)["traceEvents"]
    headers = [event for event in events if event.get("name") == _HEADER_EVENT]
    ends = [_end(event) for event in events if event.get("name") == _FRONT_END_EVENT]
    # Starts and durations are each rounded to a microsecond.
    if len(ends) != 1 or any(_end(event) > ends[0] + 2 for event in headers):
        raise Spoiled
    return {event["args"]["detail"] for event in headers} - {_BUILT_IN}


def _end(event: dict[str, int]) -> int:
    return event["ts"] + event["dur"]


def without_line_directives(text: str) -> str:
    """Code that includes the same files as `text`."""
    return _LINE_DIRECTIVE.sub("", text)


def likely_headers(text: str, folders: Sequence[str], first: Sequence[str]) -> dict[str, bool]:
    """The user's headers that `text` and `first` seem to lead to, and whether each has a `#line`.

    This only says when to do without a trace. Nothing is cached on its word.
    """
    pending = [(name, folders[0]) for name in (*first, *_INCLUDE.findall(text))]
    found: dict[str, bool] = {}
    while pending:
        name, beside = pending.pop()
        for path in (os.path.realpath(os.path.join(folder, name)) for folder in (beside, *folders)):
            if path not in found and os.path.isfile(path) and os.access(path, os.R_OK):
                header = Path(path).read_text("utf-8-sig", errors="surrogateescape")
                found[path] = bool(_LINE_DIRECTIVE.search(header))
                pending += [(each, os.path.dirname(path)) for each in _INCLUDE.findall(header)]
    return found
