"""What an object file tells of its kernels and variables. Each of them has a section to itself."""

import os
import struct
from collections import defaultdict
from typing import NamedTuple

from cuda_mdspan._model.limits import MAX_THREADS
from cuda_mdspan._reflect import elf

_RELOCATION = struct.Struct("<Q2Iq")
_RELOCATIONS, _THREAD_LOCAL = 4, 6

# The marks of `__global__` and `__constant__` in detail/cpu/keywords.cuh.
_KERNEL_ALIGNMENT, _CONSTANT_ALIGNMENT = 256, 2048
_NOP_BYTES = {"x86_64": 1, "aarch64": 4}
_BUILT_IN = ("threadIdx", "blockIdx", "blockDim", "gridDim")


class Resources(NamedTuple):
    """What a kernel needs, with all that it may call."""

    static_shared_bytes: int
    uses_dynamic_shared: bool
    max_threads: int


class ObjectFile:
    def __init__(self, code: bytes) -> None:
        sections, self._symbols = elf.sections(code), elf.symbols(code)
        self._uses: dict[int, set[int]] = defaultdict(set)  # the symbols that each section refers to
        for section in sections:
            if section.type == _RELOCATIONS and not sections[section.info].name.startswith(".debug"):
                rows = _RELOCATION.iter_unpack(section.read(code))
                self._uses[section.info] |= {symbol for _, _, symbol, _ in rows}
        # A name with a dot is a part or a copy that the optimiser made.
        self._defined = {each.name: each for each in self._symbols if each.shndx and "." not in each.name}

    def kernels(self) -> list[str]:
        functions = (each for each in self._defined.values() if each.type == elf.FUNCTION)
        return [symbol.name for symbol in functions if symbol.section.alignment == _KERNEL_ALIGNMENT]

    def variables(self) -> dict[str, bool]:
        """Each variable, and whether kernels can only read it."""
        return {
            name: symbol.section.alignment == _CONSTANT_ALIGNMENT
            or symbol.section.name.startswith((".rodata", ".data.rel.ro"))
            for name, symbol in self._defined.items()
            if symbol.type == elf.OBJECT and name != "warpSize"
        }

    def pointee(self, pointer: str) -> str:
        """The symbol whose address the variable `pointer` starts with. It is empty if there is none."""
        for number in self._uses[self._defined[pointer].shndx]:
            used = self._symbols[number]
            if used.name and not used.name.startswith("."):
                return used.name
            # A static name is given as its section.
            for name, symbol in self._defined.items():
                if name and symbol.shndx == used.shndx:
                    return name
        return ""

    def dynamic_shared_arrays(self) -> list[str]:
        return [symbol.name for symbol in self._symbols if _is_dynamic_shared(symbol)]

    def describe(self, kernel: str) -> Resources:
        used: set[int] = set()
        pending = [self._defined[kernel].shndx]
        while pending:
            fresh = self._uses[pending.pop()] - used
            used |= fresh
            pending += (self._symbols[number].shndx for number in fresh)
        sections = {self._symbols[number].shndx for number in used}
        static_shared = sum(
            symbol.size
            for name, symbol in self._defined.items()
            # _ZGV names the flag that says whether a variable's constructor has run.
            if symbol.type == _THREAD_LOCAL and symbol.shndx in sections and not name.startswith("_ZGV")
        )
        # __launch_bounds__ became padding before the kernel.
        nop_bytes = _NOP_BYTES.get(os.uname().machine)
        bound = self._defined[kernel].value // nop_bytes if nop_bytes else 0
        uses_dynamic_shared = any(_is_dynamic_shared(self._symbols[number]) for number in used)
        return Resources(static_shared, uses_dynamic_shared, min(bound or MAX_THREADS, MAX_THREADS))


def _is_dynamic_shared(symbol: elf.Symbol) -> bool:
    return symbol.type == _THREAD_LOCAL and not symbol.shndx and symbol.name not in _BUILT_IN
