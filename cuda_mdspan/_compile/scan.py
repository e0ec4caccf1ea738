"""The files that an NVRTC compile may include.

NVRTC has no -M, and its time trace loses files in ordinary cases. So every include directive is followed,
whatever conditions surround it, to every file that it could name. That finds too many and never too few.
"""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_GAP = rb"(?:[ \t\f\v]|/\*(?s:.*?)\*/)*+"
_DIRECTIVE = re.compile(
    rb"(?:#|%:)" + _GAP + rb"(?:include(?:_next)?|import|embed)\b" + _GAP + rb'(?:"([^"\n]+)"|<([^>\n]+)>)?'
)
# The system's megabytes of headers write theirs plainly, and this finds those several times faster.
_PLAIN_DIRECTIVE = re.compile(rb'#[ \t]*include[ \t]*["<]([^">\n]+)')


class Reach(NamedTuple):
    """`is_complete` is false if the user's code names a header through a macro, which we cannot follow."""

    files: set[str]
    is_complete: bool


def reach(
    code: str, first: Sequence[str], user_folders: Sequence[str], system_folders: Sequence[str]
) -> Reach:
    """What `code` and the headers `first` lead to."""
    roots = tuple(os.path.join(folder, "") for folder in system_folders)
    folders = [*user_folders, *system_folders]
    names = [*first, *_included_names(code.encode())]
    is_complete = all(names)
    pending = [os.path.join(folder, name) for name in names if name for folder in folders]
    seen_names = set(names)
    files: set[str] = set()
    scanned: set[tuple[int, ...]] = set()
    while pending:
        path = pending.pop()
        if path in files or not os.path.isfile(path):
            continue
        files.add(path)
        beside, status = os.path.dirname(path), os.stat(path)
        # A file that includes itself through ".." has no end of paths.
        if (place := (status.st_dev, status.st_ino, os.stat(beside or ".").st_ino)) in scanned:
            continue
        scanned.add(place)
        for name in _names_in_file(
            path, (*place, status.st_size, status.st_ctime_ns), path.startswith(roots)
        ):
            is_complete &= bool(name)
            pending.append(os.path.join(beside, name))
            if name not in seen_names:
                seen_names.add(name)
                pending += [os.path.join(folder, name) for folder in folders]
    return Reach(files, is_complete)


def _names_in_file(path: str, version: tuple[int, ...], is_system: bool) -> Sequence[str]:
    try:
        return _names_in_system_file(path, version) if is_system else _included_names(Path(path).read_bytes())
    except OSError:
        return [""]


@functools.lru_cache(maxsize=8192)
def _names_in_system_file(path: str, version: tuple[int, ...]) -> Sequence[str]:
    """What a macro names here is a file of the same package, and an upgrade changes the others too."""
    return tuple(map(os.fsdecode, _PLAIN_DIRECTIVE.findall(Path(path).read_bytes())))


def _included_names(text: bytes) -> list[str]:
    """The name in each directive, or "" where it is not written out."""
    if text.startswith((b"\xff\xfe", b"\xfe\xff")):  # UTF-16
        return [""]
    spliced = re.sub(rb"\\[ \t]*\r?\n", b"", text)
    return [os.fsdecode(quoted or angled) for quoted, angled in _DIRECTIVE.findall(spliced)]
