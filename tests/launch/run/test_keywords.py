"""A parameter's C++ name is its keyword, and shows wherever the parameter does."""

import functools
import pydoc

import numpy as np
import pytest
from cuda.core import LaunchConfig
from support import HEADER, module, to_numpy

import cuda_mdspan as cm

CONFIG = LaunchConfig(grid=1, block=4)
SOURCE = (
    HEADER
    + """
#define LINE(T) view<const T, 1> x, T slope, T offset, view<T, 1> y
__global__ void line(LINE(float)) { transform(y, [=](float v) { return slope * v + offset; }, x); }
template <class T> __global__ void generic(LINE(T)) {
  transform(y, [=](T v) { return slope * v + offset; }, x);
}
__global__ void awkward(int* self, int stream, int config, int kernel, int lambda) {
  *self = 1000 * stream + 100 * config + 10 * kernel + lambda;
}
__global__ void partly(int, float* named, double) {}
"""
)


@pytest.fixture
def get(target):
    return module(SOURCE, target).get_kernel


def through_a_graph(kernel, *args, **keywords):
    with cm.Graph() as graph:
        kernel[1, 4, graph](*args, **keywords | {"offset": graph.input(keywords["offset"])})
        graph.launch()


FORMS = {
    "brackets": lambda kernel: kernel[1, 4],
    "forall": lambda kernel: kernel.forall(3),
    "grid_stride": lambda kernel: kernel.grid_stride(),
    "launch": lambda kernel: functools.partial(cm.launch, None, CONFIG, kernel, order_streams=True),
    "launch by name": lambda kernel: (
        lambda *args, **keywords: (
            cm.launch(None, CONFIG, kernel, *args, **keywords)
            if args
            else cm.launch(kernel=kernel, **keywords, config=CONFIG, stream=None)
        )
    ),
    "graph": lambda kernel: functools.partial(through_a_graph, kernel),
}


@pytest.mark.parametrize("name", ["line", "generic"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_launch_takes_keywords_in_any_order(get, xp, name, form):
    launcher, x, y = FORMS[form](get(name)), xp.arange(3, dtype=np.float32), xp.zeros(3, np.float32)
    launcher(y=y, offset=1, slope=10, x=x)
    assert to_numpy(y).tolist() == [1, 11, 21]
    launcher(y=y, slope=1, offset=10, x=x)
    assert to_numpy(y).tolist() == [10, 11, 12]
    launcher(x, 2, y=y, offset=5)
    assert to_numpy(y).tolist() == [5, 7, 9]


def test_pack_and_specialize_take_keywords(get, xp):
    x, y = xp.zeros(3, np.float32), xp.zeros(3, np.float32)
    assert get("line").pack(x, y=y, offset=1, slope=2) == get("line").pack(x, 2, 1, y)
    assert get("generic").specialize(y=y, offset=1, slope=2, x=x).name == "generic<float>"


@pytest.mark.parametrize("name", ["line", "generic"])
@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        (["slope", "offset", "y", "z"], "unexpected keyword argument 'z'"),
        (["slope", "offset", "y", "x"], "multiple values for argument 'x'"),
        (["slope", "y"], "missing.*'offset'"),
    ],
    ids=["unknown", "repeated", "missing"],
)
def test_a_wrong_keyword_gets_pythons_usual_error(get, xp, name, keywords, words):
    y = xp.zeros(3, np.float32)
    with pytest.raises(TypeError, match=words) as caught:
        get(name)[1, 4](y, **{each: y if each in "xy" else 1 for each in keywords})
    assert isinstance(caught.value, cm.ArgumentError)


def test_a_name_that_python_or_launch_uses_is_still_a_keyword(get, xp):
    for launcher in (get("awkward")[1, 1], functools.partial(cm.launch, None, CONFIG, get("awkward"))):
        out = xp.zeros(1, np.int32)
        launcher(**{"lambda": 4, "kernel": 3, "config": 2, "stream": 1, "self": out})
        assert to_numpy(out)[0] == 1234


def test_a_name_is_right_or_absent(get):
    assert [parameter.name for parameter in get("line").signature] == ["x", "slope", "offset", "y"]
    assert [parameter.name for parameter in get("partly").signature] == [None, "named", None]


@pytest.mark.parametrize("name", ["line", "generic"])
def test_a_refusal_gives_the_position_and_the_name(get, xp, name):
    y = xp.zeros(3, np.float32)
    with pytest.raises(cm.ArgumentError, match=r"argument 3 \(offset\)"):
        get(name)[1, 4](y, 1, "one", y)
    with pytest.raises(cm.ArgumentError, match=r"argument 4 \(y\)"):
        get(name)[1, 4](y=y[None], offset=1, slope=1, x=y)


def test_repr_and_help_show_the_names(get):
    for text in (repr(get("line")), repr(get("line").signature), pydoc.render_doc(get("line"))):
        assert "float slope, float offset" in text


def test_the_types_are_exported_and_a_module_lists_its_kernels(get, target):
    line = get("line")
    assert isinstance(line[1, 1], cm.Launcher)
    assert isinstance(line.signature, cm.Signature)
    assert isinstance(line.signature[0], cm.Parameter)
    assert {"line", "awkward", "partly"} <= set(module(SOURCE, target).kernels)
