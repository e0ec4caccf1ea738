"""A launch that is like its kernel's last takes a shorter way. Nothing of the last may show in it."""

import numpy as np
import pytest
from cuda.core import LaunchConfig
from cuda.core.utils import StridedMemoryView
from stand_in import launches, new_stream
from support import HEADER, module, to_numpy

import cuda_mdspan as cm
from cuda_mdspan._launch import native

SOURCE = (
    HEADER
    + """
#include <cuda/std/optional>
__global__ void scale(shaped<const float, 'n'> x, shaped<float, 'n'> y, float a) {
  for_each_index(y.extents(), [&](auto i) { y(i) = a * x(i); });
}
__global__ void fill(float* y, int n, unsigned char value) { for (int i = 0; i < n; ++i) y[i] = value; }
__global__ void pairs(const float2* x, float* y) { *y = x->y; }
__global__ void blocks(shaped<float, 'n'> y) { y(0) = gridDim.x; }
template <class T> __global__ void size_of(float* y, T) { *y = sizeof(T); }
struct Job { view<float, 1> y; cuda::std::optional<float> value; };
__global__ void run(Job job) {
  for_each_index(job.y.extents(), [&](auto i) { job.y(i) = job.value.value_or(-1); });
}
__global__ void address(const float* x, long long* out) { *out = (long long)x; }
"""
)


@pytest.fixture
def get(target):
    return module(SOURCE, target).get_kernel


def values(array):
    return to_numpy(array).tolist()


def whole_checks(function, *args, **keywords):
    before = native.count_whole_checks()
    function(*args, **keywords)
    return native.count_whole_checks() - before


LAUNCHES = {
    "plain": lambda get, x, y, a: get("scale")[1, 1](x, y, a),
    "config": lambda get, x, y, a: cm.launch(None, LaunchConfig(grid=1, block=1), get("scale"), x, y, a),
    "named grid": lambda get, x, y, a: get("scale").forall("n")(x, y, a),
    "keywords": lambda get, x, y, a: get("scale")[1, 1](x, a=a, y=y),
    "result": lambda get, x, y, a: get("scale")[1, 1](x, cm.output(), a),
    "template": lambda get, x, y, a: get("size_of")[1, 1](y, int(a)),
    "struct": lambda get, x, y, a: get("run")[1, 1]({"y": y, "value": a}),
}


@pytest.mark.parametrize("form", LAUNCHES)
@pytest.mark.parametrize("library", ["own", "torch", "views"])
def test_only_a_call_with_another_layout_is_checked_whole(get, xp, target, form, library):
    if (form, library) == ("result", "views"):
        pytest.skip("a view has no library to allocate with")
    memory = xp.zeros((8, 4), "f4")
    if library == "torch":
        memory = pytest.importorskip("torch").zeros((8, 4), device=target)
    convert = (lambda x: StridedMemoryView.from_any_interface(x, -1)) if library == "views" else lambda x: x
    counts = [
        whole_checks(LAUNCHES[form], get, convert(memory[row, :n]), convert(memory[row + 4, :n]), float(row))
        for row, n in enumerate([2, 3, 3, 3])
    ]
    assert counts[1:] == [1, 0, 0]


def test_a_tuned_launch_is_repeated_too(get, xp):
    fast, x = cm.autotune([get("scale")[1, 1], get("scale")[1, 2]]), xp.zeros((2, 4), "f4")
    counts = [whole_checks(fast, x[0], x[1], float(turn)) for turn in range(4)]
    assert counts[2:] == [0, 0]


@pytest.mark.parametrize("in_struct", [False, True])
def test_a_graphs_launches_are_not_checked_whole_for_a_like_input(get, xp, in_struct):
    x, graph = xp.zeros(8, "f4"), cm.Graph()
    y, a = graph.input(x[:2]), graph.input(1.0)
    for _ in range(3):
        get("run")[1, 1, graph]((y, a)) if in_struct else get("scale")[1, 1, graph](xp.ones(2, "f4"), y, a)
    graph.launch()
    assert (whole_checks(y.set, x[2:4]), whole_checks(a.set, 2.0)) == (0, 0)
    graph.launch()
    assert whole_checks(y.set, x[4::2]) == 3
    graph.launch()
    assert values(x) == [1, 1, 2, 2, 2, 0, 2, 0]


@pytest.mark.parametrize("step", [1, 2, -1])
def test_each_launch_uses_its_own_arrays_and_numbers(get, xp, step):
    x, y = xp.arange(24, dtype="f4").reshape(4, 6), xp.zeros((4, 6), "f4")
    for row in range(4):
        get("scale")[1, 1](x[row, ::step], y[row, ::step], float(row))
    expected = np.zeros((4, 6))
    expected[:, ::step] = (np.arange(24).reshape(4, 6) * np.arange(4)[:, None])[:, ::step]
    assert values(y) == expected.tolist()


def test_other_extents_and_strides_are_packed(get, xp):
    x = xp.arange(8, dtype="f4")
    for cut in (slice(4), slice(4), slice(0, 8, 2), slice(3), slice(0), slice(2, None, -1)):
        y = xp.zeros(len(x[cut]), "f4")
        get("scale")[1, 1](x[cut], y, 1.0)
        assert values(y) == list(range(8))[cut]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y, a: (x.view("i4"), y, a), r"argument 1 \(x\) .* holds int32"),
        (lambda x, y, a: (x, y[:3], a), r"argument 2 \(y\) .* needs n = 4, .* has n = 3"),
        (lambda x, y, a: (x[:, None], y, a), r"argument 1 \(x\) .* has rank 2"),
        (lambda x, y, a: (x, None, a), r"argument 2 \(y\) .* needs an array"),
        (lambda x, y, a: (x, y, 1e300), r"argument 3 \(a\) .* would overflow"),
        (lambda x, y, a: (x, y, "2"), r"argument 3 \(a\) .* needs a real number"),
        (lambda x, y, a: (x, y), "takes 3 arguments, but 2 were given"),
    ],
)
def test_a_fault_is_refused_after_a_launch_that_passed_and_spoils_no_later_one(get, xp, spoil, message):
    x, y, scale = xp.ones(4, "f4"), xp.zeros(4, "f4"), get("scale")[1, 1]
    scale(x, y, 2.0)
    for _ in range(2):
        with pytest.raises(cm.ArgumentError, match=message):
            scale(*spoil(x, y, 3.0))
    assert values(y) == [2] * 4
    scale(x, y, 4.0)
    assert values(y) == [4] * 4


def test_an_array_that_has_become_read_only_is_refused():
    scale, y = module(SOURCE, "cpu").get_kernel("scale")[1, 1], np.zeros(4, "f4")
    scale(y, y, 1.0)
    y.flags.writeable = False
    with pytest.raises(cm.ArgumentError, match="read-only"):
        scale(y, y, 1.0)


def test_a_misaligned_address_is_refused(get, xp):
    x, y = xp.arange(8, dtype="f4"), xp.zeros(1, "f4")
    get("pairs")[1, 1](x[:2], y)
    with pytest.raises(cm.ArgumentError, match="aligned to 8 bytes"):
        get("pairs")[1, 1](x[1:3], y)
    get("pairs")[1, 1](x[2:4], y)
    assert values(y) == [3]


def test_a_number_is_held_to_its_extent_and_its_range(get, xp):
    fill, y = get("fill", shapes={"y": "n"})[1, 1], xp.zeros(3, "f4")
    fill(y, 3, 7)
    with pytest.raises(cm.ArgumentError, match=r"argument 2 \(n\) .* has n = 2"):
        fill(y, 2, 7)
    fill(y, 3, 8)
    with pytest.raises(cm.ArgumentError, match=r"argument 3 \(value\) .* from 0 to 255"):
        fill(y, 3, 256)
    assert values(y) == [8] * 3


def test_a_pointer_takes_an_array_none_and_an_address_in_turn(get, xp):
    x, out = xp.zeros(1, "f4"), xp.zeros(1, "i8")
    start = x.ctypes.data if xp is np else x.data.ptr
    for given, expected in [(x, start), (None, 0), (None, 0), (64, 64), (128, 128), (x, start)]:
        get("address")[1, 1](given, out)
        assert values(out) == [expected]


def test_a_template_follows_its_numbers(get, xp):
    y = xp.zeros(1, "f4")
    for number, size in [(1, 4), (2, 4), (2**40, 8), (1, 4), (np.int8(1), 1), (np.int16(1), 2), (1.0, 8)]:
        get("size_of")[1, 1](y, number)
        assert values(y) == [size]


def test_a_struct_may_change_its_leaves(get, xp):
    y = xp.zeros(2, "f4")
    for value, expected in [(1.0, 1), (2.0, 2), (None, -1), (None, -1), (3.0, 3)]:
        get("run")[1, 1]({"y": y, "value": value})
        assert values(y) == [expected] * 2


def test_each_launch_has_its_own_grid(get, xp):
    y = xp.zeros(3, "f4")
    for grid, expected in [(2, 2), (5, 5), ("n", 3), ("2*n", 6)]:
        get("blocks")[grid, 1](y)
        assert values(y)[0] == expected


def test_each_launch_has_its_own_result(get, xp):
    x, scale = xp.ones(2, "f4"), get("scale")[1, 1]
    results = [scale(x, cm.output(), a) for a in (1.0, 2.0, 3.0)]
    assert scale(x, xp.zeros(2, "f4"), 4.0) is None
    results.append(scale(xp.ones(3, "f4"), cm.output(), 5.0))
    assert list(map(values, results)) == [[1, 1], [2, 2], [3, 3], [5, 5, 5]]


def test_a_result_without_a_shape_does_not_get_the_last_ones(get, xp):
    x = xp.zeros(1, "f4")
    get("address")[1, 1](x, cm.output(1))
    with pytest.raises(cm.ArgumentError, match="needs a shape"):
        get("address")[1, 1](x, cm.output())


def test_a_graphs_input_takes_like_and_unlike_values(get, xp):
    x, y, graph = xp.arange(8, dtype="f4"), xp.zeros(2, "f4"), cm.Graph()
    first, a = graph.input(x[:2]), graph.input(1.0)
    get("scale")[1, 1, graph](first, y, a)
    graph.launch()
    for cut, factor in [(slice(2, 4), 2.0), (slice(0, 8, 4), 3), (slice(1, 8, 4), 4), (slice(5, 3, -1), 5.0)]:
        first.set(x[cut])
        a.set(factor)
        with pytest.raises(cm.ArgumentError, match="would overflow"):
            a.set(type(factor)(10**300))
        graph.launch()
        assert values(y) == [factor * each for each in range(8)[cut]]


def test_tensors_are_read_from_their_structs(get, torch, target):
    x = torch.arange(8.0, device=target)
    for cut in (slice(4), slice(4, 8), slice(1, 8, 2), slice(0), slice(3, 4)):
        y = torch.zeros(len(x[cut]), device=target)
        get("scale")[1, 1](x[cut], y, 1.0)
        assert values(y) == list(range(8))[cut]
    assert native.describes_tensor(x), "every torch launch takes the slow way"
    with pytest.raises(cm.ArgumentError, match="holds int32"):
        get("scale")[1, 1](x[3:4].int(), y, 1.0)


def test_a_tensor_that_is_copied_on_write_leaves_its_twin_alone(get, torch, target):
    x = torch.ones(4, device=target)
    get("scale")[1, 1](x, torch.zeros(4, device=target), 1.0)
    twin = torch.zeros(4, device=target)
    y = torch._lazy_clone(twin)
    get("scale")[1, 1](x, y, 2.0)
    assert (values(y), values(twin)) == ([2] * 4, [0] * 4)


@pytest.mark.stand_in
def test_a_stream_of_cuda_core_is_read_from_its_struct_until_it_is_closed():
    kernel, streams = module("__global__ void k() {}").get_kernel("k"), [new_stream(), new_stream()]
    for stream in streams * 2:
        kernel[1, 1, stream]()
    assert [launch.stream for launch in launches()] == [int(stream.handle) for stream in streams * 2]
    assert native.reads_core_streams(), "every launch on such a stream takes the slow way"
    streams[1].close()
    with pytest.raises(cm.LaunchError, match="closed"):
        kernel[1, 1, streams[1]]()


def test_views_are_read_from_their_structs(get, xp):
    x = xp.arange(8, dtype="f4")
    for cut in (slice(4), slice(4, 8), slice(1, 8, 2), slice(3)):
        y = xp.zeros(len(x[cut]), "f4")
        views = [StridedMemoryView.from_any_interface(each, stream_ptr=-1) for each in (x[cut], y)]
        for a in (1.0, 2.0, 3.0):
            get("scale")[1, 1](*views, a)
            assert values(y) == [a * each for each in range(8)[cut]]
    assert native.reads_view_structs(), "every view takes the slow way"
