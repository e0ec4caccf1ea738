"""What an object file tells of its kernels and variables. Each of them has a section to itself."""

import os
from collections import defaultdict
from typing import NamedTuple

from cuda_mdspan._model.limits import MAX_THREADS
from cuda_mdspan._reflect import elf

THREAD_LOCAL = 6
#: Every object file has these, and the second is retained.
DYNAMIC_SHARED, FIND_DYNAMIC_SHARED = "cuda_mdspan_dynamic_shared", "cuda_mdspan_find_dynamic_shared"

# The marks of `__global__` and `__constant__` in detail/cpu/keywords.cuh.
_RETAINED, _KERNEL_ALIGNMENT, _CONSTANT_ALIGNMENT = 0x200000, 256, 2048
_NOP_BYTES = {"x86_64": 1, "aarch64": 4}
_BUILT_IN = ("threadIdx", "blockIdx", "blockDim", "gridDim")


class Resources(NamedTuple):
    """What a kernel needs, with all that it may call."""

    static_shared_bytes: int
    static_shared: set[str]  #: the symbols
    dynamic_shared: list[str]  #: its `extern __shared__` arrays
    max_threads: int
    reads_grid: bool


class ObjectFile:
    def __init__(self, code: bytes) -> None:
        self._symbols, self._uses = elf.symbols(code), elf.relocations(code)
        # A name with a dot is a part or a copy that the optimiser made.
        self._defined = {each.name: each for each in self._symbols if each.shndx and "." not in each.name}
        self._shared_bytes: dict[int, int] = defaultdict(int)  # by section
        for name, symbol in self._defined.items():
            # _ZGV names the flag that says whether a variable's constructor has run.
            if symbol.type == THREAD_LOCAL and not name.startswith("_ZGV"):
                self._shared_bytes[symbol.shndx] += symbol.size

    def _is_marked(self, symbol: elf.Symbol, alignment: int) -> bool:
        if self._defined[FIND_DYNAMIC_SHARED].section.flags & _RETAINED:
            return bool(symbol.section.flags & _RETAINED) and symbol.section.alignment >= alignment
        return symbol.section.alignment == alignment

    def kernels(self) -> list[str]:
        functions = (each for each in self._defined.values() if each.type == elf.FUNCTION)
        return [symbol.name for symbol in functions if self._is_marked(symbol, _KERNEL_ALIGNMENT)]

    def variables(self) -> dict[str, bool]:
        """Each variable, and whether kernels can only read it."""
        return {
            name: self._is_marked(symbol, _CONSTANT_ALIGNMENT)
            or symbol.section.name.startswith((".rodata", ".data.rel.ro"))
            for name, symbol in self._defined.items()
            if symbol.type == elf.OBJECT and name != "warpSize"
        }

    def pointee(self, pointer: str) -> str:
        """The symbol whose address the variable `pointer` starts with. It is empty if there is none."""
        return next((used.name for _, used in self._uses.get(self._defined[pointer].shndx, ())), "")

    def dynamic_shared_arrays(self) -> list[str]:
        return [symbol.name for symbol in self._symbols if _is_dynamic_shared(symbol)]

    def describe(self, kernel: str) -> Resources:
        used: set[elf.Symbol] = set()
        pending = [self._defined[kernel]]
        while pending:
            fresh = {symbol for _, symbol in self._uses.get(pending.pop().shndx, ())} - used
            used |= fresh
            pending += fresh
        sections = {symbol.shndx for symbol in used} - {0}
        static_bytes = sum(self._shared_bytes.get(each, 0) for each in sections)
        static = {each.name for each in self._symbols if each.type == THREAD_LOCAL and each.shndx in sections}
        # __launch_bounds__ became padding before the kernel.
        nop_bytes = _NOP_BYTES.get(os.uname().machine)
        bound = self._defined[kernel].value // nop_bytes if nop_bytes else 0
        dynamic = sorted(symbol.name for symbol in used if _is_dynamic_shared(symbol))
        reads_grid = any(symbol.name == "gridDim" for symbol in used)
        return Resources(static_bytes, static, dynamic, min(bound or MAX_THREADS, MAX_THREADS), reads_grid)


def _is_dynamic_shared(symbol: elf.Symbol) -> bool:
    return symbol.type == THREAD_LOCAL and not symbol.shndx and symbol.name not in _BUILT_IN
