"""What trials ask of the driver. On the stand-in no kernel runs, and a launch takes a microsecond a block."""

import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import stand_in
from cuda.bindings import driver
from cuda.core import Stream
from stand_in import DeviceArray, address_in, call, held, launches, new_stream, on
from support import create_context, module

import cuda_mdspan as cm

pytestmark = pytest.mark.stand_in

SOURCE = """
__device__ float gain;
__global__ void scale(const float* x, float* y, unsigned long long seed) { *y += gain * *x + seed; }
"""


def tuned(*grids, stream=None):
    return cm.autotune([module(SOURCE).get_kernel("scale")[grid, 32, stream] for grid in grids])


def test_trials_write_copies_on_the_arrays_device_and_the_fastest_gets_the_arrays():
    fast = tuned(50, 49, 70)
    for device, has_pools in ((1, True), (0, False)):
        stand_in.set_attribute(device, "MEMORY_POOLS_SUPPORTED", has_pools)
        stream = new_stream(device)
        x, y = DeviceArray(device=device, stream=stream), DeviceArray(device=device)
        module(SOURCE).get_kernel("scale")[1, 1](x, y, 0)
        launches()
        before = stand_in.device_bytes()
        fast(x, y, 2**50)
        *trials, last = launches()
        assert {(each.device, each.stream) for each in (*trials, last)} == {(device, int(stream.handle))}
        assert {address_in(each.arguments[0]) for each in trials} == {x.address}
        assert y.address not in {address_in(each.arguments[1]) for each in trials}
        assert (last.grid[0], address_in(last.arguments[1])) == (49, y.address)
        assert stand_in.device_bytes() == before
        assert stand_in.current_device() is None
        fast(x, y, 2**50)
        assert [each.grid[0] for each in launches()] == [49]
    assert [choice.device for choice in fast.choices] == ["Stand-in 1", "Stand-in 0"]
    assert fast.choices[0].seconds == pytest.approx([50e-6, 49e-6, 70e-6], rel=1e-3)

    # Host arrays and results, with and without a fill.
    host, fill = np.arange(8, dtype=np.float32), DeviceArray(64)
    fast(host, host, 0)
    assert host.tolist() == list(range(8))
    assert fast(host, cm.output(16, fill=0), 0).shape == (16,)
    assert fast(host, cm.output(32, fill=3), 0).tolist() == [3] * 32
    assert [choice.best for choice in fast.choices] == [1] * 5
    assert host.ctypes.data not in {address_in(each.arguments[0]) for each in launches()}

    with pytest.warns(RuntimeWarning, match=r"argument 3 \(seed\) may lead to memory"):
        fast(x, fill, fill.address)
    fill.__cuda_array_interface__["shape"] = (1 << 33,)
    with pytest.warns(RuntimeWarning, match="no memory for copies"):
        fast(x, fill, 0)
    assert [each.grid[0] for each in launches()] == [50, 50]


def test_trials_wait_for_the_producer_and_stay_out_of_a_capture():
    producer, stream = new_stream(), new_stream()
    fast, x, y = tuned(3, 2, stream=stream), DeviceArray(), DeviceArray()

    def captured():
        with on(0):
            builder = stream.create_graph_builder().begin_building()
            fast(x, y, 0)
            graph = builder.end_building().complete()
            assert not launches()
            graph.launch(stream)
        return [each.grid[0] for each in launches()]

    assert captured() == [3]
    assert fast.choices == []
    tuning = threading.Thread(target=fast, args=(DeviceArray(stream=producer), y, 0))
    with held(producer):
        tuning.start()
        tuning.join(0.3)
        assert not launches()
    tuning.join()
    assert {each.grid[0] for each in launches()} == {2, 3}
    assert captured() == [2]


def test_a_surface_in_a_variable_is_written_once(monkeypatch):
    class SurfaceObject:
        ptr = 3

    monkeypatch.setitem(sys.modules, "cupy.cuda.texture", SimpleNamespace(SurfaceObject=SurfaceObject))
    holder = cm.Module("__constant__ cudaSurfaceObject_t s; __global__ void k() { surf1Dwrite(1, s, 0); }")
    holder.set_global("s", SurfaceObject())
    with pytest.warns(RuntimeWarning, match="the variable s"):
        cm.autotune([holder.get_kernel("k")[1, 1]] * 2)()
    assert len(launches()) == 1


def test_trials_are_timed_on_a_stream_of_a_context_that_is_not_current():
    x, y = DeviceArray(), DeviceArray()
    call(create_context, 0)
    stream = Stream.from_handle(int(call(driver.cuStreamCreateWithPriority, 1, 0)))
    call(driver.cuCtxPopCurrent)
    module(SOURCE).get_kernel("scale")[1, 32, stream](x, y, 0)
    tuned(5, 4, stream=stream)(x, y, 0)
    assert launches()[-1].grid[0] == 4
    assert stand_in.current_device() is None


@pytest.mark.stand_in
def test_a_kernel_that_writes_a_surface_given_as_an_integer_is_not_tried():
    k = cm.Module("__global__ void k(cudaSurfaceObject_t s) { surf1Dwrite(1, s, 0); }").get_kernel("k")
    with pytest.warns(RuntimeWarning, match="k writes a surface"):
        cm.autotune([k[1, 1]] * 2)(1)
