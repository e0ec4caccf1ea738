"""Which device, which stream and which copy of a variable, on a stand-in driver that has two devices."""

import contextlib

import numpy as np
import pytest
import stand_in
from dlpack_producers import CUDA, MANAGED, Producer
from kernels import kernel
from stand_in import DeviceArray, address_in, held, launches, new_stream, on

import cuda_mdspan as cm

pytestmark = pytest.mark.stand_in

VARIABLES = """
__device__ int count;
__device__ float* table;
__global__ void k(float* y) { count += 1, *y = *table; }
"""


def devices():
    return [launch.device for launch in launches()]


def test_the_device_is_the_arrays_or_else_the_streams_or_else_the_current_one():
    anywhere = DeviceArray(memory="managed")
    for own, current in ((1, 0), (0, 1)):
        with on(current):
            kernel("fill")[1, 1](DeviceArray(device=own), 0)
            kernel("fill")[1, 1, new_stream(own)](anywhere, 0)
            kernel("fill")[1, 1](anywhere, 0)
            assert stand_in.current_device() == current
        assert devices() == [own, own, current]


def test_arrays_or_a_stream_on_different_devices_are_refused():
    with pytest.raises(cm.ArgumentError, match=r"device 1.*device 0"):
        kernel("copy")[1, 1](DeviceArray(device=0), DeviceArray(device=1))
    with pytest.raises(cm.LaunchError, match=r"device 0.*device 1"):
        kernel("fill")[1, 1, new_stream(0)](DeviceArray(device=1), 0)
    assert not launches()


@pytest.mark.parametrize("recorded", [False, True])
def test_an_array_whose_stream_is_on_the_other_device_runs_on_its_own_in_that_order(recorded):
    for own in (1, 0):
        foreign, stream, graph = new_stream(1 - own), new_stream(own), cm.Graph()
        y, beside = DeviceArray(device=own, stream=foreign), DeviceArray(device=1 - own)
        kernel("fill")[1, 1, graph](y, 0)

        def launch(stream, y=y, graph=graph):
            return graph.launch(stream) if recorded else kernel("fill")[1, 1, stream](y, 0)

        with held(foreign):
            launch(None)
            assert not launches()
        assert devices() == [own]
        with held(stream):
            launch(stream)
            kernel("fill")[1, 1, foreign](beside, 0)
            assert not launches()
        assert devices() == [own, 1 - own]


def test_dlpack_is_called_with_the_arrays_device_current():
    class Exporter(Producer):
        def __dlpack__(self, **keywords):
            seen.append(stand_in.current_device())
            return super().__dlpack__(**keywords)

    seen, y = [], Exporter((4,), data=DeviceArray(device=1).address, device_type=CUDA, device_id=1)
    with on(0):
        kernel("fill")[1, 1](y, 0)
        assert stand_in.current_device() == 0
    assert (set(seen), devices()) == ({1}, [1])


def test_managed_memory_is_usable_anywhere_whatever_device_dlpack_names():
    x = Producer((4,), data=DeviceArray(memory="managed").address, device_type=MANAGED, device_id=0)
    kernel("copy")[1, 1](x, DeviceArray(device=1))
    kernel("copy")[1, 1](DeviceArray(device=1), x)
    kernel("fill")[1, 1, new_stream(1)](x, 0)
    assert devices() == [1, 1, 1]


def test_get_global_gives_the_copy_that_was_written_or_refuses():
    made = cm.Module(VARIABLES)
    with on(0):
        made.get_kernel("k")[1, 1](DeviceArray(device=1))
        stand_in.variable(*launches(), "count", np.int32)[...] = 5
        with contextlib.suppress(cm.LaunchError):
            assert made.get_global("count") == 5
    with on(1):
        assert made.get_global("count") == 5


def test_set_global_reaches_both_devices():
    made = cm.Module(VARIABLES)
    made.get_kernel("k")[1, 1](DeviceArray(device=0))
    made.set_global("count", 3)
    made.get_kernel("k")[1, 1](DeviceArray(device=1))
    assert [stand_in.variable(launch, "count", np.int32) for launch in launches()] == [3, 3]


def test_a_variable_that_holds_one_devices_array_stops_launches_on_the_other():
    made = cm.Module(VARIABLES)
    launcher = made.get_kernel("k")[1, 1]
    launcher(DeviceArray(device=1))
    made.set_global("table", DeviceArray(device=0))
    launcher(DeviceArray(device=0))
    with pytest.raises(cm.Error, match="device"):
        launcher(DeviceArray(device=1))
    made.set_global("table", DeviceArray(memory="managed"))
    launcher(DeviceArray(device=1))
    assert devices() == [1, 0, 1]


def test_host_arrays_are_staged_on_each_device_in_turn():
    y = np.arange(1 << 20, dtype=np.float32)
    for device in (0, 1, 0, 1):
        kernel("copy")[1, 1](DeviceArray(device=device), y)
    assert devices() == [0, 1, 0, 1]
    np.testing.assert_array_equal(y, np.arange(1 << 20))


def test_a_graph_stays_on_the_device_of_its_arrays():
    with cm.Graph() as graph, on(0):
        y, second = graph.input(DeviceArray(device=1)), DeviceArray(device=1)
        kernel("fill")[1, 1, graph](y, 0)
        graph.launch()
        y.set(second)
        with pytest.raises(cm.ArgumentError, match="device"):
            y.set(DeviceArray(device=0))
        graph.launch()
    _, replay = launches()
    assert (replay.device, address_in(replay.arguments[0])) == (1, second.address)


def test_a_device_of_another_architecture_gets_code_of_its_own():
    stand_in.set_attribute(1, "COMPUTE_CAPABILITY_MAJOR", 8)
    launcher = cm.Module("__global__ void k(float*) {}").get_kernel("k")[1, 1]
    for device in (0, 1):
        launcher(DeviceArray(device=device))
    first, second = launches()
    assert first.library != second.library
