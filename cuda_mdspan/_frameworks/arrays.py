"""How NumPy, CuPy and torch each allocate and fill an array."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cuda_mdspan._messages.values import brief, type_name
from cuda_mdspan._model.elements import Element, Kind, from_any_dtype, to_dtype
from cuda_mdspan._model.errors import ArgumentError
from cuda_mdspan._model.refusals import Refusal, Traced
from cuda_mdspan._model.signature import Layout, Parameter
from cuda_mdspan._producers.cupy_new import new_cupy_array

_NUMPY_ALIGNMENT = 16


class Allocator(NamedTuple):
    """`function(shape)` is an array whose shape, as the kernel sees it, is `shape`."""

    function: Callable[..., Any]
    #: What follows the shape in that call, if anything.
    dtype: Any = None
    #: Whether `function(*shape)` does the same, sooner.
    spreads: bool = False
    #: The length of the last axis that a vector type adds to that shape, or 0.
    lanes: int = 0


class NumPy:
    """The other two differ from this where they must."""

    def allocator(self, parameter: Parameter, dtype: Any) -> Allocator:
        element = parameter.element if dtype is None else element_of(dtype)
        if element.kind is Kind.OPAQUE and dtype is None:
            raise Refusal("no result", "a dtype", "Give one: output(dtype=...).")
        # A vector type is one more axis. A struct of one number is that number.
        lanes = parameter.element.lanes if dtype is None or element.size < parameter.element.size else 0
        if dtype is None and lanes:
            element, lanes = element.lane, 0 if lanes == 1 and parameter.record else lanes
        plain = self._plain(element, dtype, parameter.alignment)
        is_left = parameter.mapping is not None and parameter.mapping.layout is Layout.LEFT
        if not lanes and not is_left:
            return plain

        def allocate(shape: tuple[int, ...]) -> Any:
            order = range(len(shape))[:: -1 if is_left else 1]
            stored = [shape[axis] for axis in order] + [lanes] * bool(lanes)
            array = plain.function(tuple(stored), *[plain.dtype] * (plain.dtype is not None))
            return self._permute(array, (*order, *[len(shape)] * bool(lanes)))

        return Allocator(allocate, lanes=lanes)

    def fill(self, result: Any, value: Any) -> None:
        """`value` is a number that the elements can hold, or else an array."""
        if hasattr(value, "__dlpack__"):
            self._check_kind(value, type(result))
            check_fill(element_of(value.dtype), value.shape, element_of(result.dtype), result.shape)
        self._assign(result, value)

    def _check_kind(self, fill: Any, own: type) -> None:
        _leave_to_jax(fill)
        if not isinstance(fill, (np.ndarray, own)) or np.ma.isMaskedArray(fill):
            kinds = " or ".join(sorted({f"{own.__module__}.{own.__name__}", "numpy.ndarray"}))
            raise Refusal("fill", f"is a {type_name(fill)}", f"Give a number or a {kinds}.")

    def _plain(self, element: Element, dtype: Any, alignment: int) -> Allocator:
        if alignment > _NUMPY_ALIGNMENT:
            return Allocator(functools.partial(_aligned, alignment=alignment), _numpy_dtype(element, dtype))
        return Allocator(np.empty, _numpy_dtype(element, dtype))

    def _permute(self, array: Any, order: tuple[int, ...]) -> Any:
        return array.transpose(order)

    def _assign(self, result: Any, value: Any) -> None:
        if result.dtype.kind == "V" and result.dtype.type is np.void and isinstance(value, int):
            value = np.zeros((), result.dtype)
        result[...] = value


class CuPy(NumPy):
    def _plain(self, element: Element, dtype: Any, alignment: int) -> Allocator:
        return Allocator(new_cupy_array(), _numpy_dtype(element, dtype))

    def _assign(self, result: Any, value: Any) -> None:
        cupy = sys.modules["cupy"]
        if isinstance(value, int) and value == 0:  # This serves records too, which CuPy's kernels do not.
            result.data.memset_async(0, result.nbytes)
        else:
            result[...] = cupy.asarray(value) if isinstance(value, np.ndarray) else value


class Torch(NumPy):
    def __init__(self, device: Any) -> None:
        self._device = device

    def _plain(self, element: Element, dtype: Any, alignment: int) -> Allocator:
        torch = sys.modules["torch"]
        name = "int8" if element == Element(Kind.BYTE, 1) else str(element)
        own = dtype if isinstance(dtype, torch.dtype) else getattr(torch, name, None)
        if own is None:
            raise Refusal("no result", f"a dtype of torch for {element}", "Pass an array in its place.")
        return Allocator(torch.empty(0, dtype=own, device=self._device).new_empty, spreads=True)

    def _permute(self, array: Any, order: tuple[int, ...]) -> Any:
        return array.permute(order)

    def _assign(self, result: Any, value: Any) -> None:
        if isinstance(value, np.ndarray):
            value = sys.modules["torch"].from_numpy(value.copy())
        if hasattr(value, "detach"):
            result.copy_(value.detach())
        else:
            result.fill_(value.item() if isinstance(value, np.generic) else value)


def library_of(like: Any, is_on_host: bool) -> NumPy:
    """The library for the results of a call whose first array is `like`, which is None if it has none."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(like, torch.Tensor):
        return Torch(like.device)
    if cupy and isinstance(like, cupy.ndarray):
        return CuPy()
    _leave_to_jax(like)
    if is_on_host:
        return NumPy()
    raise Refusal(
        "no result",
        f"a first array of NumPy, CuPy, torch or JAX, where this call's is a {type_name(like)}",
        "Pass an array in its place.",
    )


def _leave_to_jax(array: Any) -> None:
    """JAX's arrays cannot be written, so only an operation of JAX can make one."""
    if (jax := sys.modules.get("jax")) and isinstance(array, jax.Array):
        raise Traced("jax")


def check_fill(found: Element, found_shape: Sequence[int], element: Element, shape: Sequence[int]) -> None:
    """Refuses an array as the fill of a result that it does not match."""
    if (found, tuple(found_shape)) != (element, tuple(shape)):
        fault = (
            f"is {found} of shape {tuple(found_shape)}, and the result is {element} of shape {tuple(shape)}"
        )
        raise Refusal("fill", fault, "Convert or broadcast it.")


def element_of(dtype: Any) -> Element:
    """The element of a dtype of any of the three."""
    if (element := from_any_dtype(dtype)) is None:
        raise ArgumentError(f"output(): {brief(dtype)} is no dtype of NumPy or torch.")
    return element


def _numpy_dtype(element: Element, given: Any) -> np.dtype[Any]:
    if given is not None and type_name(given) != "torch.dtype":
        dtype: np.dtype[Any] = np.dtype(given)
        return dtype
    dtype = to_dtype(element)
    if dtype.type is np.void and element.kind is not Kind.RECORD:
        raise Refusal("no result", f"a dtype of NumPy for {element}", "Import ml_dtypes, which has them.")
    return dtype


def _aligned(shape: tuple[int, ...], dtype: np.dtype[Any], alignment: int) -> np.ndarray[Any, Any]:
    memory = np.empty(math.prod(shape) * dtype.itemsize + alignment, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % alignment)
