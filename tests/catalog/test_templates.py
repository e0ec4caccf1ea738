"""Template arguments come from the call."""

import logging
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support import HEADER, module, needs_cuda, to_numpy

import cuda_mdspan as cm

POINTERS = """
template <class T> __global__ void fill(T* out, T value) { out[threadIdx.x] = value; }
template <class T> __global__ void copy(const T* in, T* out) { *out = *in; }
template <class In, class Out> __global__ void convert(In* in, Out* out) { *out = *in; }
template <class T> __global__ void pair(T a, T b) {}
template <class T, int N> __global__ void repeat(T* out) { *out = N; }
template <int N, class T> __global__ void tile(T* out) { *out = N; }
template <class T, int N = 16, bool Twice = true> __global__ void usual(T* out) { *out = Twice ? 2 * N : N; }
template <class T, int = 1, class I = char, class Sum = I, class J = char>
__global__ void chained(T* out, I i, J j) { *out = sizeof(Sum); }
template <int N = 3> __global__ void closed(int* out) { *out = N; }
template <class... Ts> __global__ void many(Ts... values) {}
namespace ns { template <class T> using pointer = T*;
template <class T> __global__ void aliased(pointer<T> x) {} }
#define MAKE(name) template <typename Real> __global__ void name(Real* x) {}
MAKE(generated)
template <class T> __global__ void picky(T* x) {
  static_assert(sizeof(T) == 4, "four bytes only");
}
"""
ARRAYS = (
    HEADER
    + """
namespace cs = cuda::std;
template <class T, size_t N, class I>
__global__ void scale(view<const T, N, I> x, view<T, N, I> y, T a) {
  for_each_index(y.extents(), [&](auto... i) { y(i...) = a * x(i...); });
}
template <class T, class E, class L> __global__ void any(cs::mdspan<T, E, L> x) {}
template <class T, size_t R, size_t C> __global__ void fixed(cs::mdspan<T, cs::extents<int, R, C>> x) {}
template <class In> __global__ void whole(In x, typename In::value_type value) {}
template <class T, cs::enable_if_t<cs::is_floating_point_v<T>, int> = 0> __global__ void real(T* x) {}
"""
)
MATRIX = np.zeros((4, 6), "float32")


def chosen(source, name, *args, target="cuda"):
    return str(module(source, target).get_kernel(name).specialize(*args).signature)


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def pretend(shape, strides):
    """An array that is only described, for sizes that would not fit in memory."""
    return SimpleNamespace(
        __array_interface__=MATRIX.__array_interface__ | {"shape": shape, "strides": strides}
    )


def test_each_element_type_runs_its_own_instantiation(target, xp):
    kernel = module(POINTERS, target).get_kernel("fill")
    for dtype in ("float32", "int8", "float64", "float32"):
        out = xp.zeros(3, dtype)
        kernel[1, 3](out, 7)
        assert to_numpy(out).tolist() == [7, 7, 7]


def test_one_kernel_serves_any_rank_and_strides(target, xp):
    kernel = module(ARRAYS, target).get_kernel("scale")
    for x in (xp.arange(24.0)[::-3], xp.arange(24, dtype="float32").reshape(2, 3, 4).T):
        y = xp.zeros(x.shape, x.dtype)
        kernel[2, 8](x, y, 0.5)
        np.testing.assert_array_equal(to_numpy(y), 0.5 * to_numpy(x))


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("repeat<auto, 3>", (), 3),
        ("tile<32>", (), 32),
        ("usual", (), 32),
        ("usual<auto, 5>", (), 10),
        ("usual<auto, 5, false>", (), 5),
        ("closed", (), 3),
        ("chained", (np.int64(1), np.int16(1)), 8),
    ],
)
def test_given_inferred_and_default_arguments_mix(target, xp, name, args, expected):
    out = xp.zeros(1, "int32")
    module(POINTERS, target).get_kernel(name)[1, 1](out, *args)
    assert to_numpy(out)[0] == expected


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("bool", "bool"),
        ("uint16", "unsigned short"),
        ("float16", "__half"),
        ("complex64", "cuda::std::complex<float>"),
    ],
)
def test_an_element_type_brings_its_own_header(dtype, expected):
    assert chosen(POINTERS, "generated", np.zeros(1, dtype)) == f"{expected}*"


@pytest.mark.parametrize("scalar", [2, 2.0, np.float64(2)])
def test_arrays_decide_before_scalars(scalar):
    assert chosen(POINTERS, "fill", MATRIX, scalar) == "float*, float"


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (1, 2, "int"),
        (1, 2**40, "long long"),
        (1, 2.0, "double"),
        (np.float32(1), 2.0, "float"),
        (True, False, "bool"),
    ],
)
def test_scalars_decide_among_themselves(a, b, expected):
    assert chosen(POINTERS, "pair", a, b) == f"{expected}, {expected}"


def test_a_float_is_not_cut_to_fit_an_inferred_integer():
    with pytest.raises(cm.ArgumentError, match="argument 2"):
        module(POINTERS).get_kernel("fill").pack(np.zeros(1, "int32"), 2.5)


def test_a_read_only_array_makes_its_element_const():
    assert chosen(POINTERS, "convert", MATRIX, MATRIX) == "float*, float*"
    assert chosen(POINTERS, "convert", frozen(MATRIX), MATRIX) == "const float*, float*"


def test_a_read_only_array_is_refused_where_the_kernel_writes(target):
    with pytest.raises(cm.ArgumentError, match=r"argument 2 .*read-only"):
        module(POINTERS, target).get_kernel("convert").pack(MATRIX, frozen(MATRIX))


@pytest.mark.parametrize("name", ["ns::aliased", "generated"])
def test_inference_sees_through_aliases_namespaces_and_macros(target, name):
    assert chosen(POINTERS, name, MATRIX, target=target) == "float*"


def test_a_parameter_pack_takes_its_length_from_the_call():
    assert chosen(POINTERS, "many", 1, 2.0, np.float32(3)) == "int, double, float"


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (MATRIX, "mdspan<float, dextents<int, 2>, layout_right>"),
        (MATRIX.T, "mdspan<float, dextents<int, 2>, layout_left>"),
        (MATRIX[::-1], "cuda_mdspan::view<float, 2, int>"),
        (np.broadcast_to(MATRIX, (2, 4, 6)), "cuda_mdspan::view<const float, 3, int>"),
        (MATRIX[0, 0, ...], "mdspan<float, dextents<int, 0>, layout_right>"),
    ],
    ids=["right", "left", "reversed", "broadcast", "rank 0"],
)
def test_extents_and_layout_follow_the_array(array, expected):
    assert chosen(ARRAYS, "any", array) == expected


def test_the_index_is_32_bits_only_where_everything_fits():
    assert (
        chosen(ARRAYS, "any", pretend((2**31 - 1,), (4,))) == "mdspan<float, dextents<int, 1>, layout_right>"
    )
    assert (
        chosen(ARRAYS, "any", pretend((2**31,), (4,)))
        == "mdspan<float, dextents<long long, 1>, layout_right>"
    )
    assert chosen(ARRAYS, "any", pretend((2,), (2**33,))) == "cuda_mdspan::view<float, 1>"


def test_static_extents_follow_each_shape():
    assert chosen(ARRAYS, "fixed", MATRIX) == "mdspan<float, extents<int, 4, 6>, layout_right>"
    assert chosen(ARRAYS, "fixed", MATRIX[:2]) == "mdspan<float, extents<int, 2, 6>, layout_right>"


def test_a_parameter_may_be_a_whole_array_type():
    assert chosen(ARRAYS, "whole", MATRIX.T, 1) == "mdspan<float, dextents<int, 2>, layout_left>, float"


def test_a_constrained_template_is_inferred():
    assert chosen(ARRAYS, "real", MATRIX) == "float*"


def test_a_conflict_names_both_arguments(target):
    with pytest.raises(cm.ArgumentError, match="T is float from argument 1 and double from argument 2"):
        module(POINTERS, target).get_kernel("copy").specialize(MATRIX, np.zeros(1))


def test_ranks_that_disagree_are_a_conflict():
    with pytest.raises(cm.ArgumentError, match="N is 2 from argument 1 and 1 from argument 2"):
        chosen(ARRAYS, "scale", MATRIX, MATRIX[0], 1)


@pytest.mark.parametrize(("name", "example"), [("repeat", "repeat<auto, N>"), ("tile", "tile<N>")])
def test_what_cannot_be_inferred_shows_how_to_give_it(name, example):
    with pytest.raises(cm.ArgumentError, match=rf"N cannot be inferred.*\n.*get_kernel\('{example}'\)"):
        chosen(POINTERS, name, MATRIX)


def test_a_wrong_number_of_arguments_is_refused():
    with pytest.raises(cm.ArgumentError, match="takes 2 arguments, but 1 were given"):
        chosen(POINTERS, "fill", MATRIX)


def test_a_failed_instantiation_shows_the_users_line_and_leaves_the_kernel_usable(target):
    with pytest.raises(cm.CompileError, match=r"kernel\.cu[(:]\d+.*four bytes only") as caught:
        chosen(POINTERS, "picky", np.zeros(1), target=target)
    assert caught.type is cm.CompileError
    assert "cuda_mdspan" not in str(caught.value)
    assert chosen(POINTERS, "picky", MATRIX, target=target) == "float*"


def test_a_template_has_no_signature_until_it_is_specialized():
    with pytest.raises(cm.Error, match="specialize"):
        _ = module(POINTERS).get_kernel("fill").signature


def test_a_specialized_kernel_infers_no_more():
    with pytest.raises(cm.ArgumentError, match="float64"):
        module(POINTERS).get_kernel("fill").specialize(MATRIX, 1).pack(np.zeros(1), 1)


def test_a_repeated_call_does_not_compile_again(caplog):
    kernel = module(POINTERS).get_kernel("fill")
    kernel.pack(MATRIX, 1)
    with caplog.at_level(logging.INFO, "cuda_mdspan"):
        kernel.pack(MATRIX, 1)
        kernel.pack(np.zeros(9, "float32"), 2.0)
    assert not caplog.records


def test_threads_that_share_a_template_each_get_their_instantiation():
    kernel = cm.Module(POINTERS).get_kernel("fill")
    dtypes = ["int8", "int16", "float32", "float64"] * 4
    with ThreadPoolExecutor(8) as pool:
        packed = list(pool.map(lambda dtype: kernel.pack(np.zeros(1, dtype), 3)[1], dtypes))
    assert packed == [np.array(3, dtype).tobytes() for dtype in dtypes]


@pytest.mark.parametrize("compiler", ["cuda", "cpu"])
def test_a_header_that_the_source_names_but_skips_is_still_supplied(compiler):
    source = "#if 0\n#include <cuda_fp16.h>\n#endif\ntemplate <class T, class U> __global__ void k(T*, U) {}"
    for name in ("k", "k<__half>"):
        assert chosen(source, name, np.zeros(1, "f2"), 1, target=compiler) == "__half*, int"


RANKS = (
    HEADER
    + """
#include <cuda_fp8.h>
enum level2 : int {};
template <size_t R> __global__ void fp8(view<__nv_fp8_e4m3, R> x) {}
template <size_t R> __global__ void levels(view<level2, R> x) {}
template <size_t R> __global__ void vectors(view<int2, R> x) {}
"""
)


@pytest.mark.parametrize(
    ("name", "dtype", "rank"), [("fp8", "float8_e4m3fn", 2), ("levels", "int32", 2), ("vectors", "int32", 1)]
)
def test_only_a_vector_type_takes_the_last_axis(name, dtype, rank):
    pytest.importorskip("ml_dtypes")
    assert chosen(RANKS, name, np.zeros((3, 2), dtype)).endswith(f", {rank}>")


@needs_cuda(12, 8)
@pytest.mark.parametrize("compiler", ["cuda", "cpu"])
def test_the_narrowest_types_are_elements_and_by_value_are_bytes(compiler):
    source = "#include <cuda_fp4.h>\n__global__ void k(__nv_fp8_e8m0*, __nv_fp4x2_e2m1*, __nv_fp8_e8m0) {}"
    elements = [str(each.element) for each in module(source, compiler).get_kernel("k").signature]
    assert elements == ["float8_e8m0fnu", "float4_e2m1fn_x2", "1-byte records"]


@needs_cuda(12, 8)
def test_a_scale_factor_is_inferred():
    scales = np.ones(2, pytest.importorskip("ml_dtypes").float8_e8m0fnu)
    assert chosen(POINTERS, "generated", scales) == "__nv_fp8_e8m0*"


def test_dates_are_named_as_the_cause_and_the_advice_works():
    dates = np.array(["2020-01-01"], "datetime64[s]")
    for name, args in (("generated", [dates]), ("pair", [dates[0]] * 2)):
        with pytest.raises(cm.ArgumentError, match=r"(?s)rgument 1.*datetime64.*x\.view\('int64'\)"):
            chosen(POINTERS, name, *args)
        assert chosen(POINTERS, name, *(each.view("int64") for each in args)).startswith("long long")
