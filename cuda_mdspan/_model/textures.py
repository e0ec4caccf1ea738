"""What a texture holds, and how it is sampled."""

import math
from typing import NamedTuple

from cuda_mdspan._model.elements import Element, Kind

FILTERS = ("nearest", "linear")
#: In the order of `address_mode` in detail/cpu/textures.cuh.
ADDRESSES = ("clamp", "border", "wrap", "mirror")
CHANNELS = (1, 2, 4)
#: What one channel can hold. Plain `char` takes either sign.
LANES = {Element(kind, size) for kind in (Kind.INT, Kind.UINT) for size in (1, 2, 4)}
LANES |= {Element(Kind.FLOAT, 2), Element(Kind.FLOAT, 4), Element(Kind.BYTE, 1)}
#: By rank, in array order. These are the same on every GPU from sm_60 on.
MAX_EXTENTS = {1: (131072,), 2: (65536, 131072), 3: (16384, 16384, 16384)}


class Format(NamedTuple):
    """The first `rank` axes of `shape` are sampled. If there is another, it holds the channels."""

    lane: Element
    shape: tuple[int, ...]
    rank: int
    filter: str
    address: str

    @property
    def extents(self) -> tuple[int, ...]:
        """Width first, as CUDA has them."""
        return self.shape[: self.rank][::-1]

    @property
    def channels(self) -> int:
        return math.prod(self.shape[self.rank :])

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * self.lane.size

    @property
    def is_normalized(self) -> bool:
        """Hardware wraps and mirrors only coordinates that run from 0 to 1."""
        return self.address in ("wrap", "mirror")
