"""`output`: a result that the launch allocates. `_launch/call/results.pxi` works out its shape."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from cuda_mdspan._frameworks.arrays import NumPy, element_of, library_of
from cuda_mdspan._frameworks.tracing import Described
from cuda_mdspan._launch.native import Abstract, Output
from cuda_mdspan._messages.extents import SHAPE
from cuda_mdspan._messages.values import brief, type_name
from cuda_mdspan._model.errors import ArgumentError
from cuda_mdspan._model.expressions import Malformed, read_extent, split_shape
from cuda_mdspan._model.signature import MAX_RANK

_Extent = SupportsIndex | str


def _library_of(like: Any, is_on_host: bool) -> NumPy:
    return Described() if like is Abstract else library_of(like, is_on_host)


_PLAIN = Output(_library_of, None, None, None, None)


def output(
    shape: _Extent | Sequence[_Extent] | None = None, *, dtype: Any = None, fill: Any = None
) -> Output:
    """Stand in the place of a writable array, which the launch then allocates and returns.

    The result belongs to the library and the device of the call's first array. With several, the launch
    returns a tuple. In a `Graph` it is allocated once, at the recording. With JAX arrays the launch
    becomes an operation of JAX, which may update a `fill` in place.

    Parameters
    ----------
    shape : int, str or a sequence of them, optional
        A string holds names or expressions, as in ``"m cdiv(n, 256)"``. By default the shape is the one that
        the parameter is declared with.
    dtype : dtype of NumPy or torch, optional
        By default the parameter's element type, or what a template infers for it.
    fill : number or array, optional
        What the result starts as, at every launch and replay. An array must have the result's shape and
        dtype. Without it the result is uninitialised.
    """
    if shape is None and dtype is None and fill is None:
        return _PLAIN
    if isinstance(fill, np.ndarray) and not fill.ndim:
        fill = fill[()]
    if getattr(fill, "shape", ()) or hasattr(fill, "__dlpack__"):
        shape = fill.shape if shape is None else shape
        dtype = fill.dtype if dtype is None else dtype
    element = None if dtype is None else element_of(dtype)
    return Output(_library_of, None if shape is None else read_shape(shape), dtype, element, fill)


def read_shape(shape: Any) -> tuple[Any, ...]:
    """Read each extent as an int or an expression. A size that torch is tracing stays a symbol."""
    given = split_shape(shape) if isinstance(shape, str) else shape
    try:
        extents = tuple(map(_read_extent, given if isinstance(given, Sequence) else [given]))
    except TypeError:
        extents = (-1,)
    except Malformed as fault:
        raise ArgumentError(f"output(): {brief(shape)} has an extent that {fault}.\n{SHAPE}") from None
    if len(extents) > MAX_RANK or not all(0 <= extent < 2**63 for extent in extents if type(extent) is int):
        raise ArgumentError(
            f"output(): a shape is at most {MAX_RANK} integers that are not negative, not {brief(shape)}."
        )
    return extents


def _read_extent(extent: Any) -> Any:
    if isinstance(extent, str):
        return read_extent(extent)
    return extent if type(extent) is int or type_name(extent) == "torch.SymInt" else operator.index(extent)
