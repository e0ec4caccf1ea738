"""Runs a kernel's launches under the sanitizer."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cuda_mdspan._messages.arguments import path_to
from cuda_mdspan._model.arrays import ArrayInfo
from cuda_mdspan._model.errors import LaunchError
from cuda_mdspan._model.limits import Shape
from cuda_mdspan._model.signature import Field, Parameter, Signature
from cuda_mdspan._targets.cpu.faults import Report
from cuda_mdspan._targets.cpu.library import Library
from cuda_mdspan._targets.cpu.objects import DYNAMIC_SHARED, FIND_DYNAMIC_SHARED, Resources
from cuda_mdspan._targets.cpu.sanitizer import areas, findings
from cuda_mdspan._targets.cpu.sanitizer.addresses import bare_areas, pointer_offsets, read_pointer
from cuda_mdspan._targets.cpu.sanitizer.areas import Area, NativeArea, Traits
from cuda_mdspan._targets.cpu.sanitizer.findings import Finding
from cuda_mdspan._targets.cpu.sanitizer.library import SanitizerLibrary
from cuda_mdspan._targets.cpu.sanitizer.places import Places

_MAX_BLOCKS = 2**32 - 1


class _Passed(NamedTuple):
    """An array of a call, with the `leaf` that it fills, which lies at an `offset` in a parameter."""

    position: int
    offset: int
    leaf: Parameter
    array: ArrayInfo
    is_unfilled: bool


class Sanitizer:
    """Watches one kernel, which is at an `address` in a `library`. `variables` are the module's."""

    def __init__(
        self,
        own: SanitizerLibrary,
        library: Library,
        address: int,
        signature: Signature,
        needs: Resources,
        variables: Sequence[Area],
        places: Places,
        locate: Callable[[Sequence[int]], str],
    ) -> None:
        self._own, self._address, self._variables = own, address, variables
        self._signature, self._places, self._locate = signature, places, locate
        self._pointers = [
            (at, offset) for at, each in enumerate(signature) for offset in pointer_offsets(each)
        ]
        self._static_shared = areas.shared_areas(library, needs.static_shared)
        self._has_dynamic_shared = bool(needs.dynamic_shared)
        self._find_shared = ctypes.CFUNCTYPE(ctypes.c_size_t)(library.address(FIND_DYNAMIC_SHARED))

    def list_areas(
        self,
        shape: Shape,
        arguments: int,
        passed: Sequence[tuple[Any, ...]],
        stored: Sequence[tuple[str, ArrayInfo, bool]],
    ) -> list[Area]:
        """List what a launch may touch. `stored` has the variables' arrays, and whether each is writable."""
        known = [_passed_area(self._signature, _Passed(*each), arguments) for each in passed]
        for name, array, is_written in stored:
            known.append(areas.array_area(array, _traits(is_written), functools.partial(str, name)))
        origin = self._find_shared()  # It differs between the host's threads.
        known += [each._replace(start=origin + each.start) for each in self._static_shared]
        if self._has_dynamic_shared:
            known.append(Area(origin, shape.shared, areas.SHARED_MEMORY, DYNAMIC_SHARED))
        known += self._variables
        pointers = [read_pointer(arguments, *each) for each in self._pointers]
        return known + bare_areas(pointers, known)

    def watch(
        self, kernel: str, shape: Shape, known: Sequence[Area], run: Callable[[int], Report | None]
    ) -> Report | None:
        """Call `run` with the native sanitizer, and raise what that finds. Return any other failure."""
        if math.prod(shape.grid) > _MAX_BLOCKS:
            raise LaunchError(
                f"{kernel}(): the sanitizer takes at most {_MAX_BLOCKS} blocks, not {shape.grid}."
            )
        natives = (NativeArea * len(known))(*(each.to_native() for each in known))
        found, report, is_whole = Finding(findings.Kind.NO_MEMORY), None, False
        if native := self._own.start(natives, len(known), self._address, math.prod(shape.block)):
            try:
                report = run(native)
                is_whole = not report
            finally:
                self._own.end(native, is_whole, found)
        if found.kind:
            raise findings.explain(findings.Scene(kernel, shape, known, self._places, self._locate), found)
        return report


def _traits(is_written: bool) -> Traits:
    return areas.WRITTEN_BY_THREADS if is_written else Traits.NONE


def _passed_area(signature: Signature, passed: _Passed, arguments: int) -> Area:
    """Find an array by the address that the kernel gets, since XLA chooses that after the call is checked."""
    position, offset, leaf, array, is_unfilled = passed
    handle, origin = (leaf.mapping.handle, leaf.mapping.origin) if leaf.mapping else (Field(), Field())
    address = read_pointer(arguments, position, offset + handle.offset)
    traits = _traits(leaf.writable) | (Traits.UNWRITTEN if is_unfilled else Traits.NONE)
    name: Callable[[], str] = functools.partial(_name_of, signature, passed)
    if origin.size and all(array.shape):  # The handle is the lowest element.
        address += array.address - array.span()[0]
    return areas.array_area(array._replace(address=address), traits, name, leaf)


def _name_of(signature: Signature, passed: _Passed) -> str:
    name = signature.with_names()[passed.position].name or f"(argument {passed.position + 1})"
    return name + (path_to(signature[passed.position], passed.leaf, passed.offset) or "")
