"""What a kernel would receive from a producer, for the tests of the protocols."""

import struct

from declared import PREAMBLE, Declared

INPUT, OUTPUT = "view<const float, 2>", "view<float, 2>"
KERNELS = Declared(
    [
        INPUT,
        OUTPUT,
        "view<const float3, 2>",
        "view<const float2, 2>",
        "view<const __nv_bfloat16, 2>",
        "view<const __nv_fp8_e4m3, 2>",
        "view<const __nv_fp8_e5m2, 2>",
        "view<const bool, 2>",
        "const char*",
        "char*",
        "const void*",
    ],
    "#include <cuda_bf16.h>\n#include <cuda_fp8.h>\n" + PREAMBLE,
)
refusal = KERNELS.refusal


def arrives(value, declared=INPUT):
    """The address, extents and strides of a rank-2 view. test_packing.py checks its bytes against C++."""
    address, *numbers = struct.unpack("Q4q", KERNELS.pack(declared, value))
    return address, tuple(numbers[:2]), tuple(numbers[2:])


def as_numpy_has_it(x):
    return x.ctypes.data, x.shape, tuple(stride // x.itemsize for stride in x.strides)
