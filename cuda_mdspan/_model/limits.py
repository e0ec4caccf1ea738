"""The limits of a launch configuration."""

from typing import NamedTuple

#: These are the same on every GPU from sm_60 on.
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024

Dims = tuple[int, int, int]


class Shape(NamedTuple):
    """A copy of a launch's native geometry. The grid counts blocks."""

    grid: Dims
    block: Dims
    shared: int
    cluster: Dims | None
    cooperative: bool
    priority: int
