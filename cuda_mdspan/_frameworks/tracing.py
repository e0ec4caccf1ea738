"""What both frameworks need to check a call while they trace it: described arguments and results."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cuda_mdspan._frameworks.arrays import Allocator, NumPy, check_fill, element_of
from cuda_mdspan._launch.native import Abstract, Launcher, Output, Trace
from cuda_mdspan._model import trees
from cuda_mdspan._model.elements import Element

_DISTANCE = 2**48  # between the addresses that are made up for storages


@dataclasses.dataclass
class Result:
    """The `source` of an `Abstract` that stands for an `output`."""

    #: Where the `output` is among the values of its call, if the framework needs to know.
    place: int
    fill: Any = None


def map_leaves(value: Any, convert: Callable[[Any], Any], open: trees.Opener = trees.open_container) -> Any:
    """Copy an argument, with `convert` applied to every value inside it, its outputs' fills too.

    A launch binds the copy as it would the original, but an `output` in the copy gives an `Abstract`.
    """

    def convert_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, Output):
            return convert(leaf)
        fill = None if leaf.fill is None else convert(leaf.fill)
        return Output(lambda *_: Described(), leaf.shape, leaf.dtype, leaf.element, fill)

    return trees.map_leaves(value, convert_leaf, open)


def make_up_address(storages: dict[object, int], tensor: Any, offset: int) -> int:
    """Place a tensor that has no memory, so that a check finds the overlaps that a launch would.

    `storages` numbers those of the call so far, and `offset` counts elements from the start of the tensor's.
    """
    storage = storages.setdefault(tensor.untyped_storage(), len(storages) + 1)
    return int(storage * _DISTANCE + offset * tensor.itemsize)


def trace_example(launcher: Launcher, args: tuple[object, ...]) -> Trace:
    """Check a call that is not to be launched. A meta tensor stands for one whose storage is aligned."""

    def describe(value: Any) -> Any:
        if getattr(value, "is_meta", None) is not True:
            return value
        address = make_up_address(storages, value, value.storage_offset())
        return Abstract(element_of(value.dtype), value.shape, value.stride(), address=address)

    storages: dict[object, int] = {}
    return Trace(launcher, map_leaves(args, describe), is_example=True)


class Described(NumPy):
    """Makes results that have a shape, strides and a fill, and no memory."""

    def __init__(self, place: int = 0) -> None:
        self._place = place

    def fill(self, result: Abstract, value: Any) -> None:
        if isinstance(value, Abstract):
            check_fill(value.info.element, value.info.shape, result.info.element, result.info.shape)
        elif hasattr(value, "__dlpack__"):
            self._check_kind(value, np.ndarray)
            check_fill(element_of(value.dtype), value.shape, result.info.element, result.info.shape)
        result.source.fill = value

    def _plain(self, element: Element, dtype: Any, alignment: int) -> Allocator:
        return Allocator(lambda shape: Abstract(element, shape, source=Result(self._place)))

    def _permute(self, array: Abstract, order: tuple[int, ...]) -> Abstract:
        stored = array.info.shape
        strides = [math.prod(stored[axis + 1 :]) for axis in order]
        return Abstract(array.info.element, [stored[axis] for axis in order], strides, source=array.source)
