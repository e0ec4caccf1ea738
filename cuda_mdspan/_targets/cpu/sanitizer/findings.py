"""What the sanitizer found, and its wording."""

import ctypes
import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cuda_mdspan._model.errors import BoundsError, LaunchError
from cuda_mdspan._model.limits import Dims, Shape
from cuda_mdspan._targets.cpu.objects import DYNAMIC_SHARED
from cuda_mdspan._targets.cpu.sanitizer.areas import Area, Traits
from cuda_mdspan._targets.cpu.sanitizer.places import Places

#: An address that is further than this from every array, and from 0, is not named after one.
_NEAR = 1 << 16


class Kind(enum.IntEnum):
    """Those of `finding` in detail/cpu/sanitizer/sanitizer.h."""

    NONE = 0
    RACE = enum.auto()
    UNWRITTEN_READ = enum.auto()
    UNWRITTEN_RESULT = enum.auto()
    OUTSIDE = enum.auto()
    READ_ONLY = enum.auto()
    NO_MEMORY = enum.auto()


class Access(enum.IntFlag):
    """`access` in detail/cpu/sanitizer/hooks.cuh."""

    READS = 1
    WRITES = 2
    ATOMIC = 4
    VOLATILE = 8
    FOR_BLOCK = 16


class _Party(ctypes.Structure):
    _fields_ = (
        ("block", ctypes.c_uint64),
        ("site", ctypes.c_size_t),
        ("thread", ctypes.c_uint),
        ("traits", ctypes.c_uint),
    )


class Finding(ctypes.Structure):
    """`finding` in detail/cpu/sanitizer/sanitizer.h. Only a race has a `first`."""

    _fields_ = (
        ("kind", ctypes.c_uint),
        ("address", ctypes.c_size_t),
        ("size", ctypes.c_size_t),
        ("first", _Party),
        ("second", _Party),
    )


class Scene(NamedTuple):
    """A launch, with what names its addresses. `locate` finds the user's line among those of some code."""

    kernel: str
    shape: Shape
    areas: Sequence[Area]
    places: Places
    locate: Callable[[Sequence[int]], str]


def explain(scene: Scene, found: Finding) -> LaunchError:
    wordings = {
        Kind.RACE: _race,
        Kind.UNWRITTEN_READ: _unwritten_read,
        Kind.UNWRITTEN_RESULT: _unwritten_result,
        Kind.OUTSIDE: _outside,
        Kind.READ_ONLY: _read_only,
        Kind.NO_MEMORY: lambda *_: "the sanitizer has run out of memory. Give it a smaller launch.",
    }
    error = BoundsError if found.kind in (Kind.OUTSIDE, Kind.READ_ONLY) else LaunchError
    return error(f"{scene.kernel}(): {wordings[Kind(found.kind)](scene, found)}")


def _race(scene: Scene, found: Finding) -> str:
    first, second = found.first, found.second
    both = [f"  {_action(each)} {_where(scene, each)}" for each in (first, second)]
    advice = _mend_race(first, second, scene.locate([first.site]) == scene.locate([second.site]))
    return "\n".join([f"a race on {_place(scene, found)}:", *both, advice])


def _mend_race(first: _Party, second: _Party, is_one_line: bool) -> str:
    either = Access(first.traits | second.traits)
    if first.block == second.block:
        advice = "Put __syncthreads() between them"
        if first.thread // 32 == second.thread // 32:
            advice += ", or __syncwarp() if only one warp's lanes share the place"
    elif first.traits & second.traits & Access.ATOMIC:
        return "An atomic with _block in its name is not atomic for other blocks. Use the one without."
    else:
        advice = "Blocks run in any order. Use two launches, or __threadfence() and then an atomic flag"
    if Access.ATOMIC in either:
        return f"{advice}. Or make both atomic."
    if Access.VOLATILE in either:
        return f"{advice}. volatile does not order threads."
    return f"{advice}." + " If threads add to one place, use an atomic such as atomicAdd." * is_one_line


def _unwritten_read(scene: Scene, found: Finding) -> str:
    advice = "Write it first, and put __syncthreads() before the read."
    if not _area_at(scene, found.address).traits & Traits.SHARED:
        advice = "To start from a value, give one: output(fill=0). Other blocks may not have run yet."
    read = f"{_action(found.second)} of {_place(scene, found)}"
    return f"{read}, which nothing has written, {_where(scene, found.second)}.\n{advice}"


def _unwritten_result(scene: Scene, found: Finding) -> str:
    area = _area_at(scene, found.address)
    return (
        f"the launch left {found.size} of the {area.size // area.to_native().element} elements of the result "
        f"{scene.places.name(area)} unwritten, starting with {_place(scene, found)}.\n"
        "Check the grid and the kernel's guards, or give a value for the rest: output(fill=0)."
    )


def _read_only(scene: Scene, found: Finding) -> str:
    area = _area_at(scene, found.address)
    why, advice = "is constant", "Declare it __device__, and not const."
    if area.array:
        why, advice = "was passed as const", "Declare it without const, or what is written may be lost."
    write = f"{_action(found.second)} to {_place(scene, found)}"
    return f"{write}, which {why}, {_where(scene, found.second)}.\n{advice}"


def _outside(scene: Scene, found: Finding) -> str:
    def distance(area: Area) -> int:
        return max(area.start - found.address, found.address - area.start - area.size, 0)

    access = f"{_action(found.second)} of {found.size} byte{'s' * (found.size > 1)}"
    where = _where(scene, found.second)
    if found.address < _NEAR:
        return f"{access} through a null pointer, {where}."
    area = min((each for each in scene.areas if each.array or each.symbol), key=distance, default=None)
    if not area or distance(area) > _NEAR:
        return (
            f"{access} at {found.address:#x} is outside the call's arrays, {where}.\n"
            "Check the pointer and its index. If it was cast from an integer, pass it as a pointer."
        )
    name, advice = scene.places.name(area), "Check the index, and the guard for the last block."
    place, size = scene.places.element(area, found.address), f"has {area.size} bytes"
    if area.array:
        size = f"has the shape {area.array.shape}"
        if 0 <= found.address - area.start < area.size - found.size:
            size += f" and strides of {area.array.strides} bytes"
            place, advice = f"byte {found.address - area.start}", "It has gaps, so step by its strides."
    elif area.symbol == DYNAMIC_SHARED:
        advice = "Check the index, or give the launch a larger shmem_size."
    return f"{access} at {place} is outside {name}, which {size}, {where}.\n{advice}"


def _area_at(scene: Scene, address: int) -> Area:
    """Of two views of one element, that which may be written is the one to name."""
    return max((each for each in scene.areas if each.holds(address)), key=lambda each: each.traits)


def _place(scene: Scene, found: Finding) -> str:
    area = _area_at(scene, found.address)
    place = scene.places.element(area, found.address)
    return place + " in shared memory" * (Traits.SHARED in area.traits and "shared memory" not in place)


def _action(party: _Party) -> str:
    traits = Access(party.traits)
    verb = "read" if Access.WRITES not in traits else "update" if Access.READS in traits else "write"
    article = "a volatile" if Access.VOLATILE in traits else "an atomic" if Access.ATOMIC in traits else "a"
    return f"{article} {verb}"


def _where(scene: Scene, party: _Party) -> str:
    block, thread = _index(party.block, scene.shape.grid), _index(party.thread, scene.shape.block)
    line = scene.locate([party.site])
    return f"in block {block}, thread {thread}" + (f" at {line}" if line else "")


def _index(number: int, dims: Dims) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(number, dims, order="F")))
