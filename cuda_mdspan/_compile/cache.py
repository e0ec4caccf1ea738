"""The disk cache of compiled code. Whatever goes wrong with it costs a compile, and one warning."""

import atexit
import contextlib
import fcntl
import functools
import hashlib
import json
import logging
import os
import shutil
import tempfile
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cuda.core.utils import FileStreamProgramCache

from cuda_mdspan._compile.failures import handling, read_bytes
from cuda_mdspan._compile.includes import UNKNOWN, Stamps, are_certain, are_current
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.settings import switch
from cuda_mdspan._version import __version__

logger = logging.getLogger("cuda_mdspan")

MAX_BYTES = 1 << 30
MAX_SOURCES = 1000
#: In seconds, for another process's compile. That process may have been suspended.
LONGEST_WAIT = 60

# An entry is this line, the SHA-256 of the rest, and then, deflated: a line of JSON and the code.
# The PTX follows, compressed apart, since few hits need it.
_FORMAT = b"cuda-mdspan cache 2\n"
_DIGEST_BYTES = 32

_warned_of: set[Path | None] = set()


class Compiled(NamedTuple):
    """An ELF file, the symbol for each name that was asked for, and the compiler's warnings."""

    code: bytes
    symbols: dict[str, str]
    log: str
    stamps: Stamps = UNKNOWN  #: of the included files
    #: A digest of all inputs. `cached` fills it in for what it stores.
    identity: bytes = b""
    #: The PTX that the code was made from, as gzip members. The CPU target has none.
    ptx: bytes = b""


def location() -> Path | None:
    """Return the cache's folder, or None if it is switched off."""
    if switch("CUDA_MDSPAN_CACHE") is False:
        return None
    if chosen := os.environ.get("CUDA_MDSPAN_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "cuda-mdspan").absolute()


def why_unusable(part: str = "programs") -> str | None:
    """Make a folder of the cache, or say why it will not do. It holds code, so it must be private."""
    root = location()
    if root is None:
        return "It is switched off"
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / part).mkdir(mode=0o700, exist_ok=True)
        status = (root / part).stat()
    except OSError as error:
        return f"{root / part} cannot be made ({error.strerror})"
    if status.st_uid != os.geteuid():
        return f"{root / part} belongs to another user"
    if status.st_mode & 0o022:
        return f"Other users can write to {root / part}"
    return None


def usage() -> tuple[int, int]:
    """Count the entries and their bytes."""
    folder = _private_folder("programs")
    sizes = []
    for path in folder.rglob("*") if folder else ():
        with handling(OSError):
            sizes += [path.stat().st_size] if path.is_file() else []
    return len(sizes), sum(sizes)


def key_for(inputs: object) -> bytes:
    """Hash `inputs`, whose repr must show all that they hold."""
    return hashlib.sha256(ascii(inputs).encode()).digest()


def cached(label: str, key: bytes | None, compile: Callable[[], Compiled]) -> Compiled:
    """Return what `compile` gives, from the cache if every file that it stamped is unchanged.

    `key` covers all else that the result depends on. With no key or unknown stamps, nothing is stored.
    """
    folder = _private_folder("programs") if key else None
    key = _versioned(key or b"")
    with contextlib.ExitStack() as stack:
        if folder and not (found := _load(folder, key)):
            stack.enter_context(first_to(key))
            found = _load(folder, key)
        if folder and found:
            logger.info("cache hit: %s", label)
            return found
        compiled = _logged(label, compile)
        if not folder or not are_certain(compiled.stamps):
            return compiled
        _store(folder, key, compiled)
    return compiled._replace(identity=_identity(key, compiled.stamps))


def _logged(label: str, compile: Callable[[], Compiled]) -> Compiled:
    started = time.perf_counter()
    try:
        compiled = compile()
    except CompileError:
        logger.info("compiled %s in %.2f s, with errors", label, time.perf_counter() - started)
        raise
    logger.info("compiled %s in %.2f s", label, time.perf_counter() - started)
    return compiled


@contextlib.contextmanager
def first_to(key: bytes) -> Iterator[None]:
    """Make other processes wait for the block, which is to store `key`. Or wait for one that came first.

    After a wait nothing is held, so that what cannot be stored is compiled side by side. The lock belongs to
    the process, so it ends with that, and no thread or signal handler can wait for itself.
    """
    with contextlib.ExitStack() as stack:
        with handling(OSError):  # As where the file system has no locks.
            if folder := _private_folder("programs"):
                path = folder / f"{hashlib.sha256(key).hexdigest()}.lock"
                file = stack.enter_context(path.open("ab"))
                stack.callback(_remove, path)
                if not _try_lock(file):
                    deadline = time.monotonic() + LONGEST_WAIT
                    while not _try_lock(file) and time.monotonic() < deadline:
                        time.sleep(0.02)
                    stack.close()
        yield


def _try_lock(file: BinaryIO) -> bool:
    with contextlib.suppress(BlockingIOError, PermissionError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _remove(path: Path) -> None:
    with handling(OSError):
        path.unlink()


def recall(key: bytes) -> str | None:
    """Return the note that `remember` stored under `key`, which must cover all that the note depends on."""
    folder = _private_folder("programs")
    found = folder and _load(folder, _versioned(b"note " + key))
    return found.log if found else None


def remember(key: bytes, note: str) -> None:
    if folder := _private_folder("programs"):
        _store(folder, _versioned(b"note " + key), Compiled(b"", {}, note, {}))


def clear() -> None:
    """Removes our own folders, and nothing else that may lie beside them."""
    if root := location():
        for part in ("programs", "sources"):
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(root / part)


def save_source(text: str, name: str) -> str:
    """Saves a source string where a debugger can open it, at the same path in every process."""
    folder = save_files({name: text.encode()})
    return os.path.join(folder, name) if folder else name


def save_files(files: Mapping[str, bytes], folders: Sequence[str] = ()) -> str | None:
    """Return a folder that holds these files and `folders`, by their relative paths, or None if none can."""
    digest = key_for([(name, hashlib.sha256(data).digest()) for name, data in files.items()]).hex()[:24]
    for find_root in (functools.partial(_private_folder, "sources"), temporary_folder):
        with handling(OSError):
            if root := find_root():
                return _save(root / digest, files, folders)
    return None


def _save(top: Path, files: Mapping[str, bytes], folders: Sequence[str]) -> str:
    if not top.exists():
        for stale in sorted(top.parent.iterdir(), key=os.path.getmtime, reverse=True)[MAX_SOURCES - 1 :]:
            shutil.rmtree(stale, ignore_errors=True)
    for folder in {*folders, *map(os.path.dirname, files)}:
        (top / folder).mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        if read_bytes(str(top / name)) != data:
            with tempfile.NamedTemporaryFile(dir=top, delete=False) as file:
                file.write(data)
            os.replace(file.name, top / name)
    with handling(OSError):
        os.utime(top)
    return str(top)


@functools.cache
def temporary_folder() -> Path:
    """Return a folder that lasts as long as this process, whatever a forked child does."""
    folder, owner = tempfile.mkdtemp(prefix="cuda-mdspan-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    return Path(folder)


def _private_folder(name: str) -> Path | None:
    if (root := location()) and (reason := why_unusable(name)):
        _warn(reason)
        return None
    return root and root / name


def _warn(reason: str) -> None:
    if location() not in _warned_of:
        _warned_of.add(location())
        warnings.warn(
            f"{reason}, so compiled code is not cached. Point CUDA_MDSPAN_CACHE_DIR at a folder of your own "
            "that has room, or set CUDA_MDSPAN_CACHE=0.",
            RuntimeWarning,
            stacklevel=1,
        )


def _versioned(key: bytes) -> bytes:
    return b"%s %s %s" % (_FORMAT, __version__.encode(), key)


def _identity(key: bytes, stamps: Stamps) -> bytes:
    return hashlib.sha256(key + json.dumps(stamps, sort_keys=True).encode()).digest()


def _load(folder: Path, key: bytes) -> Compiled | None:
    entry = b""
    with handling(OSError, lambda error: _warn(f"{folder} cannot be used ({error.strerror})")):
        entry = FileStreamProgramCache(folder).get(key, b"")
    digest, payload = entry[len(_FORMAT) :][:_DIGEST_BYTES], entry[len(_FORMAT) + _DIGEST_BYTES :]
    if not entry.startswith(_FORMAT) or hashlib.sha256(key + payload).digest() != digest:
        return None
    inflater = zlib.decompressobj()
    line, _, code = inflater.decompress(payload).partition(b"\n")
    symbols, log, stamps = json.loads(line)
    found = Compiled(code, symbols, log, stamps, _identity(key, stamps), inflater.unused_data)
    return found if are_current(stamps) else None


def _store(folder: Path, key: bytes, compiled: Compiled) -> None:
    line = json.dumps([compiled.symbols, compiled.log, compiled.stamps]).encode()
    payload = zlib.compress(line + b"\n" + compiled.code, 1) + compiled.ptx
    with handling(OSError, lambda error: _warn(f"{folder} cannot be written ({error.strerror})")):
        store = FileStreamProgramCache(folder, max_size_bytes=MAX_BYTES)
        store[key] = _FORMAT + hashlib.sha256(key + payload).digest() + payload
