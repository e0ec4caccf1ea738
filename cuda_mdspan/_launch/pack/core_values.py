"""The objects of cuda.core and cuda.bindings that stand for a kernel argument of their own."""

import ctypes
from typing import Any

from cuda import core
from cuda.bindings import driver
from cuda.core.graph import GraphCondition

from cuda_mdspan._model.refusals import Refusal

_TENSOR_MAP_BYTES = 128


def core_bytes(value: Any) -> bytes | None:
    """The bytes that `cuda.core.launch` would pass for `value`, or None if it is no such object."""
    if isinstance(value, core.Buffer) and value.is_closed:
        raise Refusal("closed")
    if isinstance(value, (core.Buffer, GraphCondition)):
        return int(value.handle).to_bytes(8, "little")
    if isinstance(value, driver.CUgraphConditionalHandle):
        return int(value).to_bytes(8, "little")
    if isinstance(value, driver.CUtensorMap):
        return ctypes.string_at(value.getPtr(), _TENSOR_MAP_BYTES)
    if isinstance(value, core.TensorMapDescriptor):
        # A descriptor shows its bytes only to cuda.core's own argument packer.
        from cuda.core._kernel_arg_handler import ParamHolder

        holder = ParamHolder([value])
        return ctypes.string_at(ctypes.c_size_t.from_address(holder.ptr).value, _TENSOR_MAP_BYTES)
    return None
