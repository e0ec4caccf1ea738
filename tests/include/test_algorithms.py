"""<cuda_mdspan/mdspan.cuh> against NumPy, over shapes, strides, grids and blocks."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import GEOMETRIES, lay_out, layouts, permutations
from support import HEADER, all_loops, module, to_numpy

# Apart, since each instantiation compiles its module's plain kernels again.
TEMPLATES = """
template <size_t N> __global__ void visit(view<int, N> count, view<long long, N, int> place) {
  for_each_index(count.extents(), [&](auto... i) {
    atomicAdd(&count(i...), 1);
    long long digits = 0;
    ((digits = 1000 * digits + i), ...);
    place(i...) = digits;
  });
}
template <size_t N> __global__ void visit_as_stored(view<int, N> count, view<long long, N> thread) {
  for_each_index(thread, [&](auto... i) {
    atomicAdd(&count(i...), 1);
    thread(i...) = threadIdx.x + blockDim.x * blockIdx.x;
  });
}
template <class Out, class In, size_t N> __global__ void convert(view<Out, N> out, view<const In, N> x) {
  transform(out, [](In v) { return Out(v + In(1)); }, x);
}
template <class Out, class A, class B, size_t N>
__global__ void combine(view<Out, N> out, view<const A, N> a, view<const B, N> b) {
  transform(out, [](A x, B y) { return Out(2 * float(x) - float(y)); }, a, b);
}
template <class T, class In, size_t N> __global__ void total(view<T, 0> out, view<const In, N> x) {
  transform_reduce(out, [](T a, T b) { return a + b; }, 0, [](In v) { return T(v); }, x);
}
template <class T, class In, size_t N> __global__ void totals(view<T, N> out, view<const In, N> x) {
  transform_reduce(out, [](T a, T b) { return a + b; }, 0, [](In v) { return T(v); }, x);
}
"""
PLAIN = """
namespace cs = cuda::std;
__global__ void farthest_along(view<double, 3> out, view<const float, 3> x, view<const signed char, 3> y) {
  const auto larger = [](double a, double b) { return a > b ? a : b; };
  transform_reduce(out, larger, -1e300, [](float a, signed char b) { return a - b; }, x, y);
  transform_reduce(out, larger, -1e300, [](signed char b) { return b - 20; }, y);
}
__global__ void farthest(view<double, 0> out, view<const float, 2> x, view<const short, 2> y) {
  transform_reduce(out, [](double a, double b) { return a > b ? a : b; }, -1e300,
                   [](float a, short b) { return a - b; }, x, y);
}
__global__ void other_layouts(f_view<float3, 2, int> out, c_view<const float, 2, unsigned short> x,
                              cs::mdspan<int, cs::extents<int, 40, 30>, cs::layout_stride> ones) {
  transform(out, [](float v) { return float3{v, 2 * v, 3 * v}; }, x);
  transform(ones, [] { return 1; });
}
struct Point { const float x, y; __device__ Point(float x, float y) : x(x), y(y) {} };
__global__ void areas(view<float, 2> out, view<const Point, 2> points) {
  transform(out, [](const Point& p) { return p.x * p.y; }, points);
}
struct Copied { short v; Copied() = default; __device__ Copied(const Copied& other) : v(other.v) {} };
__global__ void odd_elements(view<uchar3, 2> out, view<const uchar3, 2> x, view<const Copied, 2> y) {
  transform(out, [](uchar3 p, const Copied& q) { return make_uchar3(p.z, p.y + q.v, p.x); }, x, y);
}
__global__ void negate(view<signed char, 2> out, view<const signed char, 2> x) {
  transform(out, [](signed char v) { return -v; }, x);
}
__global__ void cut(view<const int, 3> x, view<int, 2> out, c_view<int, 1> tail) {
  auto part = subview(x, cs::pair{1, 3}, 2, cs::strided_slice<int, int, int>{1, 5, 2});
  for_each_index(part.extents(), [&](auto i, auto j) { out(i, j) = part(i, j); });
  view<int, 1> converted = tail;
  subview(converted, cs::full_extent)(0) = subview(x, 3, 0, 1)();
  tail(1) = subview(x, cs::pair{4, 4}, 0, cs::full_extent).size();
}
"""


def kernel(name, target="cuda", has_all_loops=True):
    source, only_sums = (PLAIN, False) if f" {name}(" in PLAIN else (TEMPLATES, True)
    loops = all_loops(only_sums) * has_all_loops
    return module(f"#include <cuda_fp16.h>\n{HEADER}{loops}{source}", target, specialize=False).get_kernel(
        name
    )


@pytest.fixture(scope="module")
def get(target):
    return functools.partial(kernel, target=target)


@pytest.mark.parametrize("rank", [0, 1, 3])
@settings(max_examples=25)
@given(data=st.data(), geometry=GEOMETRIES)
def test_for_each_index_visits_each_index_once(get, xp, rank, data, geometry):
    shape, _ = data.draw(layouts(rank, 1))
    count, place = xp.zeros(shape, np.int32), xp.zeros(shape, np.int64)
    get("visit")[geometry](count, place)
    assert (to_numpy(count) == 1).all()
    expected = sum(index * 1000 ** (rank - 1 - axis) for axis, index in enumerate(np.indices(shape)))
    np.testing.assert_array_equal(to_numpy(place), expected)


@settings(max_examples=25)
@given(laid=layouts(3, 1), geometry=st.sampled_from([(1, 7), (3, 32), (40, 300)]))
def test_for_each_index_takes_an_array_in_the_order_of_its_memory(get, xp, laid, geometry):
    shape, (way,) = laid
    count, (thread, _) = xp.zeros(shape, np.int32), lay_out(xp, shape, way, np.int64)
    get("visit_as_stored")[geometry](count, thread)
    assert (to_numpy(count) == 1).all()
    stored = to_numpy(thread).transpose(way[0]).ravel()
    np.testing.assert_array_equal(stored, np.arange(stored.size) % np.prod(geometry))


@pytest.mark.parametrize(
    ("rank", "dtypes"), [(2, "u1 u1"), (3, "u1 u1"), (3, "f4 u1"), (4, "i2 f8"), (6, "i2 i2")]
)
@settings(max_examples=60)
@given(data=st.data(), geometry=GEOMETRIES)
def test_transform_moves_narrow_elements_between_any_layouts(get, xp, rank, dtypes, data, geometry):
    shape, ways = data.draw(layouts(rank, 2))
    out, memory = lay_out(xp, shape, ways[0], dtypes.split()[0], 1)
    x, _ = lay_out(xp, shape, ways[1], dtypes.split()[1], 2)
    get("convert")[geometry](out, x)
    expected, expected_memory = lay_out(np, shape, ways[0], out.dtype, 1)
    expected[...] = to_numpy(x) + 1
    np.testing.assert_array_equal(to_numpy(memory), expected_memory)


@pytest.mark.parametrize(
    ("name", "rank", "dtypes"),
    [("convert", 3, "u1 u1"), ("convert", 4, "i2 f8"), ("convert", 6, "i2 i2"), ("combine", 4, "i4 f8 f4")],
)
@settings(max_examples=40)
@given(data=st.data(), geometry=st.tuples(st.sampled_from([1, 3]), st.sampled_from([7, 32, 100])))
def test_transform_permutes_the_axes_of_arrays_without_gaps(get, xp, name, rank, dtypes, data, geometry):
    shape, ways = data.draw(permutations(rank, len(dtypes.split())))

    def arrays(library):
        return zip(*map(lay_out, [library] * 3, [shape] * 3, ways, dtypes.split(), range(3)), strict=True)

    args, (memory, *_) = arrays(xp)
    get(name)[geometry](*args)
    (out, a, *b), (expected, *_) = arrays(np)
    out[...] = 2 * a - b[0] if b else a + 1
    np.testing.assert_array_equal(to_numpy(memory), expected)


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
@pytest.mark.parametrize("geometry", [(1, 32), (3, 100)])
def test_wide_elements_cross_short_axes_that_lie_far_apart(get, xp, order, geometry):
    """Wide elements with short axes go through tiles only when they lie this far apart."""
    rng = np.random.default_rng(0)
    a = xp.asarray(rng.integers(0, 99, (15, 13, 14, 9)), "f8").transpose(3, *order)
    b = xp.asarray(rng.integers(0, 99, a.shape[::-1]), "f4").T
    out = xp.zeros(a.shape, "i4")
    get("combine")[geometry](out, a, b)
    np.testing.assert_array_equal(to_numpy(out), 2 * to_numpy(a) - to_numpy(b))


@pytest.mark.parametrize(("rank", "dtype"), [(2, "u1"), (6, "i2"), (2, "f4")])
@pytest.mark.parametrize(("rows", "offset"), [(301, 0), (252, 1), (252, 4), (132, 0)])
def test_a_transposed_array_has_rows_of_any_length_at_any_address(get, xp, rank, dtype, rows, offset):
    axes = (None,) * (rank - 2)
    for length in (29, 100, 128, 222, 223, 224, 225, 252, 256, 257, 313, 314, 320, 1001):
        x = np.random.default_rng(0).integers(0, 255, (length, rows)).astype(dtype)
        memory = xp.zeros(x.size + 5, dtype)
        out = memory[offset : offset + x.size].reshape(rows, length)
        get("convert")[3, 64](out[axes], xp.asarray(x).T[axes])
        np.testing.assert_array_equal(to_numpy(memory), np.pad(x.T.ravel() + 1, (offset, 5 - offset)))


@pytest.mark.parametrize("geometry", [(1, 7), (3, 100), (40, 256)])
@pytest.mark.parametrize(("rank", "dtypes"), [(3, "u1 u1"), (3, "f4 u1"), (4, "i2 f8"), (6, "i2 i2")])
def test_transform_turns_cells_where_both_sides_are_whole_packs(get, xp, rank, dtypes, geometry):
    rng, axes = np.random.default_rng(0), (None,) * (rank - 3)
    for shape in [
        (2, 32, 48),
        (3, 144, 40),
        (1, 272, 136),
        (5, 48, 3),
        (3, 1040, 3),
        (48, 3, 16),
        (32, 5, 3),
    ]:
        x = rng.integers(0, 99, shape).astype(dtypes.split()[1])
        for order in [(0, 2, 1), (2, 0, 1), (1, 2, 0), (2, 1, 0)]:
            memory = xp.zeros(x.size + 32, dtypes.split()[0])
            out = memory[16:-16].reshape(x.transpose(order).shape)
            get("convert")[geometry](out[axes], xp.asarray(x).transpose(order)[axes])
            np.testing.assert_array_equal(to_numpy(memory), np.pad(x.transpose(order).ravel() + 1, 16))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(3, 1777, 1601), (2100, 67, 67), (40_000, 16, 16), (9, 1024, 1028)])
def test_the_algorithms_reach_every_element_with_a_full_grid(cupy, shape):
    x = cupy.asarray(np.random.default_rng(0).integers(0, 200, shape, np.uint8))
    for order in [(0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]:
        out = cupy.zeros(x.transpose(order).shape, np.uint8)
        kernel("convert").grid_stride()(out, x.transpose(order))
        assert (out == x.transpose(order) + 1).all()
    values = (x[None] % 4).astype(np.float16)
    for axes in [(1,), (2,), (3,), (1, 3)]:
        expected = values.sum(axes, np.float32, keepdims=True)
        out = cupy.zeros_like(expected)
        kernel("totals").grid_stride()(out, values)
        assert (out == expected).all()


@pytest.mark.parametrize(
    ("rank", "dtypes"),
    [(0, "f4 f4 f4"), (1, "f4 u1 f2"), (2, "f2 f2 f2"), (2, "f8 i2 f4"), (3, "f4 f4 f4"), (4, "i4 f8 f4")],
)
@settings(max_examples=40)
@given(data=st.data(), geometry=GEOMETRIES, in_place=st.booleans())
def test_transform_equals_numpy_and_writes_nothing_else(get, xp, rank, dtypes, data, geometry, in_place):
    shape, ways = data.draw(layouts(rank, 3))
    dtypes = dtypes.split()

    def arrays(library):
        (out, memory), (a, _), (b, _) = (lay_out(library, shape, ways[k], dtypes[k], k) for k in range(3))
        return memory, out, out if in_place and dtypes[0] == dtypes[1] else a, b

    memory, *args = arrays(xp)
    get("combine", has_all_loops=rank != 3)[geometry](*args)
    expected, out, a, b = arrays(np)
    out[...] = 2 * a.astype(np.float32) - b
    np.testing.assert_array_equal(to_numpy(memory), expected)


@pytest.mark.parametrize("geometry", [(2, 64), (200, 256)])
@pytest.mark.parametrize("width", [70, 72, 1001])
@pytest.mark.parametrize(("rank", "dtype"), [(3, "f4"), (2, "f2")])
def test_transform_takes_broadcast_inputs(get, xp, rank, dtype, width, geometry):
    shape = (50, 2, width)[:: 4 - rank]
    row, column = np.arange(width, dtype=dtype), np.arange(50, dtype=dtype).reshape(-1, *[1] * (rank - 1))
    out = xp.zeros(shape, dtype)
    get("combine")[geometry](out, *(xp.broadcast_to(xp.asarray(x), shape) for x in (row, column)))
    np.testing.assert_array_equal(to_numpy(out), np.broadcast_to(2 * row - column, shape))


@pytest.mark.parametrize("shape", [(301, 130), (3010, 13)])
def test_transposes_take_elements_of_three_bytes_and_those_that_copy_themselves(get, xp, shape):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 99, (*shape, 3), np.uint8), rng.integers(0, 99, shape, np.int16)
    out = xp.zeros((*shape[::-1], 3), np.uint8)
    get("odd_elements")[3, 64](out, xp.asarray(x).swapaxes(0, 1), xp.asarray(y).T)
    np.testing.assert_array_equal(to_numpy(out).swapaxes(0, 1), x[..., ::-1] + y[..., None] * [0, 1, 0])


def test_transform_takes_the_standard_layouts_and_any_element(get, xp):
    x = np.arange(1200, dtype=np.float32).reshape(40, 30)
    out, ones = xp.zeros((30, 40, 3), np.float32).transpose(1, 0, 2), xp.zeros((40, 60), np.int32)
    get("other_layouts")[3, 64](out, xp.asarray(x), ones[:, ::2])
    np.testing.assert_array_equal(to_numpy(out), x[..., None] * [1, 2, 3])
    np.testing.assert_array_equal(to_numpy(ones), np.tile([1, 0], (40, 30)))


@pytest.mark.parametrize("cut", [np.s_[:], np.s_[:, ::-1]])
def test_an_inputs_elements_need_only_be_copyable(get, xp, cut):
    x = np.arange(120, dtype=np.float32).reshape(6, 10, 2)
    out = xp.zeros((6, 10), np.float32)
    get("areas")[2, 32](out, x.view([("x", "f4"), ("y", "f4")])[..., 0][cut])
    np.testing.assert_array_equal(to_numpy(out), x.prod(axis=2)[cut])


@pytest.mark.parametrize(("rank", "dtypes"), [(0, "f4 f4"), (1, "i8 u1"), (3, "f4 f2"), (4, "f8 f8")])
@settings(max_examples=30)
@given(data=st.data(), geometry=GEOMETRIES)
def test_transform_reduce_adds_to_what_was_there(get, xp, rank, dtypes, data, geometry):
    shape, (way,) = data.draw(layouts(rank, 1))
    out, (x, _) = xp.full((), 5, dtypes.split()[0]), lay_out(xp, shape, way, dtypes.split()[1])
    get("total")[geometry](out, x)
    assert to_numpy(out) == 5 + to_numpy(x).sum(dtype=np.float64)


@settings(max_examples=30)
@given(laid=layouts(2, 2), geometry=GEOMETRIES)
def test_transform_reduce_takes_several_inputs_and_any_operation(get, xp, laid, geometry):
    shape, ways = laid
    (x, _), (y, _) = lay_out(xp, shape, ways[0], "f4", 1), lay_out(xp, shape, ways[1], "i2", 2)
    out = xp.full((), -np.inf)
    get("farthest")[geometry](out, x, y)
    assert to_numpy(out) == (to_numpy(x) - to_numpy(y)).max()


@pytest.mark.parametrize(
    ("rank", "dtypes", "has_all"), [(2, "i8 i1", True), (4, "f4 f2", True), (4, "f4 f2", False)]
)
@settings(max_examples=80)
@given(data=st.data(), geometry=GEOMETRIES)
def test_transform_reduce_adds_along_any_axes(get, xp, rank, dtypes, has_all, data, geometry):
    shape, ways = data.draw(layouts(rank, 2))
    axes = tuple(data.draw(st.sets(st.integers(0, rank - 1))))
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
    out, memory = lay_out(xp, kept, ways[0], dtypes.split()[0], 1)
    x, _ = lay_out(xp, shape, ways[1], dtypes.split()[1], 2)
    get("totals", has_all_loops=has_all)[geometry](out, x)
    expected, expected_memory = lay_out(np, kept, ways[0], out.dtype, 1)
    expected += to_numpy(x).sum(axes, out.dtype, keepdims=True)
    np.testing.assert_array_equal(to_numpy(memory), expected_memory)


@pytest.mark.parametrize("geometry", [(1, 32), (7, 64), (40, 32)])
@pytest.mark.parametrize("order", "CF")
def test_every_element_of_a_line_counts_once_whatever_its_length(get, xp, geometry, order):
    for length in (8, 9, 16, 31, 32, 33, 85, 511, 512, 513, 2049):
        x = np.random.default_rng(length).integers(-99, 99, (67, length)).astype(np.int8, order)
        out = xp.ones((67, 1), np.int64)
        get("totals")[geometry](out, xp.asarray(x))
        np.testing.assert_array_equal(to_numpy(out), 1 + x.sum(1, keepdims=True))


@pytest.mark.parametrize("geometry", [(1, 7), (3, 100), (40, 256)])
@pytest.mark.parametrize("shape", [(3, 5, 2, 264), (2, 9, 3, 129), (40, 3, 12, 8), (1, 2, 1, 4100)])
def test_sums_take_rows_in_packs_at_any_address(get, xp, geometry, shape):
    for offset, axes in itertools.product((0, 3), [(3,), (0, 3), (1, 3), (0, 2, 3), (0,), (1,), (0, 2)]):
        memory = np.random.default_rng(offset).integers(0, 9, offset + np.prod(shape)).astype(np.float16)
        expected = memory[offset:].reshape(shape).sum(axes, np.float32, keepdims=True)
        out = xp.ones(expected.shape, np.float32)
        get("totals")[geometry](out, xp.asarray(memory)[offset:].reshape(shape))
        np.testing.assert_array_equal(to_numpy(out), expected + 1)


@settings(max_examples=50)
@given(laid=layouts(3, 2), kept=st.tuples(*[st.booleans()] * 3), repeats=st.booleans(), geometry=GEOMETRIES)
def test_reductions_along_axes_take_several_inputs_and_may_share_an_output(
    get, xp, laid, kept, repeats, geometry
):
    shape, ways = laid
    (x, _), (y, _) = lay_out(xp, shape, ways[0], "f4", 1), lay_out(xp, shape, ways[1], "i1", 2)
    x = xp.broadcast_to(x[:, :1], shape) if repeats else x
    out = xp.full(np.where(kept, shape, 1).tolist(), -np.inf)
    get("farthest_along")[geometry](out, x, y)
    values = np.maximum(to_numpy(x) - to_numpy(y), to_numpy(y) - 20)
    axes = tuple(axis for axis in range(3) if not kept[axis])
    np.testing.assert_array_equal(to_numpy(out), values.max(axes, keepdims=True, initial=-np.inf))


@pytest.mark.parametrize("blocks", [4097, 9001])
def test_transform_reduce_counts_each_element_once_in_a_grid_of_thousands(get, xp, blocks):
    x, out = np.random.default_rng(0).integers(0, 256, 700_001).astype(np.uint8), xp.zeros((), np.int64)
    get("total")[blocks, 2](out, xp.asarray(x))
    assert to_numpy(out) == x.sum(dtype=np.int64)


@pytest.fixture(scope="module")
def table(xp):
    """4.5 GB."""
    return xp.empty((67, 1 << 26), np.int8)


@pytest.mark.parametrize("geometry", [(1, 64), (3, 32), (40, 32), (11, 7)])
@pytest.mark.parametrize("cut", [np.s_[:, 1:301], np.s_[::-1, 600:0:-2]])
@pytest.mark.parametrize("order", "CF")
def test_a_thin_slice_may_reach_beyond_32_bits(get, xp, table, geometry, cut, order):
    table[:, :700] = 0
    x = np.random.default_rng(0).integers(-100, 100, (67, 300)).astype(np.int8, order)
    total = xp.zeros((), np.int64)
    get("negate")[geometry](table[cut], xp.asarray(x))
    get("total")[geometry](total, table[cut])
    expected = np.zeros((67, 700), np.int8)
    expected[cut] = -x
    np.testing.assert_array_equal(to_numpy(table[:, :700]), expected)
    assert to_numpy(total) == expected.sum()
    for axis in (0, 1):
        totals = xp.zeros_like(table[cut].sum(axis, np.int64, keepdims=True))
        get("totals")[geometry](totals, table[cut])
        np.testing.assert_array_equal(to_numpy(totals), expected[cut].sum(axis, keepdims=True))


@pytest.mark.parametrize("step", [31, 32, 64, -32, -64])
def test_a_stride_may_be_a_multiple_of_2_to_the_31(get, xp, table, step):
    table[:, :40] = 0
    expected = np.zeros((67, 40), np.int8)
    expected[::step] = np.arange(expected[::step].size).reshape(-1, 40)
    get("negate")[4, 32](table[::step, :40], xp.asarray(-expected[::step]))
    np.testing.assert_array_equal(to_numpy(table[:, :40]), expected)


def test_subview_slices_as_numpy_does(get, xp):
    x = np.arange(4 * 5 * 6, dtype=np.int32).reshape(6, 5, 4)
    out, tail = xp.zeros((2, 3), np.int32), xp.ones(2, np.int32)
    get("cut")[1, 1](xp.asarray(x).T[::-1], out, tail)
    np.testing.assert_array_equal(to_numpy(out), x.T[::-1][1:3, 2, 1:6:2])
    assert to_numpy(tail).tolist() == [x.T[::-1][3, 0, 1], 0]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "cut", [lambda x: x, lambda x: x.T, lambda x: x[::-1]], ids=["dense", "tiled", "strided"]
)
def test_the_algorithms_reach_beyond_32_bits(cupy, cut):
    side = 46_400
    x = cupy.zeros((side, side), np.int8)
    x[-1, :3], x[5, -1] = cupy.array([1, 2, 3]), 4
    out, total = cupy.ones_like(x), cupy.zeros((), np.int64)
    kernel("negate").grid_stride(x.size)(cut(out), x)
    kernel("total").grid_stride(x.size)(total, out[:, 1:])
    assert (cut(out)[-1, :4].tolist(), cut(out)[5, -1]) == ([-1, -2, -3, 0], -4)
    assert total == -10 - out[:, 0].sum()
    columns = cupy.zeros((1, side), np.int64)
    kernel("totals").grid_stride()(columns, cut(out))
    assert (columns[0, :4].tolist(), columns[0, -1], columns.sum()) == ([-1, -2, -3, 0], -4, -10)
