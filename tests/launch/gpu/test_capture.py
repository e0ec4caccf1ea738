"""Launches inside other libraries' stream captures."""

import contextlib
import gc
import time
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.core import Device, LaunchConfig
from kernels import kernel
from support import module, to_numpy

import cuda_mdspan as cm

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def no_collection():
    """Collecting another library's graph from an earlier test would break a capture in progress."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(params=["cuda.core", "torch", "cupy"])
def capture(request, cupy, torch):
    """Has an array `y`, a context manager `recording` that gives the stream, and afterwards `replay`."""
    Device().set_current()
    capture = SimpleNamespace(y=cupy.zeros(4, np.float32))

    @contextlib.contextmanager
    def with_core():
        stream = Device().create_stream()
        builder = stream.create_graph_builder().begin_building("global")
        try:
            yield builder
        finally:  # A capture that is left open would fail every later test of the process.
            builder.end_building()
        graph = builder.complete()
        capture.replay = lambda: (graph.launch(stream), stream.sync())

    @contextlib.contextmanager
    def with_torch():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            yield None
        capture.replay = graph.replay

    @contextlib.contextmanager
    def with_cupy():
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
            yield None
            capture.replay = stream.end_capture().launch

    capture.recording = {"cuda.core": with_core, "torch": with_torch, "cupy": with_cupy}[request.param]
    if request.param == "torch":
        capture.y = torch.zeros(4, device="cuda")
    cupy.cuda.Device().synchronize()
    return capture


def replays_to(capture):
    assert not to_numpy(capture.y).any()
    capture.replay()
    capture.replay()
    return to_numpy(capture.y).tolist()


def test_a_launch_is_captured_and_replayed(capture):
    add, scale = kernel("add"), kernel("scale")
    with capture.recording() as stream:
        add[1, 4, stream](capture.y, 1)
        scale.grid_stride(4, stream=stream)(capture.y, 2)
    assert replays_to(capture) == [6] * 4


@pytest.mark.own_process  # JAX polls its streams from a thread, which would break so long a capture.
def test_a_first_compile_can_happen_inside_the_capture(capture):
    source = f"""// {uuid.uuid4()}
    __constant__ float step;
    template <class T> __global__ void k(T* y) {{ y[threadIdx.x] += step; }}"""
    with capture.recording() as stream:
        fresh = cm.Module(source)
        fresh.set_global("step", 3)
        fresh.get_kernel("k")[1, 4, stream, 100_000](capture.y)
    assert replays_to(capture) == [6] * 4


def test_arrays_with_no_stream_do_not_break_the_capture(capture, jax, cupy):
    x, spare = jax.numpy.ones(4).block_until_ready(), cupy.zeros(4, np.float32)
    kernel("copy")[1, 4](x, spare)
    cupy.cuda.Device().synchronize()
    with capture.recording() as stream:
        kernel("copy")[1, 4, stream](x, capture.y)
    assert replays_to(capture) == [1] * 4


def test_what_cannot_be_captured_is_refused_and_the_capture_survives(capture):
    checked = module("__global__ void k(float*) {}", check_bounds=True).get_kernel("k")
    with capture.recording() as stream:
        with pytest.raises(cm.ArgumentError, match="cannot be captured"):
            kernel("copy")[1, 4, stream](np.ones(4, np.float32), capture.y)
        with pytest.raises(cm.LaunchError, match="cannot be captured"):
            checked[1, 1, stream](capture.y)
        kernel("add")[1, 4, stream](capture.y, 1)
    assert replays_to(capture) == [2] * 4


def test_another_thread_may_launch_and_release_arrays_meanwhile(capture, cupy):
    side, y = cupy.cuda.Stream(non_blocking=True), cupy.zeros(4, np.float32)
    bare = SimpleNamespace(__cuda_array_interface__=y.__cuda_array_interface__ | {"stream": None})
    host = np.zeros(4, np.float32)

    def meanwhile():
        for array in (bare, bare, host, bare):
            kernel("add")[1, 4, side](array, 1)

    with ThreadPoolExecutor(1) as pool, capture.recording() as stream:
        pool.submit(meanwhile).result()
        kernel("add")[1, 4, stream](capture.y, 1)
    assert replays_to(capture) == [2] * 4
    side.synchronize()
    assert (y.tolist(), host.tolist()) == ([3] * 4, [1] * 4)


def test_a_launch_outside_its_arrays_capture_is_refused(cupy, torch):
    y, other, graph = (
        torch.zeros(4, device="cuda"),
        cupy.cuda.Stream(non_blocking=True),
        torch.cuda.CUDAGraph(),
    )
    with torch.cuda.graph(graph):
        with pytest.raises(cm.LaunchError, match="argument 1 is being captured"):
            kernel("add")[1, 4, other](y, 1)
        kernel("add")[1, 4](y, 2)
    graph.replay()
    assert y.tolist() == [2] * 4


def test_streams_of_one_capture_are_ordered(torch):
    y, side, graph = torch.zeros(4, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        y += 1
        # Only our ordering joins `side` back, without which the capture could not end.
        kernel("scale")[1, 4, side](y, 5)
        y += 1
    graph.replay()
    assert y.tolist() == [6] * 4


def test_the_default_stream_is_left_alone_beside_a_blocking_capture(cupy):
    y, blocking, other = cupy.zeros(4, np.float32), cupy.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    blocking.begin_capture()
    kernel("add")[1, 4, blocking](y, 1)
    with pytest.raises(cm.LaunchError, match="would break the capture"):
        kernel("add")[1, 4, other](y, 1)
    blocking.end_capture().launch()
    assert y.tolist() == [1] * 4


def test_a_graph_builders_arrays_live_as_long_as_its_graph(cupy):
    Device().set_current()
    stream, x, y = Device().create_stream(), cupy.ones(4, np.float32), cupy.zeros(4, np.float32)
    alive, builder = weakref.ref(x), stream.create_graph_builder().begin_building()
    cm.launch(builder, LaunchConfig(grid=1, block=4), kernel("copy"), x, y)
    graph = builder.end_building().complete()
    builder.close()
    del x, builder
    gc.collect()
    kernel("add")[1, 4](y, 0)
    cupy.cuda.Device().synchronize()
    assert alive() is not None
    graph.launch(stream)
    stream.sync()
    assert y.tolist() == [1] * 4
    graph.close()
    # The driver tells us from a thread of its own.
    for _ in range(500):
        kernel("add")[1, 4](y, 0)
        if alive() is None:
            break
        cupy.cuda.Device().synchronize()
        time.sleep(0.01)
    assert alive() is None


def test_a_graph_builder_that_is_not_building_is_refused(cupy):
    Device().set_current()
    with pytest.raises(cm.LaunchError, match="begin_building"):
        kernel("add")[1, 4, Device().create_graph_builder()](cupy.zeros(4, np.float32), 1)
