"""An array that does not suit its parameter is refused, with the rule that failed and the way out."""

import re

import ml_dtypes
import numpy as np
import pytest
from cuda.core import Buffer
from declared import PREAMBLE, Declared, Described, as_address
from numpy.lib.stride_tricks import sliding_window_view
from support import module

import cuda_mdspan as cm

RIGHT, LEFT = "c_view<float, 2, int>", "f_view<float, 2, int>"
STRIDE = "mdspan<const float, dextents<int, 2>, layout_stride>"
INPUT, OUTPUT = "view<const float, 2>", "view<float, 2>"
ALIGNED = "mdspan<float, dextents<int, 1>, layout_right, cuda::std::aligned_accessor<float, 32>>"
INDEX_LIMITS = {
    "signed char": 127,
    "unsigned char": 255,
    "short": 32767,
    "int": 2**31 - 1,
    "unsigned": 2**32 - 1,
}
MATRIX = np.zeros((4, 6), np.float32)
READ_ONLY = np.frombuffer(bytes(96), np.float32).reshape(4, 6)


def buffer(size=16):
    return Buffer.from_handle(4096, size)


def tangled():
    """No two subsets of these strides have one sum, and only a long search can show it."""
    return Described((2,) * 24, tuple(4 * (2**30 + 2**axis) for axis in range(24)))


# What is declared, what comes, and the phrases that the message must have, in order.
REFUSALS = {
    "None": (INPUT, None, "needs an array", "pass an empty array"),
    "list": (INPUT, [[1.0]], "this list", "numpy.asarray"),
    "address": (INPUT, 4096, "this int (4096)", "pass the array itself"),
    "number for rank 0": ("view<float, 0>", np.float32(1), "is not one", "even for rank 0"),
    "number for a pointer": ("float*", 1.5, "integer address or None", "declare it by value"),
    "string": (INPUT, "x", "is not one", "any object with an array interface"),
    "array for a number": ("float", np.ones(1), "needs a real number", "x.item()"),
    "float for an integer": ("int", 1.0, "needs an integer", "float (1.0)", "Convert it"),
    "range": ("int", 2**31, "to 2147483647", "declare a type that holds"),
    "overflow": ("float", 1e39, "range of float32", "declare a type that holds"),
    "length": ("float3", (1, 2), "sequence of 3 numbers", "has 2 items", "each field of float3"),
    "size": ("Pair", np.zeros((), "i1,i4"), "has 5 bytes", "of 8 bytes", "padding included"),
    "element": (INPUT, np.zeros((1, 1)), "float32 elements", "holds float64", "elements const double"),
    "sign": ("int*", np.zeros(1, "u4"), "int32 elements", "holds uint32", "elements unsigned int"),
    "bool": ("char*", np.zeros(1, bool), "int8 or uint8", "holds bool", "Convert"),
    "addresses": ("float**", np.zeros(1, "i4"), "int64 or uint64", "holds int32", "addresses"),
    "bfloat16": ("short*", np.zeros(1, ml_dtypes.bfloat16), "holds bfloat16", "__nv_bfloat16"),
    "datetime": ("long*", np.zeros(1, "M8[s]"), "holds datetime64[s]", "Convert the array to int64."),
    "record size": ("Pair*", np.zeros(1, "i1,i4"), "8-byte records", "structured dtype of 8 bytes"),
    "record lanes": ("float3*", np.zeros(1, "i4,i4,i4"), "3 x float32", "holds 3 x int32", "Convert"),
    "complex width": ("float2*", np.zeros(1, complex), "2 x float32", "holds complex128", "imaginary"),
    "Buffer": (INPUT, buffer(), "raw bytes", "StridedMemoryView.from_buffer"),
    "last axis length": ("float3*", MATRIX, "last axis", "of length 3", "Reshape"),
    "last axis stride": ("float3*", MATRIX[:, ::2], "last axis that is contiguous", "Reshape"),
    "rank": (INPUT, MATRIX[0], "array of rank 2", "has rank 1", "Reshape"),
    "rank of vectors": ("view<float3, 2>", MATRIX[:, :3], "array of rank 3", "has rank 2", "Reshape"),
    "rank of a span": ("span<float>", MATRIX, "span<float>", "array of rank 1", "Reshape"),
    "extent": ("mdspan<float, extents<int, dyn, 3>>", MATRIX, "extent 3 along axis 1", "has 6", "dynamic"),
    "extent of a span": ("span<float, 3>", MATRIX[0], "extent 3 along axis 0", "has 6", "dynamic"),
    "read-only": (OUTPUT, READ_ONLY, "is read-only", "const float"),
    "read-only pointer": ("void*", READ_ONLY, "is read-only", "const void"),
    "window": (OUTPUT, sliding_window_view(MATRIX[0], 3, writeable=True), "overlaps itself", "const float"),
    "broadcast output": (OUTPUT, Described((4, 5), (0, 4)), "overlaps itself", "const float"),
    "tangled": ("view<float, 24>", tangled(), "too tangled", "const float"),
    "column": ("float*", MATRIX[:, 1], "C-contiguous", "skips elements along axis 0", "view<float, 1>"),
    "transposed": ("float*", MATRIX.T, "C-contiguous", "another order", "view<float, 2>"),
    "untyped": ("void*", MATRIX.T, "C-contiguous", "view<float, 2>"),
    "vectors": ("float3*", MATRIX[:, :3], "skips elements along axis 0", "view<float3, 1>"),
    "C for F": (LEFT, MATRIX, "an F-contiguous", "another order", "pass an F-contiguous array"),
    "repeated": (RIGHT, Described((4, 3), (8, 4)), "repeats elements along axis 0", "view<"),
    "broadcast": (RIGHT, Described((4, 5), (0, 4)), "broadcast along axis 0", "view<const float, 2>"),
    "reversed stride": (STRIDE, MATRIX[:, ::-1], "positive", "reversed along axis 1", "view<const float, 2>"),
    "zero stride": (STRIDE, Described((4, 5), (0, 4)), "positive", "broadcast along axis 0", "view<"),
    "unsigned": ("view<const char, 2, unsigned>", np.zeros((2, 2), "i1")[::-1], "reversed", "signed index"),
    "part stride": (INPUT, np.zeros((2, 2), "f4,i2")["f0"], "whole 4-byte", "axis 1", "contiguous copy"),
    "beyond memory": (INPUT, Described((3, 3), (2**62, 4)), "distance", "check its shape and strides"),
    "misaligned": ("float*", Described((1,), address=4098), "aligned to 4", "0x1002", "Pass a copy"),
    "vector alignment": ("float2*", Described((1, 2), address=4100), "aligned to 8", "Pass a copy"),
    "accessor alignment": (ALIGNED, Described((1,), address=4112), "aligned to 32", "accessor"),
    "null": (INPUT, Described((1, 1), address=0), "null address", "memory behind it"),
    "byte order": (INPUT, MATRIX.astype(">f4"), "foreign byte order (>f4)", "native"),
    "byte order of a field": ("Pair*", np.zeros(1, [("x", ">i4", 2)]), "foreign byte order", "native"),
    "objects": ("void*", np.zeros(1, object), "Python objects", "numeric dtype"),
    "masked": (INPUT, np.ma.array(MATRIX), "is masked", "two arrays"),
    "axes": ("float*", np.zeros((1,) * 33, "f4"), "33 axes", "limit is 32", "Reshape"),
}
UNFILLABLE = {
    "mdspan<float, dextents<int, 1>, Backwards>": "the layout Backwards.*Declare layout_right",
    "mdspan<float, dextents<int, 1>, layout_right, Doubling>": "the accessor Doubling.*Declare the default",
    "mdspan<float, dextents<int, 1>, layout_right, cuda::restrict_accessor<Doubling>>": "accessor Doubling",
    "view<float, 33>": "rank 33, and the limit is 32",
    "Counted": "not trivially copyable",
}
KERNELS = Declared(
    [
        *(case[0] for case in REFUSALS.values()),
        *(f"view<const char, 2, {index}>" for index in INDEX_LIMITS),
        *UNFILLABLE,
        "const float*",
        "long long*",
    ],
    "#include <cuda/mdspan>\n"
    + PREAMBLE
    + """
struct Pair { char tag; int value; };
struct Counted { int n; __device__ Counted(const Counted& other) : n(other.n + 1) {} };
struct Backwards {
  template <class E> struct mapping : layout_right::mapping<E> { using layout_type = Backwards; };
};
struct Doubling : cuda::std::default_accessor<float> { using offset_policy = Doubling; };
__global__ void blur(float, c_view<float, 2, int>) {}
""",
)
pack, refusal = KERNELS.pack, KERNELS.refusal


@pytest.fixture
def blur():
    return module(KERNELS.source).get_kernel("blur")


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_names_what_was_declared_the_rule_and_the_way_out(name):
    declared, value, *phrases = REFUSALS[name]
    kernel, message = KERNELS[declared], refusal(declared, value)
    assert re.match(rf"k\d+\(\): argument 1 is declared {re.escape(str(kernel.signature))}, ", message)
    assert re.search(".*".join(map(re.escape, phrases)), message, re.DOTALL), message
    assert phrases[-1] in message.splitlines()[1]


def test_a_refusal_reads_as_two_sentences(blur):
    with pytest.raises(cm.ArgumentError) as caught:
        blur.pack(1, np.zeros((480, 640), np.float32)[:, ::2])
    assert str(caught.value) == (
        "blur(): argument 2 is declared mdspan<float, dextents<int, 2>, layout_right>, which needs a "
        "C-contiguous array, but this numpy.ndarray (float32, shape (480, 320), strides (2560, 8) bytes) "
        "skips elements along axis 1.\n"
        "Declare it cuda_mdspan::view<float, 2> to take any strides, or pass a contiguous array."
    )


def test_a_refusal_is_a_type_error_and_leaves_the_kernel_usable(blur):
    before = blur.pack(1, MATRIX)
    with pytest.raises(TypeError):
        blur.pack(2, MATRIX[0])
    assert blur.pack(1, MATRIX) == before


@pytest.mark.parametrize(
    ("args", "fault"),
    [((1,), "1 was given"), ((1, MATRIX, 2), "3 were given"), (((1, MATRIX),), "given.\nPass .* one by one")],
)
def test_a_wrong_count_shows_the_signature(blur, args, fault):
    with pytest.raises(
        cm.ArgumentError, match=rf"blur\(float, mdspan<.*>\) takes 2 arguments, but .*{fault}"
    ):
        blur.pack(*args)


def test_a_closed_buffer_is_refused():
    closed = buffer()
    closed.close()
    assert "has been closed" in refusal("float*", closed)


def test_a_sparse_matrix_is_told_to_become_dense():
    sparse = pytest.importorskip("scipy.sparse")
    assert "x.toarray()" in refusal(INPUT, sparse.csr_array(MATRIX))


@pytest.mark.parametrize(("declared", "message"), UNFILLABLE.items())
def test_a_type_that_cannot_be_filled_is_refused_when_the_kernel_is_fetched(declared, message):
    with pytest.raises(cm.CompileError, match=rf"k\d+\(\): parameter 1 .*{message}"):
        KERNELS[declared]


@pytest.mark.parametrize(("index", "limit"), INDEX_LIMITS.items())
@pytest.mark.parametrize(
    ("rule", "make"),
    [
        ("extents", lambda n: Described((0, n), typestr="|i1")),
        ("distance", lambda n: Described((2, 1), (n, 0), "|i1")),
        ("distance", lambda n: Described((2, 3), (n - 6, 3), "|i1")),
    ],
    ids=["extent", "stride", "distance"],
)
def test_the_index_type_is_used_up_to_its_last_value(index, limit, rule, make):
    declared = f"view<const char, 2, {index}>"
    assert as_address(pack(declared, make(limit))[:8]) == 1 << 40
    assert re.search(f"{rule}.* at most {limit}.*\nDeclare a wider", refusal(declared, make(limit + 1)))


@pytest.mark.parametrize(("index", "limit"), INDEX_LIMITS.items())
def test_the_element_count_must_fit_though_no_offset_is_large(index, limit):
    declared = f"view<const char, 2, {index}>"
    assert as_address(pack(declared, Described((1, limit), (0, 0), "|i1"))[:8]) == 1 << 40
    assert "an element count" in refusal(declared, Described((2, (limit + 1) // 2), (0, 0), "|i1"))


def test_strides_of_opposite_signs_add_up_to_the_distance():
    declared = "view<const char, 2, signed char>"
    assert as_address(pack(declared, Described((2, 2), (-64, 63), "|i1"))[:8]) == 1 << 40
    assert "distance" in refusal(declared, Described((2, 2), (-64, 64), "|i1"))


def test_an_element_count_that_wraps_to_zero_is_refused():
    assert "an element count" in refusal(INPUT, Described((2**32, 2**32), (0, 0)))


@pytest.mark.parametrize("declared", [RIGHT, LEFT, STRIDE, OUTPUT, "float*"])
@pytest.mark.parametrize("address", [0, 3])
def test_the_address_and_strides_of_an_empty_array_cause_no_refusal(declared, address):
    assert pack(declared, Described((0, 3), (-7, 0), address=address))[:8] == bytes(8)


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        *((declared, MATRIX[2:3]) for declared in (RIGHT, LEFT, STRIDE, OUTPUT, "float*")),
        (LEFT, MATRIX[0][:, None]),
        ("const float*", READ_ONLY),
        (INPUT, np.broadcast_to(MATRIX[0], (4, 6))),
        ("long*", np.zeros(1, np.longlong)),
        ("long long*", np.zeros(1, np.int64)),
        ("char*", np.zeros(1, np.int8)),
        ("char*", np.zeros(1, np.uint8)),
        ("float**", np.zeros(1, np.uintp)),
        ("float2*", np.zeros(1, np.complex64)),
        ("float3*", np.zeros(1, [("position", "f4", 3)])),
        ("Pair*", np.zeros(1, np.dtype("i1,i4", align=True))),
        ("void*", np.zeros(1, "M8[s]")),
    ],
)
def test_what_the_rules_allow_is_taken_in_place(declared, value):
    assert as_address(pack(declared, value)[:8]) == value.ctypes.data


@pytest.mark.parametrize("declared", ["float*", "void*", "Pair*"])
def test_any_pointer_takes_a_buffer(declared):
    assert as_address(pack(declared, buffer())) == 4096


@pytest.fixture
def on_cpu():
    return module("__global__ void two(float*, float*) {}", "cpu")


def test_the_cpu_target_refuses_a_device_array(on_cpu):
    with pytest.raises(cm.ArgumentError, match=r"argument 2 .* is a device array.*\nPass a host array"):
        on_cpu.get_kernel("two")[1, 1](MATRIX, Described((1,)))


def test_an_input_of_another_graph_is_refused(on_cpu):
    first, second = cm.Graph(), cm.Graph()
    with pytest.raises(cm.ArgumentError, match=r"argument 2.* belongs to a Graph.*\nPass its value"):
        on_cpu.get_kernel("two")[1, 1, second](MATRIX, first.input(MATRIX))


def test_an_array_input_keeps_its_shape(on_cpu):
    graph = cm.Graph()
    x = graph.input(MATRIX)
    on_cpu.get_kernel("two")[1, 1, graph](x, None)
    with pytest.raises(cm.ArgumentError, match=r"shape \(6,\).* cannot replace .*\n.*record another graph"):
        x.set(MATRIX[0])


def test_device_code_cannot_keep_the_address_of_a_host_array():
    with pytest.raises(cm.ArgumentError, match=r"cannot keep its address.\nPass a device array"):
        module("__device__ float* kept;").set_global("kept", MATRIX)
