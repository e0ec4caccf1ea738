"""A shared library, loaded as a copy of its own, and the source lines of addresses in it."""

import ctypes
import os
import re
import shutil
import subprocess
import tempfile
import uuid
import weakref
from collections.abc import Iterable
from pathlib import Path

from cuda_mdspan._compile.failures import handling
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._reflect import elf
from cuda_mdspan._targets.cpu.compiler import scratch_folder

_NOT_LOADED = (
    "The compiled code could not be loaded: {}\n"
    "If programs may not run from that folder, set TMPDIR to another."
)


class Library:
    """Loads code until it is dropped, so whoever holds an address in it must hold it too.

    `export` is any symbol that it exports. With `keep_file`, a debugger can attach later.
    """

    def __init__(self, code: bytes, export: str, *, keep_file: bool = False) -> None:
        self.code = code
        with scratch_folder(keep=keep_file) as folder:
            # The loader answers a path that it has seen with the library that it already has.
            path = folder / f"{uuid.uuid4().hex}.so"
            path.write_bytes(code)
            with handling(OSError, lambda error: CompileError(_NOT_LOADED.format(error))):
                handle = ctypes.CDLL(str(path))
        # At exit a daemon thread may still be running its code.
        weakref.finalize(self, _unload, handle, folder, os.getpid()).atexit = False
        self._offsets = {symbol.name: symbol.value for symbol in elf.symbols(code) if symbol.shndx}
        self.base = ctypes.addressof(ctypes.c_char.in_dll(handle, export)) - self._offsets[export]

    def address(self, symbol: str) -> int:
        """Find a symbol, even a static or hidden one, which the loader would not."""
        return self.base + self._offsets[symbol]

    def lines(self, addresses: Iterable[int]) -> list[tuple[str, int]]:
        """Find the file and line of each address in this library, and of the calls inlined there."""
        end = max(self._offsets.values()) + len(self.code)
        offsets = [hex(address - self.base) for address in addresses if 0 <= address - self.base < end]
        tool = shutil.which("addr2line") or shutil.which("llvm-addr2line")
        if not (tool and offsets):
            return []
        output = b""
        with handling(OSError), tempfile.NamedTemporaryFile(prefix="cuda-mdspan-") as file:
            Path(file.name).write_bytes(self.code)
            output = subprocess.run([tool, "-i", "-e", file.name, *offsets], capture_output=True).stdout
        found = re.findall(r"^(.+):([1-9]\d*)(?: \(.*\))?$", os.fsdecode(output), re.MULTILINE)
        return [(path, int(line)) for path, line in found]


def _unload(handle: ctypes.CDLL, folder: Path, owner: int) -> None:
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle._handle))
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
