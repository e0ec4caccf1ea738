"""Named extents as the signature records them: from `shaped`, and from `shapes=`."""

import pickle

import numpy as np
import pytest
from support import HEADER, module, to_numpy

import cuda_mdspan as cm

SOURCE = (
    HEADER
    + """
#include <cuda/std/optional>
__constant__ float factor;
struct Cloud { view<float, 2> position; cuda::std::optional<view<float, 1>> mass; int n; };
struct Named { shaped<float, 'n', 3> position; };
__global__ void image(shaped<const float, 'h', '_', 3> x, c_shaped<float, 'h', 'w', 3> y,
                      shaped<int> count) {}
__global__ void plain(view<float, 3> x, float* w, view<float, 2> y, int width, float n) { *w = factor; }
__global__ void cloud(Cloud a, Cloud b, int n) {}
__global__ void named(Named a) {}
__global__ void fixed(cuda::std::span<int, 2> two, cuda::std::span<int, 3> three) {}
template <class T, int N> __global__ void mirror(shaped<const T, 'n', N> x, c_shaped<T, 'n', N> y) {
  transform(y, [](T v) { return -v; }, x);
}
template <class T, size_t Rank> __global__ void scale(view<T, Rank> x, view<const T, 1> w) {}
template <class In, class Out> __global__ void rows(In x, Out y) { y(0) = x(0, 0); }
"""
)


@pytest.fixture
def get():
    return module(SOURCE).get_kernel


def axes(kernel):
    return [each.axes for each in kernel.signature]


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_shaped_is_shown_as_it_was_declared(target):
    kernel = module(SOURCE, target).get_kernel("image")
    assert str(kernel.signature) == (
        "cuda_mdspan::shaped<const float, 'h', '_', 3>, cuda_mdspan::c_shaped<float, 'h', 'w', 3>, "
        "cuda_mdspan::shaped<int>"
    )
    assert axes(kernel) == [("h", None, 3), ("h", "w", 3), ()]


def test_a_field_may_be_shaped(get):
    assert get("named").signature[0].fields[0].axes == ("n", 3)


def test_a_template_of_shaped_is_inferred_and_runs(target, xp):
    x, y = xp.arange(8, dtype=np.int16).reshape(2, 4).T, xp.zeros((4, 2), np.int16)
    kernel = module(SOURCE, target).get_kernel("mirror")
    kernel[1, 32](x, y)
    np.testing.assert_array_equal(to_numpy(y), -to_numpy(x))
    assert axes(kernel.specialize(x, y)) == [("n", 2), ("n", 2)]


def test_shapes_give_axes_to_views_and_pointers_and_extents_to_integers(get):
    kernel = get("plain", shapes={"x": "... _ width", "w": "width", "y": ["n", 5]})
    assert axes(kernel) == [(..., None, "width"), ("width",), ("n", 5), None, None]
    assert [each.extent_name for each in kernel.signature] == [None, None, None, "width", None]
    assert axes(get("plain")) == [None] * 5


def test_shapes_add_to_the_names_in_the_source(get):
    assert axes(get("image", shapes={"x": "_ w _"}))[0] == ("h", "w", 3)
    x, y, _ = axes(get("image", shapes={"x": "... c", "y": "... c"}))
    assert x == y == ("h", "w", "c")


def test_a_path_reaches_a_field_and_only_its_own_structs_integers(get):
    a, b, n = get("cloud", shapes={"a.position": "n 3", "a.mass": "n", "b.mass": "m"}).signature
    assert (a.fields[0].axes, a.fields[1].fields[0].axes) == (("n", 3), ("n",))
    assert (a.fields[2].extent_name, b.fields[2].extent_name, n.extent_name) == ("n", None, "n")


@pytest.mark.parametrize(
    ("kernel", "shapes", "message"),
    [
        ("plain", ["x"], "must be a dict"),
        ("plain", {0: "n"}, "names of parameters"),
        ("plain", {"w": 1.5}, "is no shape"),
        ("plain", {"w": "n%2"}, r"holds 'n%2'"),
        ("plain", {"w": "-1"}, "holds '-1'"),
        ("plain", {"x": "... n ..."}, "twice"),
        ("plain", {"z": "n"}, "z is no parameter. The names are: x, w, y, width, n."),
        ("plain", {"width": "n"}, "int, which takes no array"),
        ("plain", {"x": "m n"}, "x has rank 3"),
        ("plain", {"y": "... a b c"}, "y has rank 2"),
        ("plain", {"x": "...", "y": "..."}, "covers 3 of x and 2 of y"),
        ("image", {"x": "m _ _"}, "declares axis 0 of x as 'h'"),
        ("image", {"x": "... 4"}, "declares axis 2 of x as 3"),
        ("fixed", {"two": "n", "three": "n"}, "n names the static extents 2 and 3"),
        ("cloud", {"a.speed": "n"}, "speed is no field of a. The names are: position, mass, n."),
        ("scale", {"w": "m n"}, "w has rank 1"),
        ("mirror", {"x": "m _"}, "declares axis 0 of x as 'n'"),
    ],
)
def test_shapes_that_cannot_hold_are_refused_at_once(get, kernel, shapes, message):
    with pytest.raises(cm.ArgumentError, match=message):
        get(kernel, shapes=shapes)


def test_a_templates_rank_is_checked_once_it_is_known(get):
    kernel, w = get("scale", shapes={"x": "m n", "w": "n"}), np.ones(3)
    assert axes(kernel.specialize(np.ones((2, 3)), w)) == [("m", "n"), ("n",)]
    with pytest.raises(cm.ArgumentError, match="x has rank 1"):
        kernel.specialize(w, w)


def test_an_outputs_rank_is_inferred_from_its_rule_and_its_index_is_wide():
    kernel = module(SOURCE, "cpu").get_kernel("rows", shapes={"x": "... n", "y": "..."})
    x, output = np.full((1, 3), 4, np.int16), cm.output(dtype=np.float64)
    assert kernel[1, 1](x, output).tolist() == [4.0]
    assert kernel.specialize(x, output).signature[1].mapping.index_max == 2**63 - 1
    with pytest.raises(cm.ArgumentError, match="Out cannot be inferred from argument 2, which is yet to be"):
        kernel[1, 1](x, cm.output())


def test_equal_shapes_give_one_kernel(get):
    kernel = get("plain", shapes={"w": "n", "y": "n 2"})
    assert kernel is get("plain", shapes={"y": ("n", 2), "w": ["n"]}) is not get("plain")


def test_a_kernel_with_shapes_shares_the_variables_and_survives_pickling(target, xp):
    made = module(SOURCE, target)
    kernel = made.get_kernel("plain", shapes={"w": "width", "x": "... _"})
    made.set_global("factor", 7)
    for each in kernel, pickle.loads(pickle.dumps(kernel)):
        w = xp.zeros(1, np.float32)
        each[1, 1](xp.zeros((1, 1, 1), np.float32), w, xp.zeros((1, 1), np.float32), 1, 0)
        assert (to_numpy(w)[0], axes(each)[:2]) == (7, [(..., None), ("width",)])
