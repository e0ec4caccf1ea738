"""Arguments that are not arrays are converted to the declared type, or refused."""

import ctypes
import enum
import math
import struct

import ml_dtypes
import numpy as np
import pytest
from declared import Declared, as_address
from hypothesis import given
from hypothesis import strategies as st

INTEGERS = {
    "char": "i1",
    "signed char": "i1",
    "unsigned char": "u1",
    "short": "i2",
    "unsigned short": "u2",
    "int": "i4",
    "unsigned": "u4",
    "long": "i8",
    "long long": "i8",
    "unsigned long long": "u8",
    "Colour": "u1",
}
SMALL_FLOATS = {
    "__half": np.float16,
    "__nv_bfloat16": ml_dtypes.bfloat16,
    "__nv_fp8_e4m3": ml_dtypes.float8_e4m3fn,
    "__nv_fp8_e5m2": ml_dtypes.float8_e5m2,
}
FLOATS = {**SMALL_FLOATS, "float": np.float32, "double": np.float64}
COMPLEXES = {
    f"{library}::complex<{real}>": dtype
    for library in ("cuda::std", "thrust")
    for real, dtype in [("float", np.complex64), ("double", np.complex128)]
}
OTHERS = ["bool", "float2", "float3", "int2", "uchar4", "__half2", "dim3", "dim2", "Pair", "Handle"]
KERNELS = Declared(
    [*INTEGERS, *FLOATS, *COMPLEXES, *OTHERS, "Holder<void (*)()>", "float*", "void*"],
    """
#include <cuda/std/complex>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
// NVRTC cannot compile Thrust's own header, so a source brings its own definition, as CuPy's do.
namespace thrust { template <class T> struct alignas(2 * sizeof(T)) complex { T real, imag; }; }
enum class Colour : unsigned char { red, green };
struct Pair { char tag; double value; };
struct Handle { unsigned long long id; };
struct dim2 { float width, height; };
template <class T> struct Holder { T first, second; };
""",
)
pack, refusal = KERNELS.pack, KERNELS.refusal
PAIR = np.dtype([("tag", "i1"), ("value", "f8")], align=True)


def structure(*types, base=ctypes.Structure):
    return type("Structure", (base,), {"_fields_": [(f"f{i}", each) for i, each in enumerate(types)]})


@pytest.mark.parametrize(("declared", "dtype"), INTEGERS.items())
def test_an_integer_is_taken_exactly_within_its_range(declared, dtype):
    limits = np.iinfo(dtype)
    for value in (limits.min, 0, 1, limits.max):
        assert pack(declared, value) == np.array(value, dtype).tobytes()
    for value in (limits.min - 1, limits.max + 1, 10**30, -(10**30)):
        assert f"from {limits.min} to {limits.max}" in refusal(declared, value)


@pytest.mark.parametrize(
    "value",
    [True, np.True_, np.int8(1), np.uint64(1), ctypes.c_short(1), enum.IntEnum("Colour", "green").green],
    ids=repr,
)
@pytest.mark.parametrize("declared", ["int", "Colour", "bool"])
def test_any_kind_of_integer_is_converted(declared, value):
    assert as_address(pack(declared, value)) == 1


def test_a_numpy_integer_is_judged_by_its_value():
    assert "outside that range" in refusal("long", np.uint64(2**63))
    assert "outside that range" in refusal("unsigned long long", np.int8(-1))


@pytest.mark.parametrize("value", [2, -1])
def test_a_bool_takes_no_integer_but_0_and_1(value):
    assert "from 0 to 1" in refusal("bool", value)


@pytest.mark.parametrize("declared", ["int", "bool", "Colour"])
@pytest.mark.parametrize("value", [1.0, np.float32(1), ml_dtypes.bfloat16(1), ctypes.c_double(1), 1j])
def test_an_integer_never_takes_a_float(declared, value):
    assert "is not one" in refusal(declared, value)


@pytest.mark.parametrize("declared", ["long", "double", "float3", "cuda::std::complex<float>"])
@pytest.mark.parametrize(
    "value",
    [None, "1", b"1", {1}, np.ones(()), np.timedelta64(1, "s"), np.str_(""), ctypes.pointer(ctypes.c_int())],
    ids=lambda value: type(value).__name__,
)
def test_what_is_no_number_is_refused(declared, value):
    assert "is not one" in refusal(declared, value)


def finite_values(dtype):
    """Every finite value of a small type that is not negative, in order. Its place is its bits."""
    size = np.dtype(dtype).itemsize
    with np.errstate(invalid="ignore"):
        values = np.arange(2 ** (8 * size - 1), dtype=f"u{size}").view(dtype).astype(np.float64)
    return values[np.isfinite(values)].tolist()


@pytest.mark.parametrize(("declared", "dtype"), SMALL_FLOATS.items())
def test_small_floats_round_to_nearest_with_ties_to_even(declared, dtype):
    values, kernel = finite_values(dtype), KERNELS[declared]
    sign = 1 << (8 * np.dtype(dtype).itemsize - 1)
    for bits in range(len(values) - 1):
        tie = (values[bits] + values[bits + 1]) / 2
        tried = [values[bits], -values[bits], math.nextafter(tie, 0), tie, math.nextafter(tie, math.inf)]
        expected = [bits, bits | sign, bits, bits + bits % 2, bits + 1]
        assert [as_address(kernel.pack(value)[0]) for value in tried] == expected


@pytest.mark.parametrize(("declared", "dtype"), FLOATS.items())
@given(value=st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_a_float_is_rounded_as_numpy_rounds_it_or_refused_where_that_overflows(declared, dtype, value):
    with np.errstate(over="ignore", invalid="ignore"):
        expected = np.array(value, np.float32).astype(dtype)
    if np.isfinite(expected):
        assert pack(declared, value) == expected.tobytes()
    else:
        assert "would overflow" in refusal(declared, value)


@pytest.mark.parametrize(
    ("declared", "first_refused"),
    [
        ("__half", 65520.0),
        ("__nv_bfloat16", 2.0**128 - 2.0**119),
        ("__nv_fp8_e4m3", math.nextafter(464, 465)),
        ("__nv_fp8_e5m2", 61440.0),
        ("float", 2.0**128 - 2.0**103),
    ],
)
def test_overflow_starts_where_rounding_leaves_the_largest_value(declared, first_refused):
    dtype = FLOATS[declared]
    largest = np.array(ml_dtypes.finfo(dtype).max, dtype)
    assert pack(declared, math.nextafter(first_refused, 0)) == largest.tobytes()
    assert "would overflow" in refusal(declared, first_refused)
    assert "would overflow" in refusal(declared, -first_refused)


@pytest.mark.parametrize(("declared", "dtype"), FLOATS.items())
def test_nan_and_infinity_pass_where_the_type_has_them(declared, dtype):
    with np.errstate(invalid="ignore"):
        assert np.isnan(np.frombuffer(pack(declared, math.nan), dtype)[0])
    if declared == "__nv_fp8_e4m3":
        assert "would overflow" in refusal(declared, math.inf)
    else:
        assert pack(declared, -math.inf) == np.array(-math.inf, dtype).tobytes()


@pytest.mark.parametrize(
    "value",
    [2, 2.0, np.int8(2), np.float16(2), np.longdouble(2), ml_dtypes.bfloat16(2), ctypes.c_double(2)],
    ids=repr,
)
@pytest.mark.parametrize(("declared", "dtype"), [*FLOATS.items(), *COMPLEXES.items()])
def test_any_kind_of_real_number_is_converted(declared, dtype, value):
    assert pack(declared, value) == np.array(2, dtype).tobytes()


def test_a_long_integer_is_rounded_once():
    assert pack("float", 2**60 + 2**36 + 1) == struct.pack("f", 2.0**60 + 2.0**37)
    assert pack("float", -(2**60) - 2**36) == struct.pack("f", -(2.0**60))


@pytest.mark.parametrize("value", [10**400, np.longdouble("1e400")], ids=["int", "longdouble"])
def test_a_number_beyond_double_is_refused(value):
    assert "would overflow" in refusal("double", value)


@pytest.mark.parametrize(("declared", "dtype"), [*COMPLEXES.items(), ("float2", np.complex64)])
@pytest.mark.parametrize("value", [0.1 - 2j, np.complex64(0.1 - 2j)])
def test_a_complex_number_is_rounded_part_by_part(declared, dtype, value):
    assert pack(declared, value) == np.array(value, dtype).tobytes()


def test_a_complex_number_overflows_by_either_part():
    for value in (1e39 + 0j, 1e39j):
        assert "would overflow" in refusal("cuda::std::complex<float>", value)


def test_a_real_parameter_never_drops_an_imaginary_part():
    assert "needs a real number" in refusal("double", np.complex128(1))


@pytest.mark.parametrize(
    "value",
    [
        (1, 2.0, np.int8(3)),
        [1, 2, 3],
        np.array([3, 2, 1], ">f8")[::-1],
        np.array((1, 2, 3), "i4,i4,i4")[()],
        np.array([(1, 2, 3)], "f4,f4,f4"),
        (ctypes.c_int * 3)(1, 2, 3),
        structure(*[ctypes.c_float] * 3)(1, 2, 3),
        structure(*[ctypes.c_int] * 3)(1, 2, 3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_vector_type_converts_each_number(value):
    assert pack("float3", value) == struct.pack("3f", 1, 2, 3)


@pytest.mark.parametrize(
    ("declared", "code", "value"),
    [
        ("int2", "2i", (-1, 2)),
        ("uchar4", "4B", (0, 1, 2, 255)),
        ("__half2", "2e", (1, 2)),
        ("dim3", "3I", (1, 2, 3)),
    ],
)
def test_each_vector_type_has_its_own_lanes(declared, code, value):
    assert pack(declared, value) == struct.pack(code, *value)


@pytest.mark.parametrize(
    ("declared", "value", "fault"),
    [
        ("float3", (1, 2), "has 2 items"),
        ("float3", 1.0, "is not one"),
        ("int2", (1, 2.5), "a sequence of 2 integers"),
        ("uchar4", (0, 0, 0, 256), "from 0 to 255"),
        ("float3", np.zeros((), "f4,i4,f4")[()], "is not one"),
        ("float2", structure(ctypes.c_int, ctypes.c_float)(), "is not one"),
    ],
)
def test_a_vector_type_refuses_what_is_not_its_numbers(declared, value, fault):
    assert fault in refusal(declared, value)


@pytest.mark.parametrize(
    "value",
    [
        np.array((7, 2.5), PAIR),
        np.array([(7, 2.5)], PAIR)[0],
        structure(ctypes.c_byte, ctypes.c_double)(7, 2.5),
    ],
    ids=["array", "record", "ctypes"],
)
def test_a_struct_takes_the_bytes_of_a_record(value):
    assert struct.unpack("bd", pack("Pair", value)) == (7, 2.5)


@pytest.mark.parametrize(
    ("value", "fault"),
    [
        (np.zeros((), "i1,f8")[()], "has 9 bytes"),
        (structure(ctypes.c_int)(), "has 4 bytes"),
        (1.0, "is not one"),
        (np.zeros(2), "is not one"),
        (np.zeros((), PAIR.newbyteorder()), "byte order"),
        (structure(ctypes.c_byte, ctypes.c_double, base=ctypes.BigEndianStructure)(), "byte order"),
        (np.zeros((), "O,O")[()], "Python objects"),
    ],
)
def test_a_struct_refuses_bytes_that_cannot_be_its_own(value, fault):
    assert fault in refusal("Pair", value)


@pytest.mark.parametrize("value", [5, np.uint64(5), ctypes.c_uint64(5)], ids=repr)
def test_a_struct_takes_a_number_of_its_size_as_cuda_core_does(value):
    assert pack("Handle", value) == struct.pack("Q", 5)


def test_a_struct_is_not_mistaken_for_what_its_name_resembles():
    assert pack("dim2", (1, 2)) == struct.pack("2f", 1, 2)
    assert pack("Holder<void (*)()>", np.array((1, 2), "u8,u8")) == struct.pack("2Q", 1, 2)


@pytest.mark.parametrize(
    "value",
    [4096, np.uint64(4096), ctypes.c_void_p(4096), ctypes.cast(4096, ctypes.POINTER(ctypes.c_float))],
    ids=lambda value: type(value).__name__,
)
def test_a_pointer_takes_an_address(value):
    assert as_address(pack("float*", value)) == 4096


@pytest.mark.parametrize("value", [None, 0, ctypes.c_void_p()], ids=repr)
def test_a_pointer_may_be_null(value):
    assert pack("float*", value) == bytes(8)


def test_an_address_must_be_aligned_for_what_it_points_to():
    assert as_address(pack("void*", 4098)) == 4098
    assert "aligned to 4 bytes" in refusal("float*", 4098)


@pytest.mark.parametrize(
    ("value", "fault"),
    [
        (-4, "outside that range"),
        (2**64, "outside that range"),
        (4096.0, "is not one"),
        (False, "is not one"),
    ],
)
def test_a_pointer_refuses_a_number_that_is_no_address(value, fault):
    assert fault in refusal("float*", value)
