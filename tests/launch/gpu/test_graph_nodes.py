"""What the driver makes of graphs that branch and loop."""

import numpy as np
import pytest
from cuda import core
from gate import held
from graph_kernels import kernel, lines
from stand_in import DeviceArray, address_in, launches, new_stream
from support import module

import cuda_mdspan as cm

SOURCE = """
#include <cooperative_groups.h>
#include <cuda_mdspan/mdspan.cuh>
using counter = cuda_mdspan::view<int, 0>;
__global__ void count_blocks(counter total) { atomicAdd(&total(), 1); }
__global__ void meet(counter total) {
  cooperative_groups::this_grid().sync();
  atomicAdd(&total(), 1);
}
__global__ void store(cudaSurfaceObject_t s) { surf2Dwrite(1.0f, s, 0, 0); }
"""


def flag(value, device=0):
    array = DeviceArray((), device, dtype=np.int32)
    array.contents[...] = value
    return array


def values():
    return [launch.arguments[1][0] for launch in launches()]


@pytest.mark.stand_in
def test_the_driver_gets_the_edges_and_new_ones_when_an_input_changes_them():
    """The stand-in runs launches that nothing orders from last to first."""
    a, b, graph = flag(0), flag(0), cm.Graph(parallel=True)
    moving = graph.input(b)
    for value, array in enumerate([a, a, moving]):
        kernel("put", "cuda")[1, 1, graph](array, value)
    for array, expected in (b, [2, 0, 1]), (a, [0, 1, 2]), (b, [2, 0, 1]), (flag(0), [2, 0, 1]):
        moving.set(array)
        graph.launch()
        ran = launches()
        assert [launch.arguments[1][0] for launch in ran] == expected
        assert address_in(ran[expected.index(2)].arguments[0]) == array.address


@pytest.mark.stand_in
@pytest.mark.parametrize("parallel", [False, True])
def test_each_cuda_graph_tests_flags_through_its_own_handles(parallel):
    """On the stand-in, a loop ends after three rounds."""
    y, graph = flag(0, 1), cm.Graph(parallel=parallel)
    more, due, put = graph.input(flag(1, 1)), graph.input(flag(0, 1)), kernel("put", "cuda")[1, 1, graph]
    with graph.while_(more):
        put(y, 1)
        with graph.if_(due):
            put(y, 2)
    put(y, 3)
    streams = [new_stream(1, priority) for priority in (0, -1)]
    for is_more, is_due, expected in (1, 0, [1, 1, 1, 3]), (1, 1, [1, 2] * 3 + [3]), (0, 1, [3]):
        more.set(flag(is_more, 1))
        due.set(flag(is_due, 1))
        for stream in streams:
            graph.launch(stream)
            assert values() == expected


@pytest.mark.stand_in
def test_a_branch_with_nothing_to_run_is_left_out_and_keeps_the_order():
    y, graph = flag(1), cm.Graph(parallel=True)
    due, put = graph.input(y), kernel("put", "cuda")[1, 1, graph]
    put(y, 1)
    with graph.if_(due), graph.if_(due):
        kernel("put", "cuda").forall(0, stream=graph)(y, 3)
    put(y, 2)
    for _ in range(2):
        graph.launch()
        assert values() == [1, 2]
        due.set(y)


@pytest.mark.stand_in
def test_a_flag_must_be_where_the_kernels_run():
    graph, put = cm.Graph(), kernel("put", "cuda")
    with pytest.raises(cm.LaunchError, match="flag, which is a host array"), graph.if_(np.ones(1, bool)):
        put[1, 1, graph](flag(0), 1)
    put[1, 1, graph](flag(0), 1)
    with (
        pytest.raises(cm.ArgumentError, match=r"(?s)\(flag\).*Pass a device array"),
        graph.if_(np.ones(1, bool)),
    ):
        pass
    assert lines(graph) == ["1: put"]


@pytest.mark.stand_in
def test_a_driver_without_conditional_nodes_is_named(monkeypatch):
    monkeypatch.setenv("STAND_IN_VERSION", "12020")
    array, graph = np.ones(1, np.int32), cm.Graph()
    on_device = type("Flag", (), {"__cuda_array_interface__": array.__array_interface__})()
    with pytest.raises(cm.LaunchError, match=r"driver is too old for CUDA 12\.6"), graph.while_(on_device):
        pass
    assert str(graph) == "an empty Graph"


@pytest.mark.stand_in
def test_what_only_a_gpu_has_runs_alone():
    graph, get = cm.Graph(parallel=True), module(SOURCE).get_kernel
    source = 'extern "C" __global__ void foreign() {}'
    foreign = (
        core.Program(source, "c++", core.ProgramOptions(arch="sm_90")).compile("cubin").get_kernel("foreign")
    )
    get("store")[1, 1, graph](1)
    cm.launch(graph, core.LaunchConfig(grid=1, block=1), foreign)
    cm.launch(graph, core.LaunchConfig(grid=1, block=1, is_cooperative=True), get("meet"), flag(0))
    assert lines(graph) == [
        "1: store (alone: it writes a surface)",
        "2: foreign after 1 (alone: its variables are not known)",
        "3: meet after 2 (alone: it is cooperative)",
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize(
    "field",
    [{"is_cooperative": True}, {"cluster": 2}, {"programmatic_stream_serialization": True}, {"priority": -1}],
    ids=lambda field: next(iter(field)),
)
def test_a_body_takes_launch_attributes(cupy, parallel, field):
    core.Device().set_current()
    if not hasattr(core.LaunchConfig, next(iter(field))):
        pytest.skip("this cuda.core has no such field")
    if "cluster" in field and core.Device().compute_capability < (9, 0):
        pytest.skip("needs clusters")
    count = module(SOURCE).get_kernel("meet" if "is_cooperative" in field else "count_blocks")
    config, left = core.LaunchConfig(grid=4, block=1, **field), cupy.full((), 3, np.int32)
    with cm.Graph(parallel=parallel) as graph:
        total = graph.input(cupy.zeros((), np.int32))
        with graph.while_(left):
            kernel("add", "cuda")[1, 1, graph](left, -1)
            cm.launch(graph, config, count, total)
        cm.launch(graph, config, count, total)
        for _ in range(2):
            total.set(array := cupy.zeros((), np.int32))
            left[...] = 3
            graph.launch()
            assert int(array) == 4 * 4 * field.get("cluster", 1)


@pytest.mark.gpu
def test_a_new_value_does_not_reach_the_body_of_a_queued_replay(cupy):
    stream, (left, total) = cupy.cuda.Stream(non_blocking=True), (cupy.zeros((), np.int32) for _ in range(2))
    with cm.Graph() as graph:
        step, add = graph.input(0), kernel("add", "cuda")[1, 1, graph]
        add(left, 2)
        with graph.while_(left):
            add(left, -1)
            add(total, step)
        graph.launch(stream)
        stream.synchronize()
        with held(stream):
            for value in 1, 10, 100:
                step.set(value)
                graph.launch(stream)
    assert int(total) == 222


@pytest.mark.gpu
@pytest.mark.own_process
def test_a_loop_runs_in_a_green_context(cupy):
    (device := core.Device()).set_current()
    (share, *_), _ = device.resources.sm.split(core.SMResourceOptions(count=16))
    context = device.create_context(core.ContextOptions(resources=[share]))
    left, x = cupy.zeros((), np.int32), cupy.zeros(1, np.uint32)
    with cm.Graph() as graph:
        kernel("put", "cuda")[1, 1, graph](left, 3)
        with graph.while_(left):
            kernel("add", "cuda")[1, 1, graph](left, -1)
            kernel("increment", "cuda")[1, 1, graph](x)
            result = kernel("mix", "cuda")[1, 1, graph](x, cm.output(fill=1), 0, 0)
        for stream in context.create_stream(), device.create_stream():
            graph.launch(stream)
        assert int(result[0]) == 31 + 6
