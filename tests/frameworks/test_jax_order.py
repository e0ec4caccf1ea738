"""Launches that share variables or addresses run in the program's order, though no array links them."""

import threading

import numpy as np
import pytest
from jax_kernels import READING, SHARING, X, module, on_platform, same  # noqa: F401

import cuda_mdspan as cm

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.usefixtures("on_platform")

ADDRESSES = """
struct Place { float* address; };
__constant__ float* place;
__device__ void store(const float* x, float* to) {
  for (volatile int i = 0; i < 1000000; i = i + 1) {}
  *to = *x;
}
__global__ void put_at(const float* x, float* to, float* y) { store(x, to), *y = 0; }
__global__ void put_in_struct(const float* x, Place to, float* y) { store(x, to.address), *y = 0; }
__global__ void put_in_variable(const float* x, int, float* y) { store(x, place), *y = 0; }
"""
READER = "__global__ void get_at(const float*, const float* from, float* y) { *y = *from; }"


@pytest.fixture
def zeros():
    """XLA's CPU back end runs a program in the background only if it has work such as this one's square."""
    return jnp.zeros((400, 400))


@pytest.fixture
def sharing(target):
    made = module(target, SHARING)
    made.set_global("count", 0)
    made.set_global("kept", -1)
    return made


@pytest.fixture
def put(sharing):
    return lambda x: sharing.get_kernel("put")[1, 1](x, cm.output(1))


@pytest.fixture
def get(sharing):
    return lambda x: sharing.get_kernel("get")[1, 1](x, cm.output(1))[0]


@pytest.fixture
def add_count(sharing):
    return lambda x: sharing.get_kernel("add_count")[1, 1](x, cm.output())


@pytest.mark.parametrize("memory", ["__constant__", "__device__"])
def test_set_global_waits_for_jitted_launches(target, zeros, memory):
    reading = cm.Module(READING % memory, target=target)
    jitted = jax.jit(lambda x: reading.get_kernel("add_table")[1, 32](x @ x, cm.output()))
    results = []
    for value in range(1, 6):
        reading.set_global("table", [value, 0])
        results.append(jitted(zeros))
    reading.set_global("table", [0, 0])
    assert [each[0, 0] for each in results] == [1, 2, 3, 4, 5]


def test_get_global_waits_for_launches_whose_results_were_dropped(sharing, put, zeros):
    jitted = jax.jit(lambda x, value: put(x @ x + value))
    for value in range(1, 4):
        jitted(zeros, value)
        assert sharing.get_global("kept") == value


def test_get_global_waits_for_another_threads_launches(sharing, put, zeros):
    jitted, results = jax.jit(lambda x: put(x @ x + 7)), []
    x = jax.device_put(zeros, zeros.device)
    thread = threading.Thread(target=lambda: results.append(jitted(x)))
    thread.start()
    thread.join()
    assert sharing.get_global("kept") == 7


def test_variables_are_refused_where_they_could_not_be_ordered(sharing, put):
    for touch in (lambda: sharing.set_global("kept", 1), lambda: sharing.get_global("kept")):
        with pytest.raises(cm.Error, match=r"(?s)et_global\(\) would run once, while JAX traces.*outside"):
            jax.jit(lambda x, touch=touch: (put(x), touch()))(X)

    def callback(_):
        with pytest.raises(
            cm.Error, match=r"get_global\(\) waits for JAX, which is waiting for this callback"
        ):
            sharing.get_global("kept")
        return np.float32(3)

    assert jax.jit(lambda x: jax.pure_callback(callback, np.float32(0), put(x)))(X) == 3


def test_launches_in_one_function_keep_their_order(put, get, zeros):
    def step(value, _):
        put(zeros @ zeros + value)
        return value + 1, get(zeros)

    @jax.jit
    def run(x):
        found = []
        for value in range(8):
            put(x @ x + value)
            found.append(get(x))
        jax.lax.cond(x[0, 0] == 0, lambda: put(x + 8), lambda: put(x + 9))
        return jnp.stack([*found, jax.jit(get)(x), *jax.lax.scan(step, 9.0, length=3)[1]])

    # A later run would be a replay, if there were a command buffer.
    same([run(zeros) for _ in range(3)], [np.arange(12, dtype=np.float32)] * 3)


def test_launches_in_separate_calls_keep_their_order(put, get, zeros):
    slow, quick, x = jax.jit(lambda x, value: put(x @ x + value)), jax.jit(get), jnp.asarray(X)
    found = [(slow(zeros, value), quick(x), get(x))[1:] for value in range(4)]
    assert found == [(value, value) for value in range(4)]


@pytest.mark.parametrize("in_graph", [False, True])
def test_direct_launches_take_turns_with_jitted_ones(sharing, put, get, xp, zeros, in_graph):
    def direct(name, *args):
        if not in_graph:
            return sharing.get_kernel(name)[1, 1](*args)
        with cm.Graph() as graph:
            sharing.get_kernel(name)[1, 1, graph](*args)
            graph.launch()

    slow, quick, x = jax.jit(lambda x, value: put(x @ x + value)), jax.jit(get), jnp.asarray(X)
    for value in range(1, 4):
        own, found = xp.full((1, 1), -value, np.float32), xp.zeros(1, np.float32)
        slow(zeros, value)
        direct("get", own, found)
        assert found[0] == value
        direct("put", own, found)
        assert quick(x) == -value


def test_a_direct_launch_is_refused_while_jax_traces_its_module(put, get):
    with pytest.raises(cm.Error, match=r"launch of get\(\), which JAX does not run, would run once"):
        jax.jit(lambda x: (put(x), get(X)))(X)


@pytest.mark.parametrize("name", ["put_at", "put_in_struct", "put_in_variable"])
def test_launches_that_share_an_address_keep_their_order(target, xp, unchecked, zeros, name):
    memory = xp.zeros(1, np.float32)
    address = memory.ctypes.data if xp is np else memory.data.ptr
    writing = cm.Module(ADDRESSES, target=target)
    if name == "put_in_variable":
        writing.set_global("place", memory)
    if xp is not np:
        xp.cuda.Device().synchronize()
    place = {"put_at": address, "put_in_struct": {"address": address}, "put_in_variable": 0}[name]

    @jax.jit
    def run(x):
        found = []
        for value in range(1, 5):
            writing.get_kernel(name)[1, 1](x @ x + value, place, cm.output(1))
            found.append(module(target, READER).get_kernel("get_at")[1, 1](x, address, cm.output(1)))
        return jnp.concatenate(found)

    same(run(zeros), np.float32([1, 2, 3, 4]))


def test_a_gradient_with_a_checkpoint_writes_once(sharing, add_count):
    shifted = jax.custom_vjp(lambda x: add_count(x))
    shifted.defvjp(lambda x: (add_count(x), None), lambda _, dy: (dy,))
    same(jax.jit(jax.grad(jax.checkpoint(lambda x: (shifted(x) ** 2).sum())))(X), 2 * (X + 1))
    assert sharing.get_global("count") == 1


def test_vmap_refuses_to_interleave_writes_and_map_keeps_them_in_order(put, get):
    def round_trip(x):
        put(x)
        return get(x)

    batch = jnp.asarray(X).reshape(3, 2, 2)
    with pytest.raises(cm.ArgumentError, match=r"(?s)put\(\).*vmap.*jax.lax.map"):
        jax.vmap(round_trip)(batch)
    same(jax.lax.map(round_trip, batch), X[:, 0])


def test_a_launch_that_only_reads_variables_has_no_effect(target):
    """An effect slows a jitted function's calls. Only the GPU's code shows what is never written."""
    kernel = module(target, READING % ("__device__" if target == "cuda" else "__constant__")).get_kernel(
        "add_table"
    )
    assert not jax.make_jaxpr(jax.vmap(lambda x: kernel[1, 1](x, cm.output())))(X[None]).effects


@pytest.mark.parametrize("target", ["cpu"])
def test_a_failure_whose_result_was_dropped_is_raised_once(sharing, put, get, zeros):
    jax.jit(lambda x: put((x @ x)[:0]) + (x @ x)[0, 0])(zeros)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"BoundsError: put\(\)"):
        sharing.get_global("kept")
    assert sharing.get_global("kept") == get(jnp.asarray(X)) == -1
