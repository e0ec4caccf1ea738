"""What reaches the driver, seen on its stand-in, so that the GPU's launch path runs on every machine."""

import gc
import struct
import weakref

import numpy as np
import pytest
import stand_in
from cuda.core import Device, LaunchConfig, Program
from kernels import SOURCE, kernel
from stand_in import DeviceArray, address_in, held, launches, new_stream
from support import module

import cuda_mdspan as cm

pytestmark = pytest.mark.stand_in


def test_a_launch_has_its_stream_its_geometry_and_its_bytes():
    y, stream = DeviceArray(5), new_stream()
    kernel("fill")[(2, 3), (4, 5, 6), stream, 100](y, 1.5)
    kernel("scale").forall(1000)(y, 2)
    first, second = launches()
    assert (first.device, first.stream) == (0, int(stream.handle))
    assert (first.grid, first.block, first.shared) == ([2, 3, 1], [4, 5, 6], 100)
    assert first.arguments == [struct.pack("Q2q", y.address, 5, 1), struct.pack("f", 1.5)]
    assert (second.stream, second.grid, second.block) == (1, [4, 1, 1], [256, 1, 1])
    assert stand_in.current_device() is None


def test_a_launch_and_its_arrays_streams_wait_for_each_other():
    own, other = new_stream(), new_stream()
    y = DeviceArray(stream=own)
    with held(own):
        kernel("fill")[1, 1, other](y, 1)
        assert not launches()
    assert len(launches()) == 1
    with held(other):
        kernel("fill")[1, 1, other](y, 1)
        kernel("fill")[1, 1](y, 2)
        assert not launches()
    assert [launch.stream for launch in launches()] == [int(other.handle), int(own.handle)]


def test_host_arrays_go_to_the_device_and_back():
    x, stream = np.arange(3_000_000, dtype=np.float32), new_stream()
    kernel("fill")[1, 1, stream](x[::2], 0)
    (launch,) = launches()
    address, extent, stride = struct.unpack("Q2q", launch.arguments[0])
    assert address != x.ctypes.data
    assert (extent, stride) == (1_500_000, 1)
    np.testing.assert_array_equal(x, np.arange(3_000_000))
    with held(stream):
        kernel("copy")[1, 1, stream](x[:4], DeviceArray())
        assert stand_in.device_bytes() > 16
    assert stand_in.device_bytes() == 16


def test_a_graph_replays_what_was_last_set():
    first, second = DeviceArray(), DeviceArray()
    with cm.Graph() as graph:
        y, value = graph.input(first), graph.input(1)
        kernel("fill")[1, 4, graph](y, value)
        kernel("add")[2, 4, graph](y, 5)
        assert not launches()
        graph.launch()
        y.set(second)
        value.set(2)
        graph.launch(new_stream())
    seen = [(address_in(each.arguments[0]), each.arguments[1], each.grid[0]) for each in launches()]
    assert seen == [
        (first.address, struct.pack("f", 1), 1),
        (first.address, struct.pack("d", 5), 2),
        (second.address, struct.pack("f", 2), 1),
        (second.address, struct.pack("d", 5), 2),
    ]


def test_a_graph_builder_captures_a_launch_and_keeps_its_array():
    Device(0).set_current()
    stream, y = Device().create_stream(), DeviceArray()
    alive, builder = weakref.ref(y), stream.create_graph_builder().begin_building()
    kernel("fill")[1, 4, builder](y, 1)
    graph = builder.end_building().complete()
    del y
    gc.collect()
    assert not launches()
    graph.launch(stream)
    assert address_in(launches()[0].arguments[0]) == alive().address


def test_variables_are_written_and_read():
    made = cm.Module(
        "__device__ int count = 7; __constant__ float step; __global__ void k() { count += step; }"
    )
    assert made.get_global("count") == 7
    made.set_global("step", 2.5)
    made.get_kernel("k")[1, 1]()
    (launch,) = launches()
    assert stand_in.variable(launch, "step", np.float32) == 2.5
    stand_in.variable(launch, "count", np.int32)[...] = 9
    assert made.get_global("count") == 9


def test_a_kernel_with_bounds_checks_is_launched():
    module(SOURCE, check_bounds=True).get_kernel("fill").grid_stride(4)(DeviceArray(), 1)
    assert len(launches()) == 1


def test_a_kernel_that_cuda_core_compiled_is_launched():
    Device(0).set_current()
    stock = Program("__global__ void k(float*, short) {}", "c++").compile("cubin", name_expressions=["k"])
    y = DeviceArray()
    cm.launch(None, LaunchConfig(grid=2, block=1, cluster=2), stock.get_kernel("k"), y, 3)
    (launch,) = launches()
    assert launch.arguments == [struct.pack("Q", y.address), struct.pack("h", 3)]
    assert (launch.grid, launch.cluster) == ([4, 1, 1], [2, 1, 1])
