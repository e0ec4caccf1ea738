"""Within one call a name has one value, whether C++ or `shapes=` gives it."""

import functools
import pickle
import re

import numpy as np
import pytest
from shaped_kernels import COUNTED, WEIGHED, kernel
from support import HEADER, module, to_numpy

import cuda_mdspan as cm


@pytest.fixture
def get(target):
    return functools.partial(kernel, target=target)


@pytest.fixture
def ones(xp):
    return lambda *shape: xp.ones(shape, np.float32)


def refusal(call, *args, **keywords):
    with pytest.raises(cm.ArgumentError) as caught:
        call(*args, **keywords)
    return str(caught.value)


def test_arrays_that_agree_run_with_any_strides(get, xp):
    a, b = np.arange(24, dtype=np.float32).reshape(4, 6), np.arange(15, dtype=np.float32).reshape(5, 3)
    c = xp.zeros((4, 5), np.float32)
    get("matmul")[1, (5, 4)](xp.asarray(a)[::-1, ::2], xp.asarray(b).T, c)
    np.testing.assert_array_equal(to_numpy(c), a[::-1, ::2] @ b.T)


def test_a_refusal_names_the_extent_and_both_arguments_with_their_shapes(get, ones):
    c = ones(2, 5)
    message = refusal(get("matmul")[1, (5, 2)], ones(2, 3), ones(4, 5), c)
    assert re.search(r"\bk\b", message)
    for words in ("argument 1 (a)", "argument 2 (b)", "(2, 3)", "(4, 5)"):
        assert words in message
    assert to_numpy(c).max() == 1


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("add", [(3,), (3,), (3,)], [(3,), (3,), (4,)]),
        ("add", [(1,), (1,), (1,)], [(1,), (3,), (3,)]),
        ("add", [(0,), (0,), (0,)], [(0,), (3,), (3,)]),
        ("square", [(3, 3)], [(3, 4)]),
        ("same_width", [(2, 3), (7, 3)], [(2, 3), (2, 4)]),
        ("green", [(2, 5, 3), (2, 5)], [(2, 5, 3), (5, 2)]),
        ("green", [(2, 5, 3), (2, 5)], [(2, 5, 4), (2, 5)]),
        ("swap_xy", [(5, 2), (5, 2)], [(5, 2), (4, 2)]),
    ],
    ids=["last", "one", "empty", "one array", "free", "swapped", "static", "vectors"],
)
def test_a_kept_launcher_checks_every_call(get, ones, name, right, wrong):
    launcher = get(name)[1, 32]
    for _ in range(2):
        launcher(*(ones(*shape) for shape in right))
        assert name in refusal(launcher, *(ones(*shape) for shape in wrong))


def test_c_shaped_needs_a_contiguous_array(get, ones):
    assert "C-contiguous" in refusal(get("matmul")[1, 1], ones(2, 3), ones(3, 5), ones(5, 2).T)


def test_a_template_infers_its_type_and_checks_its_names(get, xp):
    for dtype in (np.float32, np.int16):
        x, y = xp.arange(4, dtype=dtype), xp.zeros(4, dtype)
        get("scale")[1, 4](x, 3, y)
        assert to_numpy(y).tolist() == [0, 3, 6, 9]
        assert "(3,)" in refusal(get("scale")[1, 4], x[:3], 3, y)


def test_names_are_checked_as_a_graph_records(get, ones):
    with cm.Graph() as graph:
        x, out = graph.input(ones(3)), ones(3)
        assert "(4,)" in refusal(get("add")[1, 4, graph], x, graph.input(ones(4)), out)
        get("add")[1, 4, graph](x, x, out)
        graph.launch()
        refusal(x.set, ones(4))
    assert to_numpy(out).tolist() == [2] * 3


def test_named_extents_turn_track_writes_on(get, target, torch):
    for name, keywords in (("accumulate", {}), ("to_columns", {"shapes": {"x": "m n", "out": "m n"}})):
        x, y = (torch.ones((4,) if name == "accumulate" else (4, 1), device=target) for _ in range(2))
        get(name, **keywords)[1, 4](x, y)
        assert (x._version, y._version > 0) == (0, True)


def test_a_bounds_check_sees_a_bad_index_into_a_shaped_array(target, ones):
    source = HEADER + "__global__ void k(shaped<float, 'n', 2> y) { y(y.extent(0), 1) = 0; }"
    with pytest.raises(cm.BoundsError, match=r"index \(3, 1\) is outside the extents \(3, 2\)"):
        module(source, target, check_bounds=True).get_kernel("k")[1, 1](ones(3, 2))


def test_for_a_pointer_a_name_is_its_element_count(get, ones):
    saxpy, y = get("saxpy", shapes=COUNTED)[1, 8], ones(2, 3)
    saxpy(2, ones(6), y, 6)
    assert to_numpy(y).tolist() == [[3] * 3] * 2
    assert "argument 2 (x)" in refusal(saxpy, 2, ones(5), y, 6)


def test_an_integer_parameter_of_an_extents_name_must_equal_it(get, ones):
    for n in (3, 5):
        assert "argument 4 (n)" in refusal(get("saxpy", shapes=COUNTED)[1, 8], 2, ones(4), ones(4), n)


def test_a_call_by_keyword_may_leave_that_integer_out(get, ones):
    saxpy = get("saxpy", shapes=COUNTED)[1, 8]
    for n in (3, 5):
        y = ones(8)
        saxpy(a=2, x=ones(n), y=y[:n])
        assert to_numpy(y).tolist() == [3] * n + [1] * (8 - n)


def test_a_graphs_integer_input_must_go_on_equalling_its_extent(get, ones):
    with cm.Graph() as graph:
        y, n = ones(4), graph.input(4)
        get("saxpy", shapes=COUNTED)[1, 8, graph](1, ones(4), y, n)
        for _ in range(2):
            refusal(n.set, 5)
            graph.launch()
    assert to_numpy(y).tolist() == [3] * 4


def test_shapes_leave_the_kernel_without_them_as_it_was(get, ones):
    get("saxpy", shapes=COUNTED)
    y = ones(4)
    get("saxpy")[1, 8](2, ones(3), y, 2)
    assert to_numpy(y).tolist() == [3, 3, 1, 1]


def test_a_bare_address_has_no_shape(get, xp, ones):
    x = ones(4)
    address = x.ctypes.data if xp is np else x.data.ptr
    assert "argument 2 (x)" in refusal(get("saxpy", shapes=COUNTED)[1, 8], 2, address, ones(4), 4)
    get("saxpy", shapes={"y": "n"})[1, 8](2, address, ones(4), 4)


@pytest.mark.parametrize("shape", [(3,), (2, 4, 3)])
def test_an_ellipsis_serves_any_rank(get, xp, ones, shape):
    y = ones(*shape)
    get("weigh", shapes=WEIGHED)[1, 32](ones(*shape), xp.arange(3, dtype=np.float32), y)
    np.testing.assert_array_equal(to_numpy(y), np.broadcast_to([0, 1, 2], shape))


def test_an_ellipsis_stands_for_the_same_axes_wherever_it_appears(get, ones):
    weigh = get("weigh", shapes=WEIGHED)[1, 32]
    assert "(4, 2, 3)" in refusal(weigh, ones(2, 4, 3), ones(3), ones(4, 2, 3))
    assert "width" in refusal(weigh, ones(2, 4, 3), ones(4), ones(2, 4, 3))


def test_shapes_take_integers_and_free_axes(get, ones):
    launcher, out = get("to_columns", shapes={"x": "_ 3"})[1, 1], ones(1, 1)
    launcher(ones(5, 3), out)
    assert "argument 1 (x)" in refusal(launcher, ones(5, 4), out)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("saxpy", {"z": "n"}),
        ("saxpy", {"a": "n"}),
        ("to_columns", {"x": "n"}),
        ("to_columns", {"x": "... a b c"}),
        ("to_columns", {"x": "... n ..."}),
        ("green", {"image": "h w 4"}),
        ("green", {"out": "w h"}),
    ],
    ids=["no parameter", "a number", "rank", "rank with ellipsis", "two ellipses", "static", "C++ names"],
)
def test_shapes_that_cannot_be_right_are_refused_before_any_call(get, name, shapes):
    with pytest.raises(cm.Error, match=rf"\b{next(iter(shapes))}\b"):
        get(name, shapes=shapes)


@pytest.mark.parametrize("name", ["saxpy", "scale"])
def test_a_pickled_kernel_keeps_its_shapes_and_its_names(get, ones, name):
    launcher = pickle.loads(pickle.dumps(get(name, shapes=COUNTED)))[1, 8]
    factor, y = {"a" if name == "saxpy" else "factor": 2}, ones(4) * 0
    launcher(x=ones(4), y=y, **factor)
    assert to_numpy(y).tolist() == [2] * 4
    assert "(3,)" in refusal(launcher, x=ones(3), y=y, **factor)
