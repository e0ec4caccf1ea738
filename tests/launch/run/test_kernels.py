"""Kernels that really run see the values that NumPy does."""

import ctypes
import math

import ml_dtypes
import numpy as np
import pytest
from support import HEADER, module, to_numpy

import cuda_mdspan as cm

LAYOUTS = {
    "right": "cuda::std::layout_right",
    "left": "cuda::std::layout_left",
    "stride": "cuda::std::layout_stride",
    "view": "layout_signed_stride",
}
INDICES = ["signed char", "short", "int", "long long", "unsigned char", "unsigned", "unsigned long"]
SHAPED = [
    *((layout, rank, "int") for layout in LAYOUTS for rank in range(5)),
    *((layout, 2, index) for layout in ("right", "stride") for index in INDICES if index != "int"),
    *(("view", 2, index) for index in ("signed char", "short", "long long")),
]
PARTICLE = np.dtype([("tag", "i1"), ("mass", "f8")], align=True)
NUMBERS = {
    "bool": np.bool_,
    "signed char": np.int8,
    "unsigned char": np.uint8,
    "short": np.int16,
    "unsigned short": np.uint16,
    "int": np.int32,
    "unsigned": np.uint32,
    "long": np.int64,
    "unsigned long long": np.uint64,
    "float": np.float32,
    "double": np.float64,
}
SMALL_FLOATS = {
    "__half": np.float16,
    "__nv_bfloat16": ml_dtypes.bfloat16,
    "__nv_fp8_e4m3": ml_dtypes.float8_e4m3fn,
    "__nv_fp8_e5m2": ml_dtypes.float8_e5m2,
}
COMPLEXES = {"cuda::std::complex<float>": np.complex64, "cuda::std::complex<double>": np.complex128}
# How a kernel makes one number of the element `e`.
READINGS = {
    **dict.fromkeys(NUMBERS, "e"),
    **dict.fromkeys(SMALL_FLOATS, "float(e)"),
    **dict.fromkeys(COMPLEXES, "e.real() + 100 * e.imag()"),
    "float2": "e.x + 100 * e.y",
    "double2": "e.x + 100 * e.y",
    "float3": "e.x + 100 * e.y + 10000 * e.z",
    "uchar4": "e.x + 100 * e.y + 10000 * e.z + 1000000 * e.w",
    "Particle": "e.tag + 100 * e.mass",
}

SHAPES_SOURCE = (
    HEADER
    + """
#include <cuda/std/span>

template <class X, class Y>
struct Affine {
  X x;
  Y y;
  template <class... I>
  __device__ void operator()(I... i) const { y(i...) = 2 * x(i...) + 1; }
};

template <class X, class Y>
__device__ void affine(X x, Y y) {
  for_each_index(x.extents(), Affine<X, Y>{x, y});
}

__global__ void mixed(cuda::std::mdspan<const float, cuda::std::extents<int, cuda::std::dynamic_extent, 3>> x,
                      view<float, 2, int> y) {
  affine(x, y);
}

__global__ void reverse(cuda::std::span<const int> x, cuda::std::span<int, 5> y) {
  y[threadIdx.x] = x[x.size() - 1 - threadIdx.x];
}

__global__ void shift(const float* x, const float* optional, void* y) {
  static_cast<float*>(y)[threadIdx.x] = x[threadIdx.x] + (optional ? *optional : 100);
}

__global__ void measure(view<const float, 2> x, long long* out) {
  out[0] = x.extent(0);
  out[1] = x.extent(1);
}
"""
    + "".join(
        f"__global__ void affine{number}(cuda::std::mdspan<const float, {policies}> x,"
        f" cuda::std::mdspan<float, {policies}> y) {{ affine(x, y); }}\n"
        for number, (layout, rank, index) in enumerate(SHAPED)
        for policies in [f"cuda::std::dextents<{index}, {rank}>, {LAYOUTS[layout]}"]
    )
)
ELEMENTS_SOURCE = (
    HEADER
    + """
#include <cuda/std/complex>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

struct Particle { signed char tag; double mass; };
enum class Mode : short { fast = -3 };

__global__ void scalars(double* out, bool a, long long b, signed char c, float d, __half e, double f, Mode g,
                        float3 h, __nv_bfloat16 i, cuda::std::complex<double> j, unsigned char k, Particle l,
                        int4 m) {
  const double all[] = {double(a), double(b), double(c), d, float(e), f, double(short(g)), h.x, h.y, h.z,
                        float(i), j.real(), j.imag(), double(k), double(l.tag), l.mass, double(m.x),
                        double(m.w)};
  for (double value : all) *out++ = value;
}
"""
    + "".join(
        f"__global__ void read{number}(view<const {element}, 1> x, double* out) {{"
        f" const auto e = x(threadIdx.x); out[threadIdx.x] = {reading}; }}\n"
        for number, (element, reading) in enumerate(READINGS.items())
    )
)


def laid_out(xp, layout, shape):
    """A block of memory that holds 0, 1, 2..., and a function that selects an array of `shape` from it."""
    larger = shape if layout in ("right", "left") else tuple(2 * extent for extent in shape)
    memory = xp.arange(math.prod(larger), dtype=np.float32)

    def select(block):
        if layout == "right":
            return block.reshape(shape)
        steps = [
            1 if layout == "left" else -2 if layout == "view" and a % 2 == 0 else 2 for a in range(len(shape))
        ]
        return block.reshape(larger[::-1]).T[(*(slice(None, None, step) for step in steps), ...)]

    return memory, select


@pytest.mark.parametrize(("layout", "rank", "index"), SHAPED)
def test_a_kernel_reads_and_writes_exactly_the_elements_of_its_arrays(target, xp, layout, rank, index):
    kernel = module(SHAPES_SOURCE, target).get_kernel(f"affine{SHAPED.index((layout, rank, index))}")
    memory, select = laid_out(xp, layout, (3, 5, 2, 4)[:rank])
    out = xp.full(memory.shape, -1, np.float32)
    kernel[2, 32](select(memory), select(out))
    expected = np.full(memory.shape, -1, np.float32)
    select(expected)[...] = 2 * select(to_numpy(memory)) + 1
    np.testing.assert_array_equal(to_numpy(out), expected)


def test_a_broadcast_array_is_read_through_a_view(target, xp):
    kernel = module(SHAPES_SOURCE, target).get_kernel(f"affine{SHAPED.index(('view', 2, 'int'))}")
    y = xp.zeros((4, 5), np.float32)
    kernel[1, 32](xp.broadcast_to(xp.arange(5, dtype=np.float32), (4, 5)), y)
    np.testing.assert_array_equal(to_numpy(y), [[1, 3, 5, 7, 9]] * 4)


def test_static_and_dynamic_extents_mix(target, xp):
    x, y = xp.arange(12, dtype=np.float32).reshape(4, 3), xp.zeros((3, 4), np.float32)
    module(SHAPES_SOURCE, target).get_kernel("mixed")[1, 32](x, y.T)
    np.testing.assert_array_equal(to_numpy(y).T, 2 * to_numpy(x) + 1)


def test_an_empty_array_arrives_with_its_extents(target, xp):
    out = xp.full(2, -1, np.int64)
    module(SHAPES_SOURCE, target).get_kernel("measure")[1, 1](xp.empty((0, 3), np.float32), out)
    assert to_numpy(out).tolist() == [0, 3]


def test_a_span_knows_its_size(target, xp):
    y = xp.zeros(5, np.int32)
    module(SHAPES_SOURCE, target).get_kernel("reverse")[1, 5](xp.arange(10, dtype=np.int32)[1:8], y)
    assert to_numpy(y).tolist() == [7, 6, 5, 4, 3]


def test_a_pointer_takes_an_array_an_address_or_none(target, xp):
    kernel = module(SHAPES_SOURCE, target).get_kernel("shift")
    x, y = xp.arange(6, dtype=np.float32).reshape(3, 2), xp.zeros(4, np.float32)
    kernel[1, 4](x[1:], None, y)
    assert to_numpy(y).tolist() == [102, 103, 104, 105]
    kernel[1, 4](x[1:], (x.ctypes.data if xp is np else x.data.ptr) + 4, y)
    assert to_numpy(y).tolist() == [3, 4, 5, 6]


def test_a_refused_launch_runs_nothing_and_the_next_one_works(target, xp):
    kernel = module(SHAPES_SOURCE, target).get_kernel("shift")
    x, y = xp.ones(4, np.float32), xp.zeros(4, np.float32)
    with pytest.raises(cm.ArgumentError):
        kernel[1, 4](x, xp.ones(1), y)
    assert to_numpy(y).tolist() == [0] * 4
    kernel[1, 4](x, x, y)
    assert to_numpy(y).tolist() == [2] * 4


def read_backwards(target, xp, element, x):
    """What the kernel for `element` makes of every other element of `x`, from the last."""
    x = x[::-2]
    out = xp.zeros(x.shape[0])
    module(ELEMENTS_SOURCE, target).get_kernel(f"read{list(READINGS).index(element)}")[1, len(out)](x, out)
    return to_numpy(out)


def in_library(xp, x):
    """`x` in the library's memory. A dtype that the library lacks stays a NumPy array, and is staged."""
    try:
        return xp.asarray(x)
    except (TypeError, ValueError):
        return x


@pytest.mark.parametrize(("element", "dtype"), {**NUMBERS, **SMALL_FLOATS}.items())
def test_each_real_element_type_is_read(target, xp, element, dtype):
    if np.dtype(dtype).kind in "iu":
        x = np.array([np.iinfo(dtype).min, 9, 7, 9, np.iinfo(dtype).max], dtype)
    else:
        x = np.array([0, 9, -1.5, 9, 0.25]).astype(dtype)
    found = read_backwards(target, xp, element, in_library(xp, x))
    np.testing.assert_array_equal(found, x[::-2].astype(np.float64))


@pytest.mark.parametrize(
    ("element", "dtype"), [*COMPLEXES.items(), ("float2", np.complex64), ("double2", np.complex128)]
)
def test_a_complex_array_is_read(target, xp, element, dtype):
    x = xp.asarray(np.array([1 + 2j, 0, 3 - 4j], dtype))
    assert read_backwards(target, xp, element, x).tolist() == [-397, 201]


@pytest.mark.parametrize(
    ("element", "dtype", "lanes"), [("float2", "f4", 2), ("float3", "f4", 3), ("uchar4", "u1", 4)]
)
def test_a_vector_type_is_read_from_the_last_axis(target, xp, element, dtype, lanes):
    x = np.arange(5 * lanes, dtype=dtype).reshape(5, lanes)
    found = read_backwards(target, xp, element, xp.asarray(x))
    np.testing.assert_array_equal(found, x[::-2] @ 100.0 ** np.arange(lanes))


def test_a_struct_is_read_from_a_structured_dtype(target, xp):
    host = np.array([(1, 0.5), (0, 0), (-2, 3)], PARTICLE)
    x = xp.asarray(host.view(np.uint8)).view(PARTICLE)
    assert read_backwards(target, xp, "Particle", x).tolist() == [298, 51]


class Particle(ctypes.Structure):
    _fields_ = (("tag", ctypes.c_byte), ("mass", ctypes.c_double))


@pytest.mark.parametrize(
    "particle", [np.array((-9, 9.5), PARTICLE)[()], Particle(-9, 9.5)], ids=["numpy", "ctypes"]
)
def test_values_of_mixed_sizes_and_alignments_all_arrive(target, xp, particle):
    out = xp.zeros(18)
    values = (True, -(2**40), -3, 0.1, 0.1, 0.1, -3, (4, 5, 6), 1.5, 7 - 8j, 255, particle, (10, 0, 0, -11))
    module(ELEMENTS_SOURCE, target).get_kernel("scalars")[1, 1](out, *values)
    rounded = [float(np.float32(0.1)), float(np.float16(0.1)), 0.1]
    assert to_numpy(out).tolist() == [
        1,
        -(2**40),
        -3,
        *rounded,
        -3,
        4,
        5,
        6,
        1.5,
        7,
        -8,
        255,
        -9,
        9.5,
        10,
        -11,
    ]
