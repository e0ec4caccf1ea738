"""The Texture that users hold. It has a copy of its elements in each place where a kernel has used it."""

import functools
import math
import threading
from typing import Any, Self

import numpy as np
from cuda.core import Stream
from numpy.typing import NDArray

from cuda_mdspan._launch.native import TextureBase, copy_from_array, release_holds
from cuda_mdspan._messages.values import brief
from cuda_mdspan._model.arrays import ArrayInfo
from cuda_mdspan._model.elements import Element, Kind, to_dtype
from cuda_mdspan._model.errors import ArgumentError
from cuda_mdspan._model.textures import ADDRESSES, CHANNELS, FILTERS, LANES, MAX_EXTENTS, Format
from cuda_mdspan._module import Module
from cuda_mdspan._targets import make_texture

_HOST = -1


class Texture(TextureBase):
    """A copy of an array that kernels read through a ``cuda_mdspan::sampler`` or a texture handle.

    It serves both targets and every device. A launch keeps it alive until the kernel is done. With a sampler
    ``s``, element (i, j) is ``s(i, j)``, and the coordinates may be fractions.

    Parameters
    ----------
    array : array
        Of any library, with any strides. It holds float32, float16, or integers of up to 32 bits, along one
        to three axes. A further, last axis of length 1, 2 or 4 holds channels.
    filter : {"linear", "nearest"}
        Integers need "nearest".
    address : {"clamp", "wrap", "mirror", "border"}
        What lies outside the array. The border is zero.
    rank : int, optional
        The number of axes that are not channels. A sampler's type says that too. For a handle or a template,
        the default is that a third or a fourth axis of length 1, 2 or 4 holds channels.
    """

    def __init__(
        self, array: object, filter: str = "linear", address: str = "clamp", *, rank: int | None = None
    ) -> None:
        for name, value, choices in ("filter", filter, FILTERS), ("address", address, ADDRESSES):
            if not isinstance(value, str) or value not in choices:
                raise ArgumentError(f"Texture(): {name} must be one of {choices}, not {brief(value)}.")
        self._lock = threading.RLock()
        self._unplaced: NDArray[np.uint8] | None = None  # The elements, while there is no copy.

        def start(given: ArrayInfo) -> None:
            lanes = _split_lanes(given)
            _check_lane(lanes.element, filter)
            ranks = _find_ranks(lanes.shape, rank, has_channels=lanes.shape != given.shape)
            self._format = Format(lanes.element, lanes.shape, ranks[0], filter, address)
            is_normalized = self._format.is_normalized
            TextureBase.__init__(self, lanes.element, lanes.shape, ranks, is_normalized, filter == "linear")
            self._home = given.device
            self._write(given)

        copy_from_array("Texture()", array, start)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array, with the axis of its channels."""
        return self._format.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of one channel."""
        return to_dtype(self._format.lane)

    def update(self, array: object) -> None:
        """Copy in another array of the same shape and dtype, after earlier launches and before later ones.

        A device array is copied on its own stream. For a host array, this waits until the copy is done.
        """
        with self._lock:
            copy_from_array("Texture.update()", array, self._write)

    def close(self) -> None:
        """Refuse further launches, and free the memory once the queued ones are done."""
        with self._lock:
            self._copies = self._unplaced = None
        release_holds()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        lane, shape, _, filter, address = self._format
        return (
            f"<cuda_mdspan.Texture {lane} {shape}, {filter}, {address}{', closed' * (self._copies is None)}>"
        )

    def _open_copies(self) -> dict[tuple[int, int], Any]:
        if self._copies is None:
            raise ArgumentError("The Texture has been closed.")
        return self._copies

    def _write(self, given: ArrayInfo) -> None:
        """Write an array to each copy. That is done in place, since graphs and variables hold its handle."""
        copies, array, form = self._open_copies(), _split_lanes(given), self._format
        if (array.element, array.shape) != (form.lane, form.shape):
            raise ArgumentError(
                f"Texture.update() needs {form.lane} elements and the shape {form.shape}, but this array "
                f"has {array.element} and {array.shape}.\nMake another Texture for it."
            )
        near = {key: copy for key, copy in copies.items() if key[0] == array.device != _HOST}
        far = [copy for key, copy in copies.items() if key not in near]
        if array.device == _HOST:
            contents = array.as_numpy().flatten().view(np.uint8)
            self._unplaced = None if copies else contents
        else:
            near = near or {(array.device, form.rank): make_texture(form, array.device)}
            for copy in near.values():
                copy.queue_write(array, _gather)
            copies |= near
            self._unplaced = None
            if far:
                contents = copy.read()
        for copy in far:
            copy.write(contents)

    def _copy_on(self, device: int, rank: int) -> Any:
        with self._lock:
            copies = self._open_copies()
            if (device, rank) not in copies:
                copy = make_texture(self._format._replace(rank=rank), device)
                copy.write(copies[min(copies)].read() if copies else self._unplaced)
                copies[device, rank], self._unplaced = copy, None
            return copies[device, rank]


def _split_lanes(array: ArrayInfo) -> ArrayInfo:
    """Give the fields of a vector, or the parts of a complex number, an axis of their own."""
    element = array.element
    if element == Element(Kind.COMPLEX, 8):
        element = Element(Kind.FLOAT, 4).times(2)
    if not element.lanes:
        return array
    shape, strides = (*array.shape, element.lanes), (*array.strides, element.lane.size)
    return array._replace(element=element.lane, shape=shape, strides=strides)


def _check_lane(lane: Element, filter: str) -> None:
    if lane not in LANES or lane.kind is Kind.BYTE:
        held = "raw bytes" if lane.kind is Kind.BYTE else lane
        raise ArgumentError(
            f"Texture(): a texture holds float32, float16 or integers of up to 32 bits, not {held}.\n"
            "Convert the array."
        )
    if filter == "linear" and lane.kind is not Kind.FLOAT:
        raise ArgumentError(
            f"Texture(): linear filtering needs floating-point elements, and this array holds {lane}.\n"
            "Pass filter='nearest', or convert the array to float32."
        )


def _find_ranks(shape: tuple[int, ...], rank: object, *, has_channels: bool) -> list[int]:
    """List the ranks that an array can have as a texture. The first is the default."""
    axes = len(shape)
    ranks = [axes] * (not has_channels) + [axes - 1] * (axes > 0 and shape[-1] in CHANNELS)
    ranks = [each for each in sorted(ranks, reverse=axes < 3) if each in MAX_EXTENTS]
    if not ranks or 0 in shape:
        raise ArgumentError(
            "Texture(): a texture has one to three axes that are not empty, and may have another of 1, 2 or "
            f"4 channels, but this array has the shape {shape}."
        )
    if rank is not None:
        if not isinstance(rank, int | np.integer) or rank not in ranks:
            choices = " or ".join(map(str, sorted(ranks)))
            raise ArgumentError(
                f"Texture(): the shape {shape} makes a texture of rank {choices}, not {brief(rank)}.\n"
                "A last axis of channels has length 1, 2 or 4. Pad three channels to four."
            )
        ranks = [int(rank)]
    fitting = [each for each in ranks if all(np.less_equal(shape[:each], MAX_EXTENTS[each]))]
    if not fitting:
        raise ArgumentError(
            f"Texture(): the shape {shape} exceeds {MAX_EXTENTS[ranks[0]]}, the limit for rank {ranks[0]}."
        )
    return fitting


@functools.cache
def _gather_module() -> Module:
    source = "#include <cuda_mdspan/detail/gather.cuh>"
    return Module(source, target="cuda", check_bounds=False, sanitize=False)


def _gather(array: ArrayInfo, target: int) -> None:
    size, padding = array.element.size, 4 - len(array.shape)
    kernel = _gather_module().get_kernel(
        f"cuda_mdspan::detail::gather<{size}, {math.gcd(size, array.address, *array.strides)}>"
    )
    extents, strides = (1,) * padding + array.shape, (0,) * padding + array.strides
    launcher = kernel.grid_stride(math.prod(extents), stream=Stream.from_handle(array.stream))
    launcher(array.address, target, extents, *strides)
