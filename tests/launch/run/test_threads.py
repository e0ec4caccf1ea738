"""Threads, contexts and devices."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver
from cuda.core import Stream
from gate import held
from kernels import kernel
from support import create_context

import cuda_mdspan as cm

pytestmark = pytest.mark.gpu


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.fixture
def two_gpus(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")


def test_a_new_thread_needs_no_setup_and_is_left_as_it_was(torch):
    y = torch.zeros(4, device="cuda")

    def launch():
        cm.Module("__global__ void one(float* y) { y[0] = 1; }").get_kernel("one")[1, 1](y)
        return int(driver.cuCtxGetCurrent()[1])

    assert in_a_new_thread(launch) == 0
    assert y.tolist() == [1, 0, 0, 0]


@pytest.mark.no_memcheck
def test_eight_threads_launch_one_kernel_while_another_compiles(cupy):
    def count(index):
        shared = cupy.cuda.Stream(non_blocking=True)
        with cupy.cuda.Stream(non_blocking=True):
            y = cupy.zeros(32, np.float32)
            for step in range(10_000):
                kernel("add")[1, 32, shared if step % 100 == 0 else None](y, index)
            return y.tolist()

    def compile_others():
        sources = (f"__global__ void k(int* p) {{ *p = {value}; }}" for value in range(10))
        outs = [cupy.zeros(1, np.int32) for _ in range(10)]
        for source, out in zip(sources, outs, strict=True):
            cm.Module(source).get_kernel("k")[1, 1](out)
        return [int(out[0]) for out in outs]

    kernel("add")
    with ThreadPoolExecutor(9) as pool:
        compiled = pool.submit(compile_others)
        assert list(pool.map(count, range(8))) == [[10_000 * index] * 32 for index in range(8)]
        assert compiled.result() == list(range(10))


def test_threads_stage_host_arrays_at_once():
    def work(index):
        y = np.zeros(3_000_000, np.float32)
        for _ in range(3):
            kernel("add").grid_stride(y.size)(y, index)
        return float(y.min()), float(y.max())

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(work, range(20))) == [(3 * index, 3 * index) for index in range(20)]


@pytest.mark.no_memcheck
def test_a_launch_that_blocks_on_a_full_queue_lets_other_threads_run(cupy):
    stream, y = cupy.cuda.Stream(non_blocking=True), cupy.zeros(1, np.float32)
    kernel("add")[1, 1, stream](y, 0)

    def flood():
        with stream:
            for _ in range(5000):
                kernel("add")[1, 1](y, 1)

    thread = threading.Thread(target=flood)
    with held(stream):
        thread.start()
        thread.join(0.3)
        # Had the blocked launch kept the GIL, we would be here only after the gate had given up.
        assert thread.is_alive()
    thread.join()
    stream.synchronize()
    assert y[0] == 5000


def test_a_context_that_the_user_made_is_used_and_left_current(cupy):
    y = cupy.zeros(4, np.float32)
    kernel("add")[1, 4](y, 1)

    def launch():
        status, context = create_context(0)
        assert status == driver.CUresult.CUDA_SUCCESS
        try:
            host = np.zeros(1 << 22, np.float32)
            for stream in (None, Stream.from_handle(int(driver.cuStreamCreate(1)[1]))):
                kernel("add")[1, 4, stream](host, 1)
            return np.unique(host).tolist(), int(driver.cuCtxGetCurrent()[1]) == int(context)
        finally:
            driver.cuCtxPopCurrent()

    assert in_a_new_thread(launch) == ([2], True)
    host = np.zeros(4, np.float32)
    kernel("copy")[1, 4](y, host)
    assert host.tolist() == [1] * 4


def test_a_kernel_follows_its_launches_from_one_context_to_the_next(cupy):
    y = np.frombuffer(cupy.cuda.alloc_pinned_memory(16), np.float32, 4)
    y[:] = 0
    pointers = (y.ctypes.data,) * 3

    def launch():
        for _ in range(3):
            context = create_context(0)[1]
            stream = Stream.from_handle(int(driver.cuStreamCreate(1)[1]))
            for _ in range(2):  # With the stream's context current, and then with none.
                y[:] += 1
                kernel("sum_pointers")[1, 4, stream](*pointers, 4)
                assert driver.cuStreamSynchronize(stream.handle)[0] == driver.CUresult.CUDA_SUCCESS
                driver.cuCtxPopCurrent()
            driver.cuCtxDestroy(context)

    in_a_new_thread(launch)
    assert y.tolist() == [126] * 4


def test_the_kernel_runs_on_the_device_of_its_arrays(cupy, two_gpus):
    with cupy.cuda.Device(1):
        y = cupy.zeros(4, np.float32)
    with cupy.cuda.Device(0):
        kernel("fill")[1, 4](y, 1)
        assert cupy.cuda.runtime.getDevice() == 0
    assert y.tolist() == [1] * 4


def test_arrays_or_a_stream_on_another_device_are_refused(cupy, two_gpus):
    with cupy.cuda.Device(1):
        y = cupy.zeros(4, np.float32)
    with cupy.cuda.Device(0):
        with pytest.raises(cm.ArgumentError, match="on device 1, while an earlier array is on device 0"):
            kernel("copy")[1, 4](cupy.zeros(4, np.float32), y)
        with pytest.raises(cm.LaunchError, match="stream is on device 0"):
            kernel("fill")[1, 4, cupy.cuda.Stream()](y, 1)
