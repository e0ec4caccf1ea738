"""Kernels of one parameter, for the tests of what each declared type takes. All compile as one module."""

import pytest
from support import HEADER, module

import cuda_mdspan as cm

PREAMBLE = (
    HEADER
    + """
#include <cuda/std/span>
using cuda::std::dextents, cuda::std::extents, cuda::std::mdspan, cuda::std::span;
using cuda::std::layout_left, cuda::std::layout_right, cuda::std::layout_stride;
[[maybe_unused]] constexpr auto dyn = cuda::std::dynamic_extent;
"""
)


class Declared:
    """`Declared(types)[type]` is a kernel whose only parameter has that type."""

    def __init__(self, types, preamble=PREAMBLE):
        self.types = list(dict.fromkeys(types))
        self.source = preamble + "".join(
            f"__global__ void k{number}({type_}) {{}}\n" for number, type_ in enumerate(self.types)
        )

    def __getitem__(self, type_):
        return module(self.source).get_kernel(f"k{self.types.index(type_)}")

    def pack(self, type_, value):
        return self[type_].pack(value)[0]

    def refusal(self, type_, value):
        with pytest.raises(cm.ArgumentError) as caught:
            self.pack(type_, value)
        return str(caught.value)


class Described:
    """A device array that is only described, so it can have any size and any address."""

    def __init__(self, shape, strides=None, typestr="<f4", address=1 << 40, readonly=False, **more):
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": shape,
            "strides": strides,
            "typestr": typestr,
            "data": (address, readonly),
            **more,
        }


def as_address(data):
    return int.from_bytes(data, "little")
