"""What the compiler said about a kernel's parameters, as frozen values."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from cuda_mdspan._model.elements import Element

MAX_RANK = 32


class Form(enum.IntEnum):
    """How a parameter is filled. `_native/parameter.pxd` repeats the numbers."""

    MDSPAN = 0  #: An mdspan, or a span, which is its contiguous rank-1 case.
    POINTER = 1
    VALUE = 2
    UNKNOWN = 3  #: Only the size is known.


class Layout(enum.IntEnum):
    """Which strides an mdspan takes. `_native/parameter.pxd` repeats the numbers."""

    RIGHT = 0
    LEFT = 1
    STRIDE = 2
    SIGNED = 3


class Field(NamedTuple):
    """Where an integer lies among a parameter's bytes. A field of size 0 is not stored."""

    offset: int = 0
    size: int = 0


@dataclass(frozen=True)
class Mapping:
    """The shape of an mdspan type, and where its fields lie."""

    layout: Layout
    static_extents: tuple[int | None, ...]
    index_type: str
    index_max: int
    signed_strides: bool
    handle: Field
    extents: tuple[Field, ...]
    strides: tuple[Field, ...]
    #: Where this is stored, the handle is the lowest element and this leads from there to the first.
    origin: Field

    @property
    def rank(self) -> int:
        return len(self.static_extents)


@dataclass(frozen=True)
class Parameter:
    """One kernel parameter. `str()` gives its C++ type.

    For an mdspan or a pointer, `element`, `element_type`, `alignment` and `writable` describe what it
    points to. For a value they describe the value.
    """

    type: str
    size: int
    form: Form
    element: Element
    element_type: str
    alignment: int = 1
    writable: bool = False
    needs_managed: bool = False
    mapping: Mapping | None = None

    def __str__(self) -> str:
        return self.type


class Signature(tuple[Parameter, ...]):
    """A kernel's parameters, in order. `str()` gives the C++ parameter list."""

    __slots__ = ()

    def __str__(self) -> str:
        return ", ".join(parameter.type for parameter in self)

    def __repr__(self) -> str:
        return f"Signature({self})"
