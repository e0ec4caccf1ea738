"""All that template inference may know about an argument."""

import enum
from typing import NamedTuple

from cuda_mdspan._model.elements import Element


class Sort(enum.IntEnum):
    """What an argument is to a template."""

    ARRAY = 0
    PYTHON_NUMBER = 1  #: It has no width of its own. An int counts as int32, int64 or uint64, as it fits.
    TYPED_NUMBER = 2  #: A NumPy or ctypes scalar.
    OTHER = 3
    OUTPUT = 4  #: It is yet to be made. Its element is OPAQUE, and its shape None, where those are open.
    TEXTURE = 5  #: Its rank is its array's. Its element has lanes if the last axis may hold channels.


class Traits(NamedTuple):
    """Instantiations are looked up by exactly these facts, so two calls that share one cannot disagree."""

    sort: Sort
    element: Element
    rank: int = 0
    c_contiguous: bool = False
    f_contiguous: bool = False
    #: Whether the extents, strides, count and span, in elements, all fit 32 signed bits.
    fits_int32: bool = False
    #: Whether a parameter that is not const would take it.
    writable: bool = False
    #: Given only for the arguments whose extents the template needs.
    shape: tuple[int, ...] | None = None
    #: Whether a texture's last axis holds channels, unless the kernel says otherwise.
    has_channels: bool = False
