"""The files that a compile depended on, and whether they are still as they were."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from cuda_mdspan._compile.failures import handling, read_bytes
from cuda_mdspan._model.errors import CompileError

#: For each path, what it was like. None means that nothing was there.
Stamps = dict[str, str | None]

#: A header's absolute path, its path from the working directory if it is under that, and its stamp.
Header = tuple[str, str, str]

#: Marks a compile that may have read other files too. No file has this name, so it is never current.
UNKNOWN: Stamps = {"": "unknown"}

_BY_CONTENT = "sha256:"


def as_prefixes(folders: Iterable[str]) -> tuple[str, ...]:
    """End each folder with a slash, so that `path.startswith` tells whether a path is under one."""
    return tuple(os.path.join(folder, "") for folder in folders)


def stamp_includes(
    included: Iterable[str], user_folders: Sequence[str], system_folders: Sequence[str], started_ns: int
) -> Stamps:
    """Stamps every included file, and every place where a new file would be found before one of them.

    They are never current if the compile cannot be vouched for: a file changed while it ran, or the
    user's code asks whether a file exists. An empty folder name stands for the working directory.
    """
    system_roots = as_prefixes(system_folders)
    stamps: Stamps = {}
    own, here = [], _working_directory()
    for path in included:
        with handling(OSError, lambda _: stamps.update(UNKNOWN)):
            status = os.stat(path)
            if status.st_ctime_ns >= started_ns:
                stamps.update(UNKNOWN)
            if os.path.join(here, path).startswith(system_roots):
                stamps[path] = _by_status(status)
                continue
            if b"__has_include" in Path(path).read_bytes():
                stamps.update(UNKNOWN)
            stamps[path] = by_content(path)
            own.append(path)
    folders = {*user_folders, *map(os.path.dirname, own)}
    # A library may lie under one of the user's folders, but its headers are not named from there.
    user_roots = {"", *as_prefixes(folder or here for folder in folders)}
    found_in = itertools.chain(itertools.product(stamps, system_roots), itertools.product(own, user_roots))
    names = {path.removeprefix(root) for path, root in found_in if path.startswith(root)}
    outside = [folder for folder in folders if not os.path.join(here, folder, "").startswith(system_roots)]
    for folder, name in itertools.product(outside, itertools.filterfalse(os.path.isabs, names)):
        _stamp_candidate(stamps, folder, name)
    return stamps


def version_of(path: str, *, with_content: bool) -> object:
    """Return a value that any edit of a file changes, even one that is undone. None if there is no file."""
    if os.path.isfile(path):
        with contextlib.suppress(FileNotFoundError):
            return _by_status(os.stat(path)), with_content and by_content(path)
    return None


def are_current(stamps: Stamps) -> bool:
    with handling(OSError):
        return all(_matches(path, stamp) for path, stamp in stamps.items())
    return False


def are_certain(stamps: Stamps) -> bool:
    return "" not in stamps


def require_unchanged(first: Stamps, later: Stamps | None = None) -> None:
    """Refuses to go on if the user's headers are no longer those of a module's `first` compile.

    Types from one version of a header would otherwise be packed for code from another.
    """
    absent = as_prefixes(path for path, stamp in first.items() if stamp is None)
    changed = [path for path, stamp in first.items() if is_own(stamp) and not _matches(path, stamp)]
    changed += [
        path
        for path, stamp in (later or {}).items()
        if is_own(stamp) and (first.get(path, stamp) != stamp or f"{path}/".startswith(absent))
    ]
    if changed:
        raise CompileError(
            f"{changed[0]} has changed or moved since the module was compiled, and this needs another "
            "compile that agrees with the first. Make a new Module."
        )


def own_headers(stamps: Stamps) -> list[Header]:
    """List the user's headers among `stamps`, in a form that means the same in another process."""
    here = _working_directory()
    absolute = {os.path.abspath(path): stamp for path, stamp in stamps.items() if stamp and is_own(stamp)}
    return [(path, path.removeprefix(here), stamp) for path, stamp in absolute.items()]


def own_text(source: str, stamps: Stamps) -> str:
    """Join a source with those of the user's headers among `stamps` that can still be read."""
    texts = [source]
    for path, _, _ in own_headers(stamps):
        with handling(OSError):
            texts.append(Path(path).read_text("utf-8", "replace"))
    return "\n;\n".join(texts)


def require_same(pickled: Sequence[Header], found: Sequence[Header]) -> None:
    """Refuses an unpickled module whose headers are not the original's. They may have moved together."""
    for these, those in ((pickled, found), (found, pickled)):
        known = {(path, stamp) for *paths, stamp in those for path in paths}
        for absolute, relative, stamp in these:
            if not {(absolute, stamp), (relative, stamp)} & known:
                raise CompileError(
                    f"{absolute} has changed, moved or appeared since the pickled module was compiled, so "
                    "this would be other code. Restore the header, or make a new Module."
                )


def _working_directory() -> str:
    """Return the working directory with a final slash, or "" if it has been removed."""
    with contextlib.suppress(FileNotFoundError):
        return os.path.join(os.getcwd(), "")
    return ""


def is_own(stamp: str | None) -> bool:
    return stamp is not None and stamp.startswith(_BY_CONTENT)


def _stamp_candidate(stamps: Stamps, folder: str, name: str) -> None:
    # One missing folder stands for the hundreds of system headers that could appear under it.
    top = os.path.join(folder, name.partition("/")[0])
    if stamps.get(top, "") is None:
        return
    path = os.path.join(folder, name) if os.path.exists(top) else top
    if path not in stamps and not os.path.isdir(path):
        stamps[path] = by_content(path)


def _matches(path: str, stamp: str | None) -> bool:
    if stamp is None:
        return not os.path.exists(path)
    return stamp == (by_content(path) if is_own(stamp) else _by_status(os.stat(path)))


def _by_status(status: os.stat_result) -> str:
    """Stamp one of the system's many headers without reading it. No edit can keep a file's change time."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def by_content(path: str) -> str | None:
    data = read_bytes(path)
    return None if data is None else stamp_of(data)


def stamp_of(data: bytes) -> str:
    return _BY_CONTENT + hashlib.sha256(data).hexdigest()
