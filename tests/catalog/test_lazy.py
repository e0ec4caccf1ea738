"""A lazy module compiles, and starts CUDA, at the first call."""

import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import to_numpy

import cuda_mdspan as cm
from cuda_mdspan._compile.devices import has_cuda_started

SOURCE = """
__global__ void add(const float* x, float a, float* y) { y[threadIdx.x] = x[threadIdx.x] + a; }
template <class T> __global__ void negate(const T* x, T* y) { y[threadIdx.x] = -x[threadIdx.x]; }
"""
SHAPES = {"x": "n", "y": "n"}


def launcher(target, name="add", source=SOURCE):
    return cm.Module(source, target=target, check_bounds=False, lazy=True).get_kernel(name, shapes=SHAPES)[
        1, "n"
    ]


def test_nothing_happens_before_the_first_call(each_driver, caplog):
    caplog.set_level(logging.INFO, "cuda_mdspan")
    was_started = has_cuda_started()  # The real driver's tests ask whether there is a GPU.
    module = cm.Module(SOURCE, lazy=True)
    add = module.get_kernel("add")
    launchers = [add[1, 4], add.forall(4), add.grid_stride(), cm.autotune([add[1, 4], add[2, 2]])]
    assert "add(...)" in repr([module, module.target, add, launchers])
    copied = pickle.loads(pickle.dumps(launchers[0]))
    assert not caplog.messages
    assert has_cuda_started() == was_started == (each_driver == "real")
    copied(np.zeros(4, np.float32), 1, np.zeros(4, np.float32))
    assert caplog.messages
    assert has_cuda_started()


@pytest.mark.parametrize("way", ["position", "keyword", "template", "graph", "tuner", "threads"])
def test_any_call_may_be_the_first(target, xp, way):
    x, y, add = xp.ones(4, np.float32), xp.zeros(4, np.float32), launcher(target)
    if way == "position":
        add(x, -2, y)
    elif way == "keyword":
        add(y=y, a=-2, x=x)
    elif way == "template":
        launcher(target, "negate")(x, y)
    elif way == "graph":
        with cm.Graph() as graph:
            add._parts[0][1, 4, graph](x, -2, y)
            graph.launch()
    elif way == "tuner":
        cm.autotune([add, launcher(target)])(x, -2, y)
    else:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: add(x, -2, y), range(4)))
    assert y.tolist() == [-1] * 4


def test_a_look_at_a_kernel_or_a_variable_compiles():
    assert str(cm.Module(SOURCE, lazy=True).get_kernel("add").signature) == "const float*, float, float*"
    module = cm.Module("__device__ int n = 3;", target="cpu", check_bounds=False, lazy=True)
    assert module.get_global("n") == 3


@pytest.mark.parametrize(("source", "message"), [("mistake", "did not compile"), ("", "has no kernel 'add'")])
def test_a_mistake_is_raised_by_every_call(source, message):
    add = launcher("cuda", source=source)
    for _ in range(2):
        with pytest.raises(cm.CompileError, match=message):
            add(np.zeros(4, np.float32), 1, cm.output())


def test_a_refused_template_argument_does_not_keep_a_module_from_being_saved(tmp_path):
    module = cm.Module("template <unsigned char N> __global__ void k(int) {}", target="cuda", lazy=True)
    with pytest.raises(cm.CompileError, match="has no kernel 'k<300>'"):
        module.get_kernel("k").pack(1, N=300)
    module.save(tmp_path / "k.zip")
    assert cm.Module.load(tmp_path / "k.zip", target="cuda").kernels == ["k"]


@pytest.mark.parametrize(("name", "args"), [("add", [-2]), ("negate", [])])
def test_the_first_call_may_be_inside_torch_compile(torch, target, name, args):
    first, _broken = launcher(target, name), launcher(target, name, "mistake")
    compiled = torch.compile(lambda x: first(x, *args, cm.output()) * 2, fullgraph=True, backend="aot_eager")
    assert compiled(torch.ones(4, device=target)).tolist() == [-2] * 4


@pytest.mark.parametrize(("name", "args"), [("add", [-2]), ("negate", [])])
def test_the_first_call_may_be_inside_jax_jit(jax, target, name, args):
    first, x = launcher(target, name), jax.device_put(np.ones(4, np.float32), jax.devices(target)[0])
    assert to_numpy(jax.jit(lambda x: first(x, *args, cm.output()) * 2)(x)).tolist() == [-2] * 4
