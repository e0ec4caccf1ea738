"""`cm.output()` stands for a writable array that the launch allocates and returns."""

import functools
import sys
import tracemalloc

import numpy as np
import pytest
from cuda.core import Buffer, LaunchConfig
from gate import held
from shaped_kernels import COUNTED, WEIGHED, kernel
from support import HEADER, module, to_numpy

import cuda_mdspan as cm

CONFIG = LaunchConfig(grid=1, block=32)
GPU = pytest.mark.gpu


class Library:
    def __init__(self, name, target):
        self.name, self.module = name, pytest.importorskip(name)
        self.get = functools.partial(kernel, target=target)
        self.place = {"device": target} if name == "torch" else {}

    def array(self, values, dtype=np.float32):
        return self.module.asarray(np.array(values, dtype), **self.place)

    def dtype(self, name):
        return getattr(self.module, name)


@pytest.fixture(
    params=[
        ("numpy", "cpu"),
        ("torch", "cpu"),
        *(pytest.param((name, "cuda"), marks=GPU) for name in ("numpy", "cupy", "torch")),
    ],
    ids="-".join,
)
def library(request):
    return Library(*request.param)


@pytest.fixture
def get(target):
    return functools.partial(kernel, target=target)


def test_the_result_has_the_first_arrays_library_and_device_and_the_named_shape(library):
    a, b = np.arange(6).reshape(2, 3), np.arange(15).reshape(3, 5)
    first, matmul = library.array(a), library.get("matmul").forall(("n", "m"), block=(4, 4))
    c = matmul(first, b.astype(np.float32), cm.output())
    assert (type(c), c.device, c.dtype) == (type(first), first.device, first.dtype)
    np.testing.assert_array_equal(to_numpy(c), a @ b, strict=False)


def test_several_results_come_as_a_tuple_in_the_order_of_the_parameters(library):
    split, x, result = library.get("split")[1, 4], library.array([1.5, 2.25]), cm.output()
    for results in (split(result, x, result), split(rest=cm.output(), x=x, whole=cm.output())):
        whole, rest = results
        assert (type(results), type(whole), type(rest)) == (tuple, type(x), type(x))
        assert (whole.dtype, rest.dtype) == (library.dtype("int32"), library.dtype("float64"))
        assert (whole.tolist(), rest.tolist()) == ([1, 2], [0.5, 0.25])


def test_every_form_of_launch_returns_its_result_or_else_none(get, xp):
    add, x = get("add"), xp.ones(3, np.float32)
    for launcher in (
        add[1, 4],
        add.forall("n"),
        add.grid_stride(),
        functools.partial(cm.launch, None, CONFIG, add),
    ):
        out = launcher(x, x, cm.output())
        assert out.tolist() == [2] * 3
        assert launcher(x, x, out) is None


def test_each_call_allocates_anew(library):
    add, result = library.get("add")[1, 4], cm.output()
    results = [add(library.array([1] * n), library.array([n] * n), result) for n in (2, 2, 0, 3)]
    results[1] += 1
    assert [each.tolist() for each in results] == [[3, 3], [4, 4], [], [4, 4, 4]]


def test_the_order_is_that_of_the_layout(library):
    x = library.array(np.arange(12).reshape(3, 4))
    out = library.get("to_columns")[1, 32](x, cm.output((2, 3)))
    assert out.tolist() == [[0, 1, 2], [4, 5, 6]]
    assert (out.stride() == (1, 2)) if library.name == "torch" else out.flags.f_contiguous


def test_a_result_of_vectors_can_be_passed_on(library):
    swap = library.get("swap_xy")[1, 4]
    points = library.array([[1, 2], [3, 4], [5, 6]])
    swap(swap(points, cm.output())[::2], points[1:])
    assert points.tolist() == [[1, 2], [1, 2], [5, 6]]


def test_a_template_infers_the_dtype_or_is_given_it(library):
    x = library.array([1, 2, 3], np.int16)
    scaled = library.get("scale")[1, 4](x, 2, cm.output())
    assert (scaled.dtype, scaled.tolist()) == (x.dtype, [2, 4, 6])
    cast = library.get("cast")[1, 4](x, cm.output(dtype=library.dtype("float64")))
    assert (cast.dtype, cast.tolist()) == (library.dtype("float64"), [1, 2, 3])
    with pytest.raises(cm.ArgumentError, match="U"):
        library.get("cast")[1, 4](x, cm.output())


def test_shapes_give_the_result_of_a_pointer_and_of_any_rank(get, xp):
    x = xp.ones((2, 4, 3), np.float32)
    y = get("weigh", shapes=WEIGHED).grid_stride()(x, xp.arange(3, dtype=np.float32), cm.output())
    assert y.tolist() == [[[0, 1, 2]] * 4] * 2
    y = get("saxpy", shapes=COUNTED).forall("n")(a=2, x=x[0, 0], y=cm.output(fill=1))
    assert y.tolist() == [3] * 3
    assert get("saxpy")[1, 4](2, x, cm.output(3, fill=0), 2).tolist() == [2, 2, 0]


def test_a_result_starts_as_its_fill_which_is_left_alone(library):
    accumulate, x, start = library.get("accumulate"), library.array([1, 2, 3]), library.array([10, 20, 30])
    for _ in range(2):
        assert accumulate[1, 4](x, cm.output(fill=0.5)).tolist() == [1.5, 2.5, 3.5]
        assert accumulate[1, 4](x, cm.output(fill=start)).tolist() == [11, 22, 33]
    assert accumulate.forall(0)(x, cm.output(fill=7)).tolist() == [7] * 3


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("to_columns", lambda x: (x[None], cm.output())),
        ("to_columns", lambda x: (x[None], cm.output((3,)))),
        ("saxpy", lambda x: (1, x, cm.output(), 3)),
        ("saxpy", lambda x: (cm.output(()), x, x, 3)),
        ("add", lambda x: (x, cm.output(), x)),
        ("add", lambda x: (x, x, cm.output((4,)))),
        ("add", lambda x: (x, x, cm.output(dtype=np.float64))),
        ("add", lambda x: (x, x, cm.output(fill=x[:2]))),
        ("add", lambda x: (x, x, cm.output(fill="one"))),
        ("split", lambda x: (cm.output(fill=0.5), x, cm.output())),
    ],
    ids=[
        "no shape",
        "rank",
        "no count",
        "a number",
        "const",
        "extent",
        "dtype",
        "shape of fill",
        "text as fill",
        "fraction for int",
    ],
)
def test_what_cannot_be_derived_or_contradicts_the_signature_is_refused(get, xp, name, arguments):
    with pytest.raises(cm.ArgumentError):
        get(name)[1, 4](*arguments(xp.ones(3, np.float32)))


@pytest.mark.parametrize(
    "library",
    [("numpy", "cpu"), *(pytest.param((name, "cuda"), marks=GPU) for name in ("cupy", "torch"))],
    ids="-".join,
    indirect=True,
)
def test_a_refused_call_allocates_nothing_that_lasts(library):
    in_use = {
        "numpy": lambda: tracemalloc.get_traced_memory()[0],
        "cupy": lambda: library.module.get_default_memory_pool().used_bytes(),
        "torch": lambda: library.module.cuda.memory_allocated(),
    }[library.name]
    split, x = library.get("split"), library.array(np.ones(1 << 20))
    split.forall(0)(cm.output(fill=0), x, cm.output(fill=0))
    assert split.signature[0].name  # A refusal names the parameters, and the compile that finds them is kept.
    tracemalloc.start()
    try:
        before = in_use()
        for block, last in ((1, x), (1, cm.output((5,))), ((64, 64), cm.output())):
            with pytest.raises(cm.Error):
                split[1, block](cm.output(), x, last)
            assert in_use() - before < x.nbytes // 2
    finally:
        tracemalloc.stop()


def test_a_graph_allocates_once_and_fills_at_every_replay(get, xp):
    with cm.Graph() as graph:
        x = graph.input(xp.ones(3, np.float32))
        total = get("accumulate").forall("n", stream=graph)(x, cm.output(fill=10))
        doubled = get("add")[1, 4, graph](total, total, cm.output())
        for _ in range(2):
            graph.launch()
            assert (total.tolist(), doubled.tolist()) == ([11] * 3, [22] * 3)
        x.set(xp.arange(3, dtype=np.float32))
        graph.launch()
    assert doubled.tolist() == [20, 22, 24]


VECTORS = (
    HEADER
    + """
__global__ void vectors(float4* out) {}
__global__ void pair(shaped<float, 'n'> a, shaped<float, 'n'> b) {}
__global__ void pointers(const float* x, float* y) {}
__global__ void sized(cuda::std::dextents<int, 2> sizes, int* out) { *out = sizes.extent(0); }
"""
)


@pytest.mark.parametrize("shapes", [None, {"out": "h w"}])
@pytest.mark.parametrize("width", [4, 5])
def test_a_shape_for_a_pointer_counts_vectors_whatever_its_last_extent(target, shapes, width):
    vectors = module(VECTORS, target).get_kernel("vectors", shapes=shapes)
    assert vectors[1, 1](cm.output((8, width), fill=0)).shape == (8, width, 4)


def test_pack_checks_a_result_as_a_launch_does(target):
    pair = module(VECTORS, target).get_kernel("pair")
    assert len(pair.pack(cm.output(3), cm.output())) == 2
    for wrong in (cm.output(3), cm.output(dtype=np.float64)):
        with pytest.raises(cm.ArgumentError, match=r"argument 2 \(b\)"):
            pair.pack(np.zeros(5, np.float32), wrong)


def test_a_fill_of_rank_zero_is_a_number(target):
    pair = module(VECTORS, target).get_kernel("pair")[1, 1]
    assert pair(np.zeros(2, np.float32), cm.output(fill=np.array(2.0))).tolist() == [2, 2]


def test_a_buffer_has_a_count_and_no_shape(target):
    get, y = module(VECTORS, target).get_kernel, np.zeros(4, np.float32)
    buffer = Buffer.from_handle(y.ctypes.data, 16, owner=y)
    get("pointers", shapes={"x": "n", "y": "n"}).pack(buffer, y)
    with pytest.raises(cm.ArgumentError, match="no shape"):
        get("pointers", shapes={"x": "...", "y": "..."}).pack(buffer, np.zeros(16, np.float32))


def test_extents_in_a_graph_take_inputs_and_numpy_integers(target, xp):
    with cm.Graph() as graph:
        rows, out = graph.input(2), xp.zeros(1, np.int32)
        module(VECTORS, target).get_kernel("sized")[1, 1, graph]((rows, np.int32(3)), out)
        rows.set(7)
        graph.launch()
    assert out.tolist() == [7]


@pytest.mark.own_process
def test_a_numpy_result_imports_no_framework():
    x = np.ones(3, np.float32)
    assert kernel("add", "cpu")[1, 4](x, x, cm.output(fill=0)).tolist() == [2] * 3
    assert not {"cupy", "jax", "torch"} & sys.modules.keys()


@pytest.fixture(params=["cupy", "torch"])
def streams(request, cupy):
    """An array of ones, its library's current stream, and another stream. All their code is loaded."""
    library, other = Library(request.param, "cuda"), cupy.cuda.Stream(non_blocking=True)
    own = cupy.cuda.Stream(non_blocking=True) if request.param == "cupy" else library.module.cuda.Stream()
    with own if request.param == "cupy" else library.module.cuda.stream(own):
        x = library.array([1] * 32)
        for fill in (5, x + 7):
            cm.launch(other, CONFIG, kernel("accumulate"), x, cm.output(fill=fill))
        kernel("add")[1, 32](x, x, cm.output())
        cupy.cuda.Device().synchronize()
        yield x, own, other


@GPU
@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("late", ["the library's stream", "the launch's stream"])
def test_the_fill_comes_before_the_kernel_on_any_stream(streams, ordered, late):
    x, own, other = streams
    with held(own if late == "the library's stream" else other):
        out = cm.launch(other, CONFIG, kernel("accumulate"), x, cm.output(fill=5), order_streams=ordered)
    assert out.tolist() == [6] * 32


@GPU
@pytest.mark.parametrize("ordered", [True, False])
def test_a_result_waits_for_the_last_user_of_its_memory(streams, ordered):
    x, own, other = streams
    with held(own):
        x + 7
        out = cm.launch(other, CONFIG, kernel("add"), x, x, cm.output(), order_streams=ordered)
    assert out.tolist() == [2] * 32


@GPU
@pytest.mark.parametrize("ordered", [True, False])
def test_a_dropped_result_is_not_reused_under_its_kernel(streams, ordered):
    x, _, other = streams
    with held(other):
        cm.launch(other, CONFIG, kernel("add"), x, x, cm.output(), order_streams=ordered)
        later = x + 7
    assert later.tolist() == [8] * 32
