"""Streams with a priority or a share of the device, torch's generic stream, and `__block_size__`."""

import struct

import numpy as np
import pytest
from cuda import core
from gate import held
from kernels import kernel
from stand_in import DeviceArray, green_stream, launches, new_stream
from support import module, needs_cuda

import cuda_mdspan as cm

SOURCE = """
#include <cooperative_groups.h>
__device__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {}
}
__global__ void mark_multiprocessor(int* used) {
  unsigned id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  used[id] = 1;
  spin(20000);
}
__global__ void meet(int* count) {
  cooperative_groups::this_grid().sync();
  if (threadIdx.x == 0) atomicAdd(count, 1);
}
__global__ void occupy(int* done) {
  spin(2000000);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(done, 1);
}
__global__ void peek(const volatile int* done, int* seen) { *seen = *done; }
"""
FIXED_BLOCKS = """
extern "C" __global__ void __block_size__((32, 1, 1), (2, 1, 1)) count(int* threads) {
  atomicAdd(threads, 1);
}
"""


@pytest.fixture
def device():
    device = core.Device()
    device.set_current()
    return device


@pytest.mark.stand_in
def test_each_replay_has_its_own_streams_priority_and_context_and_the_latest_values():
    (green, context), urgent, plain = green_stream(), new_stream(priority=-3), new_stream()
    with cm.Graph() as graph:
        value = graph.input(0)
        kernel("fill")[1, 1, graph](DeviceArray(), value)
        for number, stream in enumerate([plain, urgent, green] * 2):
            value.set(number)
            graph.launch(stream)
            (replay,) = launches()
            assert replay.priority == (-3 if stream is urgent else 0)
            assert (replay.context == context) == (stream is green)
            assert replay.arguments[1] == struct.pack("f", number)


@pytest.mark.gpu
def test_a_replay_on_a_stream_of_high_priority_overtakes_a_large_grid(cupy, device):
    plain, urgent = device.create_stream(), device.create_stream(options=core.StreamOptions(priority=-1))
    blocks = 200 * device.properties.multiprocessor_count
    done, seen, get = cupy.zeros(1, np.int32), cupy.zeros(1, np.int32), module(SOURCE).get_kernel
    with cm.Graph() as graph:
        get("peek")[1, 1024, graph](done, seen)
        graph.launch(plain)
        graph.launch(urgent)
        get("occupy")[1, 1024, plain](done)
        device.sync()
        get("occupy")[blocks, 1024, plain](done.data.ptr)
        graph.launch(urgent, order_streams=False)
        device.sync()
    assert int(seen[0]) < blocks // 2


def green_context(device):
    """It comes with its number of multiprocessors."""
    (share, *_), _ = device.resources.sm.split(core.SMResourceOptions(count=16))
    return device.create_context(core.ContextOptions(resources=[share])), share.sm_count


@pytest.mark.gpu
@pytest.mark.own_process  # On Hopper, loading a kernel that launches kernels gives a green context two more.
def test_a_replay_on_a_green_contexts_stream_keeps_to_its_multiprocessors(cupy, device):
    context, multiprocessors = green_context(device)
    green, plain = context.create_stream(), device.create_stream()
    used, counts = cupy.zeros(1024, np.int32), []
    with cm.Graph() as graph:
        module(SOURCE).get_kernel("mark_multiprocessor")[2048, 1024, graph](used)
        for stream in (plain, green, plain):
            used.fill(0)
            graph.launch(stream)
            counts.append(int(used.sum()))
    assert 0 < counts[1] <= multiprocessors < counts[0] == counts[2]


@pytest.mark.gpu
@pytest.mark.own_process
def test_a_cooperative_replay_must_fit_a_green_contexts_multiprocessors(cupy, device):
    context, multiprocessors = green_context(device)
    meet, count, green = module(SOURCE).get_kernel("meet"), cupy.zeros(1, np.int32), context.create_stream()
    most = multiprocessors * meet.occupancy.max_active_blocks_per_multiprocessor(1024, 0)
    with cm.Graph() as fits, cm.Graph() as too_large:
        for graph, blocks in (fits, most), (too_large, most + 1):
            cm.launch(graph, core.LaunchConfig(grid=blocks, block=1024, is_cooperative=True), meet, count)
        with pytest.raises(cm.LaunchError, match=f"limit of {most} .* green context"):
            too_large.launch(green)
        with pytest.raises(cm.LaunchError, match=r"(?i)cooperative"):
            cm.launch(green, core.LaunchConfig(grid=most + 1, block=1024, is_cooperative=True), meet, count)
        fits.launch(green)
        too_large.launch()
    assert int(count[0]) == 2 * most + 1


@pytest.mark.gpu
def test_torchs_generic_stream_is_launched_on(cupy, torch):
    stream, y = torch.Stream(device="cuda"), cupy.zeros(4, np.float32)
    kernel("fill")[1, 4](y, 0)
    y.get()
    with held(stream):
        cm.launch(stream, core.LaunchConfig(grid=1, block=4), kernel("fill"), y, 1, order_streams=False)
        assert not y.get().any()
        assert not stream.query()
    assert y.get().all()


@pytest.mark.gpu
@needs_cuda(13)
def test_a_kernel_with_block_size_and_a_cluster_runs_as_in_cuda_core(cupy, device):
    if device.compute_capability < (9, 0):
        pytest.skip("needs clusters")
    stock = core.Program(FIXED_BLOCKS, "c++").compile("cubin").get_kernel("count")
    config, stream = core.LaunchConfig(grid=3, block=32), device.create_stream()
    threads = cupy.zeros(3, np.int32)
    device.sync()
    core.launch(stream, config, stock, threads.data.ptr)
    cm.launch(stream, config, stock, threads[1:])
    cm.launch(stream, config, module(FIXED_BLOCKS).get_kernel("count"), threads[2:])
    assert threads.tolist() == [3 * 2 * 32] * 3


@pytest.mark.stand_in
def test_the_grid_of_a_kernel_with_block_size_reaches_the_driver_as_it_is():
    for block in (1, 32):
        module(FIXED_BLOCKS).get_kernel("count")[3, block](DeviceArray(dtype=np.int32))
    assert [launch.grid for launch in launches()] == [[3, 1, 1]] * 2
