"""What a variant may be told of a call. Each fact is true on its own, and so is any subset."""

import enum
from typing import NamedTuple

from cuda_mdspan._model.signature import Parameter


class Level(enum.IntEnum):
    """What `specialize` lets a function's variants know."""

    GENERAL = 0  #: It has none.
    LAYOUT = 1
    SHAPES = 2
    DEFAULT = 3  #: The shapes where a framework has fixed them, and otherwise the layout.


class Field(NamedTuple):
    """An mdspan's address, extent or stride, by its parameter and its place among that one's bytes."""

    position: int
    offset: int
    size: int


class Fact(NamedTuple):
    """A statement about a field. That is None for the first two kinds.

    kind        what holds
    "block"     The block's dimensions are `values`.
    "narrow"    With the extents and strides in `values`, axis by axis, every offset and the count fit an int.
    "aligned"   The address is a multiple of 16.
    "equals"    The field is `values[0]`, which is a number or another field.
    "product"   It is the product of `values`: a stride, and an extent that may be a number.
    "int"       It is positive, and fits an int.
    "above"     It is such an int, and greater than `values[0]`.
    "multiple"  It is such an int, and a multiple of `values[0]`, which is a power of two.
    """

    kind: str
    field: Field | None
    values: tuple[int | Field, ...] = ()


def name_axes(mdspan: Parameter) -> list[object]:
    """Give each axis a name that it shares with those that every call must make equal to it, or None."""
    rank = mdspan.mapping.rank if mdspan.mapping else 0
    names: list[object] = []
    for axis in mdspan.axes or [None] * rank:
        if axis is ...:
            names += [(..., at) for at in range(rank - len(mdspan.axes or ()) + 1)]
        else:
            names.append(axis if isinstance(axis, str) else None)
    return names
