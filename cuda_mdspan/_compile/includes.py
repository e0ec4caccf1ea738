"""The files that a compile depended on, and whether they are still as they were."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

#: For each path, what it was like. None means that nothing was there.
Stamps = dict[str, str | None]

_BY_CONTENT = "sha256:"


def stamp_includes(
    included: Iterable[str], user_folders: Sequence[str], system_folders: Sequence[str], started_ns: int
) -> Stamps | None:
    """Stamps every included file, and every place where a new file would be found before one of them.

    Returns None if the compile cannot be vouched for: a file changed while it ran, or the user's code
    asks whether a file exists. An empty folder name stands for the working directory.
    """
    system_roots = tuple(os.path.join(folder, "") for folder in system_folders)
    stamps: Stamps = {}
    own = []
    for path in included:
        try:
            status = os.stat(path)
            if status.st_ctime_ns >= started_ns:
                return None
            if path.startswith(system_roots):
                stamps[path] = _by_status(status)
            elif b"__has_include" in Path(path).read_bytes():
                return None
            else:
                stamps[path] = _by_content(path)
                own.append(path)
        except OSError:
            return None
    folders = {*user_folders, *map(os.path.dirname, own)}
    roots = {*system_roots, "", *(os.path.join(folder or os.getcwd(), "") for folder in folders)}
    names = {path.removeprefix(root) for path in stamps for root in roots if path.startswith(root)}
    for folder in folders:
        for name in names:
            if not os.path.isabs(name):
                _stamp_rival(stamps, folder, name)
    return stamps


def are_current(stamps: Stamps) -> bool:
    return all(_matches(path, stamp) for path, stamp in stamps.items())


def _stamp_rival(stamps: Stamps, folder: str, name: str) -> None:
    # One missing folder stands for the hundreds of system headers that could appear under it.
    top = os.path.join(folder, name.partition("/")[0])
    if stamps.get(top, "") is None:
        return
    path = os.path.join(folder, name) if os.path.exists(top) else top
    if path not in stamps and not os.path.isdir(path):
        stamps[path] = _by_content(path)


def _matches(path: str, stamp: str | None) -> bool:
    if stamp is None:
        return not os.path.exists(path)
    if stamp.startswith(_BY_CONTENT):
        return _by_content(path) == stamp
    try:
        return _by_status(os.stat(path)) == stamp
    except OSError:
        return False


def _by_status(status: os.stat_result) -> str:
    """For the system's many headers. No edit can keep a file's change time."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _by_content(path: str) -> str | None:
    try:
        return _BY_CONTENT + hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return None
