"""Ordering against the producers' streams, and the lifetime of arrays."""

import gc
import weakref

import numpy as np
import pytest
from cuda.core import Device, LaunchConfig
from cuda.core.utils import StridedMemoryView
from gate import held
from kernels import kernel
from support import to_numpy

import cuda_mdspan as cm

pytestmark = pytest.mark.gpu

CONFIG = LaunchConfig(grid=1, block=32)


class Interface:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


class Capsule:
    def __init__(self, array):
        self.array, self.__dlpack__, self.__dlpack_device__ = array, array.__dlpack__, array.__dlpack_device__


class Library:
    """Arrays of one library, made on a side stream that is current for the whole test."""

    def __init__(self, name, cupy, torch):
        self.is_torch = name.startswith("torch")
        self.cupy, self.torch = cupy, torch
        self.stream = torch.cuda.Stream() if self.is_torch else cupy.cuda.Stream(non_blocking=True)
        self.current = torch.cuda.stream(self.stream) if self.is_torch else self.stream
        self.wrap = {
            "view": lambda x: StridedMemoryView.from_any_interface(x, stream_ptr=-1),
            "interface": Interface,
            "capsule": Capsule,
        }.get(name.partition(" ")[2], lambda x: x)

    def zeros(self):
        x = self.torch.zeros(32, device="cuda") if self.is_torch else self.cupy.zeros(32, np.float32)
        kernel("copy")[1, 1](x, x)
        x += 0
        x[:] = x
        self.stream.synchronize()
        return x


@pytest.fixture
def other():
    device = Device()
    device.set_current()
    return device.create_stream()


@pytest.fixture
def library(request, cupy, torch):
    library = Library(request.param, cupy, torch)
    with library.current:
        yield library


WAITING = ["cupy", "torch", "cupy view", "torch view", "cupy interface"]


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("library", [*WAITING, "cupy capsule"], indirect=True)
def test_a_launch_waits_for_its_inputs_stream(library, other, ordered):
    x, y = library.zeros(), library.zeros()
    cm.launch(other, CONFIG, kernel("copy"), library.wrap(x), library.wrap(y), order_streams=ordered)
    other.sync()
    with held(library.stream):
        x += 1
        cm.launch(other, CONFIG, kernel("copy"), library.wrap(x), library.wrap(y), order_streams=ordered)
        if not ordered:
            other.sync()
    assert to_numpy(y).tolist() == [1 if ordered else 0] * 32


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("library", WAITING, indirect=True)
def test_an_outputs_stream_waits_for_the_launch(library, other, ordered):
    y, seen = library.zeros(), library.zeros()
    kernel("fill")[1, 1](y, 0)
    seen += y
    with held(other):
        cm.launch(other, CONFIG, kernel("fill"), library.wrap(y), 1, order_streams=ordered)
        seen += y
        if not ordered:
            library.stream.synchronize()
    assert to_numpy(seen).tolist() == [1 if ordered else 0] * 32


@pytest.mark.parametrize("library", WAITING, indirect=True)
def test_with_no_stream_the_kernel_runs_on_its_arrays(library):
    x, y = library.zeros(), library.zeros()
    with held(library.stream):
        x += 1
        cm.launch(None, CONFIG, kernel("copy"), library.wrap(x), library.wrap(y), order_streams=False)
        y += 1
    assert to_numpy(y).tolist() == [2] * 32


@pytest.mark.parametrize("library", ["cupy", "torch"], indirect=True)
def test_the_pool_does_not_reuse_a_temporary_before_the_kernel_has_read_it(library, other):
    x, y = library.zeros(), library.zeros()
    _ = x + 5
    with held(other):
        cm.launch(other, CONFIG, kernel("copy"), x + 1, y)
        _ = x + 7
    assert to_numpy(y).tolist() == [1] * 32


@pytest.mark.parametrize("late", [0, 1])
def test_two_libraries_on_two_streams_are_both_waited_for(cupy, torch, other, late):
    first, second = Library("cupy", cupy, torch), Library("torch", cupy, torch)
    with first.current, second.current:
        a, b, out = first.zeros(), second.zeros(), first.zeros()
        cm.launch(other, CONFIG, kernel("sum_pointers"), a, b, out, 32)
        with held((first, second)[late].stream):
            a += 1
            b += 2
            cm.launch(other, CONFIG, kernel("sum_pointers"), a, b, out, 32)
        assert out.tolist() == [3] * 32


@pytest.mark.parametrize("wrap", [Capsule, lambda x: Interface(x, stream=None)], ids=["capsule", "interface"])
def test_an_array_with_no_stream_is_kept_until_the_kernel_is_done(cupy, other, wrap):
    y = cupy.zeros(32, np.float32)
    x = wrap(cupy.ones(32, np.float32))
    alive = weakref.ref(x)
    kernel("copy")[1, 32](y, y)
    with held(other):
        cm.launch(other, CONFIG, kernel("copy"), x, y, order_streams=False)
        del x
        kernel("copy")[1, 32](y[:0], y[:0])
        gc.collect()
        assert alive() is not None
    kernel("copy")[1, 32](y, y)
    assert alive() is None
    assert y.tolist() == [1] * 32


def test_a_jax_result_that_is_still_being_computed_is_waited_for(jax, cupy, other):
    @jax.jit
    def slow(x):
        return jax.lax.fori_loop(0, 200, lambda _, m: m @ jax.numpy.eye(1024) + 1, x)[0, :32]

    y = cupy.zeros(32, np.float32)
    for start in (0.0, 1.0, 2.0):
        cm.launch(other, CONFIG, kernel("copy"), slow(jax.numpy.full((1024, 1024), start)), y)
        assert y.tolist() == [start + 200] * 32


def test_every_kind_of_stream_object_is_launched_on(cupy, torch, other):
    class Protocol:
        def __cuda_stream__(self):
            return other.__cuda_stream__()

    for stream in (other, cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream(), Protocol()):
        y = cupy.zeros(32, np.float32)
        kernel("fill")[1, 32](y, 0)
        y.get()
        with held(stream):
            cm.launch(stream, CONFIG, kernel("fill"), y, 1, order_streams=False)
            assert not y.get().any()
        assert y.get().all()


def test_each_librarys_default_stream_is_the_default_stream(cupy, torch, other):
    y = cupy.zeros(32, np.float32)
    streams = (
        cupy.cuda.Stream.null,
        cupy.cuda.Stream.ptds,
        torch.cuda.default_stream(),
        Device().default_stream,
    )
    for stream in streams:
        kernel("add")[1, 32, stream](y, 1)
    assert y.tolist() == [4] * 32


def test_a_closed_stream_is_refused_by_a_kept_launcher(cupy, other):
    launcher = kernel("fill")[1, 32, other]
    other.close()
    with pytest.raises(cm.LaunchError, match="closed"):
        launcher(cupy.zeros(32, np.float32), 1)
