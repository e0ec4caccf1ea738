"""Memory that a call reaches by bare addresses: pointers that were given as numbers, or that arrays hold."""

import ctypes
from collections.abc import Sequence

import numpy as np

from cuda_mdspan._model.elements import Element, Kind
from cuda_mdspan._model.signature import Form, Parameter
from cuda_mdspan._targets.cpu.sanitizer.areas import WRITTEN_BY_THREADS, Area, Traits

#: Nothing tells where such memory ends. It counts as this long, or as reaching to the next area.
_MOST_BYTES = 1 << 32
_HIGHEST = 1 << 56  # No process has an address above this.
_POINTER = Element(Kind.BYTE, 8)


def pointer_offsets(parameter: Parameter) -> list[int]:
    """List where the pointers lie in a parameter or a struct."""
    if parameter.form is Form.ARRAY:
        inner = pointer_offsets(item := parameter.fields[0])
        return [at + each for each in inner for at in range(0, parameter.size, item.size)]
    found = [field.offset + each for field in parameter.fields for each in pointer_offsets(field)]
    return [0] if parameter.form is Form.POINTER else found


def bare_areas(pointers: Sequence[int], known: Sequence[Area]) -> list[Area]:
    """Cover what is not `known` of all that follows the `pointers`, and those in the known arrays."""
    addresses = np.unique(np.concatenate([np.array(pointers, np.uintp), *map(_pointers_in, known)]))
    addresses = addresses[(addresses != 0) & (addresses < _HIGHEST)]
    for area in known:
        addresses = addresses[(addresses < area.start) | (addresses > area.start + area.size)]
    if not addresses.size:
        return []
    starts = np.array([*sorted(each.start for each in known), _HIGHEST], np.uintp)
    ends = np.minimum(addresses + _MOST_BYTES, starts[np.searchsorted(starts, addresses)])
    breaks = np.flatnonzero(addresses[1:] > ends[:-1])
    runs = zip(addresses[[0, *breaks + 1]].tolist(), ends[[*breaks, -1]].tolist(), strict=True)
    return [Area(start, end - start, WRITTEN_BY_THREADS) for start, end in runs]


def _pointers_in(area: Area) -> np.ndarray[tuple[int, ...], np.dtype[np.uintp]]:
    leaf, array, offsets = area.leaf, area.array, list[int]()
    if (
        leaf
        and array
        and area.size
        and Traits.UNWRITTEN not in area.traits
        and array.element.size == leaf.element.size
    ):
        offsets = pointer_offsets(leaf.record) if leaf.record else [0] * (leaf.element == _POINTER)
    if not (array and offsets):
        return np.empty(0, np.uintp)
    fields = (array._replace(address=array.address + each, element=_POINTER) for each in offsets)
    return np.concatenate([each.as_numpy().flatten().view(np.uintp) for each in fields])


def read_pointer(arguments: int, position: int, offset: int) -> int:
    """Read a pointer from the packed parameters, to each of which `arguments` points."""
    parameter = ctypes.c_size_t.from_address(arguments + position * _POINTER.size).value
    return ctypes.c_size_t.from_address(parameter + offset).value
