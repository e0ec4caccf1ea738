"""A template's parameters are keywords of a call, and names in its expressions."""

import enum
import logging

import numpy as np
import pytest
from computed_kernels import kernel
from cuda.core import LaunchConfig
from support import HEADER, module

import cuda_mdspan as cm
from cuda_mdspan._reflect.declarations import read_template

X = np.arange(7, dtype=np.float32)


def test_keywords_give_numbers_bools_and_dtypes_and_the_rest_take_their_defaults(target, xp):
    sums, x = kernel("tile_sums", target)["cdiv(n, Tile)", "Tile"], xp.asarray(X)
    for keywords, dtype, expected in [
        ({}, np.float32, [6, 15]),
        ({"Tile": 3}, np.float32, [3, 12, 6]),
        ({"Negate": True, "Sum": np.float64}, np.float64, [-6, -15]),
        ({"Tile": np.int8(3)}, np.float32, [3, 12, 6]),
    ]:
        for result in sums(x, cm.output(), **keywords), sums(y=cm.output(), **keywords, x=x):
            assert (result.dtype, result.tolist()) == (dtype, expected)


def test_every_way_to_call_takes_them(target, xp):
    sums, x, y = kernel("tile_sums", target), xp.asarray(X), xp.zeros(3, np.float32)
    assert cm.launch(None, LaunchConfig(grid=1, block=4), sums, x, cm.output(), Tile=3).tolist() == [3, 12, 6]
    assert len(sums.pack(x, y, Tile=3)) == 2
    made = sums.specialize(x, y, Tile=3)
    assert made.name == sums[1, 4].specialize(x, y, Tile=3).name == "tile_sums<float, 3, float>"
    with cm.Graph() as graph:
        made[1, 4, graph](x, y, Tile=3)
        graph.launch()
        assert y.tolist() == [3, 12, 6]


def test_a_tuned_launcher_hands_them_to_each_candidate(target, xp):
    tuned = cm.autotune([kernel("tile_sums", target)[1, block] for block in (1, 4)])
    for _ in range(2):
        assert tuned(xp.asarray(X), cm.output(), Tile=3).tolist() == [3, 12, 6]
        assert tuned(xp.asarray(X), cm.output()).tolist() == [6, 15]
    assert len(tuned.choices) == 2


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (
            {"tile": 3},
            "'tile'.\nIts parameters are: x, y. Its template parameters are: T, Tile, Sum, Negate.",
        ),
        ({"Tile": 3, "z": 1}, "'z'.\n.* template parameters are: T, Tile"),
        ({"Tile": 3.0}, "Tile is declared int Tile, which needs an integer or a bool, not 3.0"),
        ({"Tile": [3]}, r"needs an integer or a bool, not \[3\]"),
        ({"Tile": "3>; int x<"}, "needs an integer"),
        ({"Tile": np.float32}, "needs an integer"),
        ({"Sum": 3}, "Sum is declared class Sum, which needs a dtype"),
        ({"Sum": None}, "needs a dtype"),
        ({"Sum": "float"}, "needs a dtype"),
        ({"Sum": np.dtype("datetime64[s]")}, "needs a dtype"),
    ],
)
def test_a_wrong_name_or_value_is_refused(keywords, message):
    with pytest.raises(cm.ArgumentError, match=message):
        kernel("tile_sums").pack(X, cm.output(), **keywords)


def test_a_keyword_does_not_override_the_name_or_hide_an_argument():
    with pytest.raises(cm.ArgumentError, match="got Tile=2, and its name gives Tile too"):
        kernel("tile_sums<auto, 3>", "cpu").pack(X, cm.output(), Tile=2)
    with pytest.raises(cm.ArgumentError, match="takes 2 arguments, but 3 were given"):
        kernel("tile_sums", "cpu").pack(X, cm.output(), 5, Tile=3)
    with pytest.raises(cm.ArgumentError, match=r"cdiv\(n, 3\) = 3, where n = 7"):
        kernel("tile_sums", "cpu").pack(X, X.copy(), Tile=3)


def test_an_enum_takes_an_enumerator_of_the_kernels_namespace(target, xp):
    fixed, out = kernel("edges::fixed", target)[1, 1], xp.zeros(1, np.int64)
    for mode, expected in ("wrap", 5), (enum.IntEnum("Mode", "clamp").clamp, -3):
        fixed(out, M=mode)
        assert out.tolist() == [expected]
    with pytest.raises(
        cm.ArgumentError, match="Mode M, which needs one of the names clamp, wrap, not 'zero'"
    ):
        fixed(out, M="zero")


def test_a_template_that_infers_nothing_takes_them_in_its_shapes():
    source = """
    template <unsigned By = 2> __global__ void thin(const float* x, float* y, int n) {}
    template <int K, int P, int S>
    __global__ void slide(shaped<const float, 'n'> x, shaped<float, (axis<'n'> + 2 * P - K) / S + 1> y) {}"""
    made = cm.Module(HEADER + source)
    thin = made.get_kernel("thin", shapes={"x": "n", "y": "n/By"})
    assert thin.pack(X, np.empty(2, np.float32), By=3)[2] == np.int32(7).tobytes()
    with pytest.raises(cm.ArgumentError, match=r"n/By = 3, .* By = 2 from the template's arguments"):
        thin.pack(X, np.empty(2, np.float32), 7)
    slide = made.get_kernel("slide").specialize(X, cm.output(), K=3, P=1, S=2)
    assert slide.signature[1].axes == ("(n+2-3)/2+1",)


def test_a_condition_in_the_list_leaves_its_positions_unknown():
    text = "#include <a>\ntemplate <int A,\n#if X\nint B,\n#endif\nint C> __global__ void k(int n) {}"
    assert read_template(text, "k").template_parameters == ()
    assert read_template(text.replace("#", "//"), "k").template_parameters == ("A", "B", "C")


NAMESAKES = """
__global__ void plain(float* y, int N) { *y = N; }
namespace other { template <int N> __global__ void plain(float* y) { *y = -N; } }
template <int A> __global__ void twin(float* y) { *y = A; }
namespace other { template <int B> __global__ void twin(float* y) { *y = -B; } }
"""


@pytest.mark.parametrize(
    ("name", "keyword", "expected"), [("plain", "N", 3), ("twin", "A", 3), ("other::twin", "B", -3)]
)
def test_a_kernel_takes_its_own_keywords_and_not_those_of_a_namesake(target, xp, name, keyword, expected):
    y = xp.zeros(1, np.float32)
    module(NAMESAKES, target).get_kernel(name)[1, 1](y, **{keyword: 3})
    assert y.tolist() == [expected]


def test_the_two_zeros_are_different_arguments():
    source = "template <double Value> __global__ void k(double* y) { *y = Value; }"
    store, y = cm.Module(source, ["-std=c++20"], target="cpu").get_kernel("k")[1, 1], np.ones(1)
    for zero in 0.0, -0.0, np.float32(-0.0), np.float32(0.0):
        store(y, Value=zero)
        assert (y[0], np.signbit(y[0])) == (0, np.signbit(zero))


def test_a_bundle_serves_keywords_enumerators_and_expressions(target, xp, tmp_path, caplog):
    source = """
    enum class Sign { plus = 1, minus = -1 };
    template <class T, int Scale = 2, Sign S = Sign::plus, int Step = 3>
    __global__ void thin(shaped<const T, 'n'> x, shaped<T, cdiv(axis<'n'> - axis<'k'>, Step)> y,
                         Sign s, int k) {
      y(blockIdx.x) = Scale * int(S) * int(s) * x(k + blockIdx.x * Step);
    }"""
    made = cm.Module(HEADER + source, target="cuda")
    made.get_kernel("thin").specialize(X, cm.output(), 1, 1, S="minus")
    made.save(tmp_path / "thin.zip")
    caplog.set_level(logging.INFO, "cuda_mdspan")
    thin = cm.Module.load(tmp_path / "thin.zip").get_kernel("thin")
    thin["cdiv(n-k, Step)", 1].specialize(X, cm.output(), "minus", k=1, S="minus")
    assert not [each for each in caplog.messages if each.startswith(("compiled", "cache hit"))]
    thin = cm.Module.load(tmp_path / "thin.zip", target=target).get_kernel("thin")["cdiv(n-k, Step)", 1]
    assert thin(xp.asarray(X), cm.output(), "minus", k=1, S="minus").tolist() == [2, 8]
