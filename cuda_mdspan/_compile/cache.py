"""The disk cache of compiled code. Whatever goes wrong with it only costs a compile."""

import atexit
import contextlib
import functools
import hashlib
import json
import logging
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from cuda.core.utils import FileStreamProgramCache

from cuda_mdspan._compile.includes import Stamps, are_current
from cuda_mdspan._version import __version__

logger = logging.getLogger("cuda_mdspan")

MAX_BYTES = 1 << 30
MAX_SOURCES = 1000

# An entry is this line, the SHA-256 of the rest, and then, deflated: a line of JSON and the code.
_FORMAT = b"cuda-mdspan cache 1\n"
_DIGEST_BYTES = 32


class Compiled(NamedTuple):
    """An ELF file, the symbol for each name that was asked for, and the compiler's warnings."""

    code: bytes
    symbols: dict[str, str]
    log: str


def location() -> Path | None:
    """Where the cache is, or None if it is switched off."""
    if os.environ.get("CUDA_MDSPAN_CACHE") == "0":
        return None
    if chosen := os.environ.get("CUDA_MDSPAN_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "cuda-mdspan").absolute()


def cached(label: str, key: bytes | None, compile: Callable[[], tuple[Compiled, Stamps | None]]) -> Compiled:
    """What `compile` gives, from the cache if every file that it stamped is unchanged.

    `key` covers all else that the result depends on. With no key or no stamps, nothing is stored.
    """
    folder = _private_folder("programs") if key else None
    key = b"%s %s %s" % (_FORMAT, __version__.encode(), key or b"")
    if folder and (found := _load(folder, key)):
        logger.info("cache hit: %s", label)
        return found
    started = time.perf_counter()
    compiled, stamps = compile()
    logger.info("compiled %s in %.2f s", label, time.perf_counter() - started)
    if folder and stamps is not None:
        _store(folder, key, compiled, stamps)
    return compiled


def clear() -> None:
    """Removes our own folders, and nothing else that may lie beside them."""
    if root := location():
        for part in ("programs", "sources"):
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(root / part)


def save_source(text: str, name: str) -> str:
    """Saves a source string where a debugger can open it, at the same path in every process."""
    digest = hashlib.sha256(text.encode()).hexdigest()[:24]
    for find_root in (functools.partial(_private_folder, "sources"), _temporary_folder):
        with contextlib.suppress(OSError):
            if root := find_root():
                return _save(root, root / digest / name, text.encode())
    return name


def _save(root: Path, path: Path, data: bytes) -> str:
    if not path.is_file() or path.read_bytes() != data:
        for stale in sorted(root.iterdir(), key=os.path.getmtime, reverse=True)[MAX_SOURCES - 1 :]:
            shutil.rmtree(stale, ignore_errors=True)
        path.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(data)
        os.replace(file.name, path)
    with contextlib.suppress(OSError):
        os.utime(path.parent)
    return str(path)


@functools.cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="cuda-mdspan-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _private_folder(name: str) -> Path | None:
    """A folder that only this user can write to, since what is found in it will be run."""
    root = location()
    if root is None:
        return None
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / name).mkdir(mode=0o700, exist_ok=True)
        status = (root / name).stat()
    except OSError as error:
        logger.info("the cache cannot be used: %s", error)
        return None
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        logger.warning("the cache is not used, because other users can write to %s", root / name)
        return None
    return root / name


def _load(folder: Path, key: bytes) -> Compiled | None:
    try:
        entry: bytes = FileStreamProgramCache(folder).get(key, b"")
    except OSError as error:
        logger.info("the cache cannot be read: %s", error)
        return None
    digest, payload = entry[len(_FORMAT) :][:_DIGEST_BYTES], entry[len(_FORMAT) + _DIGEST_BYTES :]
    if not entry.startswith(_FORMAT) or hashlib.sha256(key + payload).digest() != digest:
        return None
    line, _, code = zlib.decompress(payload).partition(b"\n")
    symbols, log, stamps = json.loads(line)
    return Compiled(code, symbols, log) if are_current(stamps) else None


def _store(folder: Path, key: bytes, compiled: Compiled, stamps: Stamps) -> None:
    line = json.dumps([compiled.symbols, compiled.log, stamps]).encode()
    payload = zlib.compress(line + b"\n" + compiled.code, 1)
    try:
        store = FileStreamProgramCache(folder, max_size_bytes=MAX_BYTES)
        store[key] = _FORMAT + hashlib.sha256(key + payload).digest() + payload
    except OSError as error:
        logger.info("the cache cannot be written: %s", error)
