"""The text that tells an operator which kernel to launch, and where each value of the launch comes from.

It is JSON: the format's version, the kernel's key, the form of (configuration, args), and for each value a
source and its detail. Flags may follow: "static" says that no tensor's size or stride is a symbol. Saved
programs hold it, so it may only gain new kinds of source, detail and flag.

    written     The next tensor of that list. The detail may be UNTRACKED or UNINITIALISED.
    read        The next tensor of that list.
    integer     The next of `integers`. With the detail WIDE, its high part comes after all the others.
    float       The next of `scalars`, as a Python number.
    numpy       The next of `scalars`, as a NumPy scalar.
    same        The value whose index is the detail.
    constant    The detail.
"""

import ast
import ctypes
import enum
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from cuda_mdspan._frameworks.torch import registry
from cuda_mdspan._launch.native import LeftOut
from cuda_mdspan._model import trees
from cuda_mdspan._model.pickling import VERSION, check_version
from cuda_mdspan._model.records import from_ctypes

UNTRACKED, UNINITIALISED, WIDE = "untracked", "uninitialised", "wide"
#: An operator's integers are int64, so one that may be larger is passed as `divmod(value, WIDE_UNIT)`.
WIDE_UNIT = 2**32
_STATIC = "static"


class Call(NamedTuple):
    name: str
    #: Launches the kernel on the lists `written`, `read`, `integers` and `scalars`.
    run: Callable[..., None]
    #: The detail of each written tensor.
    written: list[str | None]


def encode(key: str, form: Any, sources: Sequence[tuple[str, Any]], has_static_shapes: bool) -> str:
    return json.dumps([VERSION, key, form, sources, *[_STATIC] * has_static_shapes], separators=(",", ":"))


@functools.lru_cache(maxsize=4096)
def decode(text: str) -> Call:
    version, key, (_, _, (configuration_form, args_form)), sources, *flags = json.loads(text)
    check_version(version)
    kernel, is_static = registry.find(key), _STATIC in flags
    constants = [_decode_constant(detail) for source, detail in sources if source == "constant"]
    readers = [source for source, _ in sources if source in ("float", "numpy")]
    are_wide = [detail == WIDE for source, detail in sources if source == "integer"]
    has_wide = any(are_wide)
    lists = [("written",), ("read",), ("integer",), ("float", "numpy"), ("constant",)]
    order = [index for group in lists for index, (source, _) in enumerate(sources) if source in group]
    places = [order.index(detail if source == "same" else at) for at, (source, detail) in enumerate(sources)]
    configuration, args = trees.builder(configuration_form, places), trees.builder(args_form, places)
    fixed = None
    if all(sources[index][0] == "constant" for index in trees.indices(configuration_form)):
        unknown = [None] * (len(order) - len(constants))
        fixed = kernel._launcher(configuration(unknown + constants), None, is_static)

    def run(written: list[Any], read: list[Any], integers: Any, scalars: Any) -> None:
        if has_wide:
            high, low = iter(integers[len(are_wide) :]), zip(are_wide, integers, strict=False)
            integers = [each + next(high) * WIDE_UNIT if is_wide else each for is_wide, each in low]
        if scalars:
            pairs = zip(readers, scalars, strict=True)
            scalars = [each.item() if kind == "float" else each.numpy(force=True)[()] for kind, each in pairs]
        values = [*written, *read, *integers, *scalars, *constants]
        (fixed or kernel._launcher(configuration(values), None, is_static))(*args(values))

    return Call(kernel.name, run, [detail for source, detail in sources if source == "written"])


def encode_constant(value: Any) -> Any:
    """Turn a value into JSON, or into NotImplemented if it means nothing to a saved graph."""
    is_ctypes = isinstance(value, (ctypes._SimpleCData, ctypes.Structure, ctypes.Array))
    if is_ctypes and (value := from_ctypes(value)) is None:
        return NotImplemented
    if isinstance(value, np.generic):
        descr = dtype_to_descr(value.dtype) if isinstance(value, np.void) else value.dtype.name
        return ["numpy", repr(descr), value.tobytes().hex()]
    if isinstance(value, complex):
        return ["complex", value.real, value.imag]
    if isinstance(value, enum.Enum) and value.name and not isinstance(value, float):
        return ["member", value.name, int(value)] if isinstance(value, int) else value.name
    if isinstance(value, LeftOut):
        return ["left out"]
    return value if value is None or isinstance(value, (int, float, str)) else NotImplemented


def _decode_constant(value: Any) -> Any:
    match value:
        case ["numpy", descr, data]:
            return np.frombuffer(bytes.fromhex(data), descr_to_dtype(ast.literal_eval(descr)))[0]
        case ["complex", real, imaginary]:
            return complex(real, imaginary)
        case ["member", name, number]:
            return int_member(name, number)
        case ["left out"]:
            return LeftOut()
    return value


@functools.lru_cache(maxsize=1024)
def int_member(name: str, number: int) -> Any:
    """Remake an IntEnum's member. An enum takes it by its name, and any other parameter by its value."""
    return cast(Any, enum.IntEnum)("Member", {name: number})[name]
