"""A shared library, loaded as a copy of its own, and the source lines of addresses in it."""

import atexit
import ctypes
import os
import re
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Iterable
from pathlib import Path

from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._reflect import elf


class Library:
    """It stays loaded. With `keep_file`, a debugger that attaches later can still read it."""

    def __init__(self, code: bytes, *, keep_file: bool = False) -> None:
        self._code = code
        folder = tempfile.mkdtemp(prefix="cuda-mdspan-")
        # The loader answers a path that it has seen with the library that it already has.
        path = Path(folder, f"{uuid.uuid4().hex}.so")
        try:
            path.write_bytes(code)
            handle = ctypes.CDLL(str(path))._handle
        except OSError as error:
            raise CompileError(
                f"The compiled code could not be loaded: {error}\n"
                "If programs may not run from that folder, set TMPDIR to another."
            ) from error
        finally:
            if keep_file:
                atexit.register(shutil.rmtree, folder, ignore_errors=True)
            else:
                shutil.rmtree(folder, ignore_errors=True)
        # The handle is a `struct link_map*`, which starts with the address of the library.
        self._base = ctypes.c_size_t.from_address(handle).value
        self._offsets = {symbol.name: symbol.value for symbol in elf.symbols(code)}

    def address(self, symbol: str) -> int:
        """Unlike the loader, this finds static and hidden symbols too."""
        return self._base + self._offsets[symbol]

    def lines(self, addresses: Iterable[int]) -> list[tuple[str, int]]:
        """The file and line of each address in this library, and of the calls that were inlined there."""
        end = max(self._offsets.values()) + len(self._code)
        offsets = [hex(address - self._base) for address in addresses if 0 <= address - self._base < end]
        tool = shutil.which("addr2line") or shutil.which("llvm-addr2line")
        if not (tool and offsets):
            return []
        try:
            with tempfile.NamedTemporaryFile(prefix="cuda-mdspan-") as file:
                file.write(self._code)
                file.flush()
                output = subprocess.run([tool, "-i", "-e", file.name, *offsets], capture_output=True).stdout
        except OSError:
            return []
        found = re.findall(r"^(.+):([1-9]\d*)(?: \(.*\))?$", os.fsdecode(output), re.MULTILINE)
        return [(path, int(line)) for path, line in found]
