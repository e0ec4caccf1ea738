"""The memory that a launch may touch: its arrays, the module's variables, and shared memory."""

import ctypes
import enum
from collections.abc import Callable, Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from cuda_mdspan._model.arrays import ArrayInfo
from cuda_mdspan._model.elements import Element, Kind
from cuda_mdspan._model.signature import Form, Parameter
from cuda_mdspan._reflect import elf
from cuda_mdspan._targets.cpu.library import Library
from cuda_mdspan._targets.cpu.objects import DYNAMIC_SHARED, THREAD_LOCAL

_WRITABLE_SECTION, _LOADED_SECTION = 1, 2
# These say whether a variable's constructor has run.
_GUARDS = ("_ZGV", "__tls_guard")


class Traits(enum.IntFlag):
    """Those of `area` in detail/cpu/sanitizer/areas.h."""

    NONE = 0
    WRITABLE = 1
    WATCHED = 2
    SHARED = 4
    UNWRITTEN = 8


WRITTEN_BY_THREADS = Traits.WRITABLE | Traits.WATCHED
SHARED_MEMORY = WRITTEN_BY_THREADS | Traits.SHARED | Traits.UNWRITTEN


class NativeArea(ctypes.Structure):
    """`area` in detail/cpu/sanitizer/areas.h."""

    _fields_ = (
        ("start", ctypes.c_size_t),
        ("size", ctypes.c_size_t),
        ("traits", ctypes.c_uint),
        ("rank", ctypes.c_uint),
        ("axes", ctypes.c_char_p),
        ("piece", ctypes.c_size_t),
        ("needed", ctypes.c_char_p),
        ("element", ctypes.c_size_t),
        ("cells", ctypes.c_void_p),
    )


class Area(NamedTuple):
    """A variable has a `symbol`. An array has a `name`, which may take a compile, and may have a `leaf`."""

    start: int
    size: int
    traits: Traits
    symbol: str = ""
    array: ArrayInfo | None = None
    name: Callable[[], str] = str
    leaf: Parameter | None = None

    def to_native(self) -> NativeArea:
        native = NativeArea(self.start, self.size, self.traits)
        if self.array:
            native.piece, axes = _pieces(self.array)
            native.rank, native.axes = len(axes), np.array(axes, np.uintp).tobytes()
            if self.traits & Traits.UNWRITTEN:
                record = self.leaf and self.leaf.record
                needed = _needed_of(record) if record else _needed_of_element(self.array.element)
                native.needed, native.element = needed, len(needed)
        return native

    def holds(self, address: int) -> bool:
        offset = address - self.start
        piece, axes = _pieces(self.array) if self.array else (self.size, [])
        for stride, extent in axes:
            offset -= min(max(offset // stride, 0), extent - 1) * stride
        return 0 <= offset < piece


def array_area(
    array: ArrayInfo, traits: Traits, name: Callable[[], str], leaf: Parameter | None = None
) -> Area:
    start, size = array.span() if all(array.shape) else (array.address, 0)
    return Area(start, size, traits, "", array, name, leaf)


def _pieces(array: ArrayInfo) -> tuple[int, list[tuple[int, int]]]:
    """Return the size of an array's dense pieces, and the stride and extent of each axis that they lie along.

    Where axes interleave, as in a sliding window, the gaps between their elements are part of a piece.
    """
    piece = reach = array.element.size
    axes: list[tuple[int, int]] = []
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if stride and extent > 1:
            is_apart = stride > reach or (stride == reach and bool(axes))
            reach += stride * (extent - 1)
            piece, axes = (piece, [(stride, extent), *axes]) if is_apart else (reach, [])
    return (piece, axes) if all(array.shape) else (0, [])


def _needed_of(record: Parameter) -> bytes:
    """Mark the bytes of a struct that a kernel must write, which its padding is not."""
    if record.form is Form.ARRAY:
        return _needed_of(record.fields[0]) * record.count
    if not record.fields:
        return _needed_of_element(record.element) if record.form is Form.VALUE else bytes(record.size)
    needed = bytearray(record.size)
    for field in record.fields[record.form is Form.OPTIONAL :]:
        needed[field.offset : field.offset + field.size] = _needed_of(field)
    return bytes(needed)


def _needed_of_element(element: Element) -> bytes:
    """Of a type whose fields are not known, only the first byte is sure to be no padding."""
    is_known = element.lanes or element.kind not in (Kind.RECORD, Kind.OPAQUE)
    return b"\1".ljust(element.size, b"\1" if is_known else b"\0")


def library_areas(library: Library, is_constant: Mapping[str, bool]) -> Iterator[Area]:
    """List a library's variables. Its unnamed constants, such as strings, are areas by the section."""
    for section in elf.sections(library.code):
        is_fixed = not section.flags & _WRITABLE_SECTION or section.name == ".data.rel.ro"
        if section.flags & _LOADED_SECTION and is_fixed and "data" in section.name:
            yield Area(library.base + section.address, section.size, Traits.NONE)
    for symbol in elf.symbols(library.code):
        if symbol.type == elf.OBJECT and symbol.section.name in (".data", ".bss"):
            traits = Traits.NONE if is_constant.get(symbol.name) else _traits_of(symbol, WRITTEN_BY_THREADS)
            yield Area(library.base + symbol.value, symbol.size, traits, symbol.name)


def shared_areas(library: Library, used: Container[str]) -> list[Area]:
    """List the `used` variables in shared memory. Each starts at its distance from dynamic shared memory."""
    symbols = [each for each in elf.symbols(library.code) if each.type == THREAD_LOCAL and each.shndx]
    origin = next(each.value for each in symbols if each.name == DYNAMIC_SHARED)
    return [
        Area(each.value - origin, each.size, _traits_of(each, SHARED_MEMORY), each.name)
        for each in symbols
        if each.name in used
    ]


def _traits_of(symbol: elf.Symbol, usual: Traits) -> Traits:
    return Traits.WRITABLE if symbol.name.startswith(_GUARDS) else usual
