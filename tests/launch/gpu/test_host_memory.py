"""When staging reads and writes the host's memory, and what it waits for."""

import contextlib
import signal
import threading

import numpy as np
import pytest
import stand_in
from cuda.bindings import driver
from gate import held
from kernels import kernel
from stand_in import DeviceArray, launches, new_stream

import cuda_mdspan as cm

CUTS = {"small": np.s_[:100], "strided": np.s_[::2], "large": np.s_[:]}


@pytest.mark.gpu
@pytest.mark.parametrize("stream", ["default", "current", "another"])
@pytest.mark.parametrize("cut", CUTS)
def test_a_pinned_tensor_is_read_after_the_copy_that_fills_it(torch, cut, stream):
    source, pinned = torch.ones(1 << 16, device="cuda"), torch.zeros(1 << 16, pin_memory=True)
    x, y = pinned[CUTS[cut]], torch.zeros(1 << 16)[CUTS[cut]]
    filling = torch.cuda.default_stream() if stream == "default" else torch.cuda.Stream()
    copy = kernel("copy")[8, 256, torch.cuda.Stream() if stream == "another" else None]
    copy(x, y)
    torch.cuda.synchronize()
    with torch.cuda.stream(filling):
        torch.cuda._sleep(100_000_000)
        pinned.copy_(source, non_blocking=True)
        copy(x, y)
    torch.cuda.synchronize()
    assert y.min() == 1


@pytest.mark.stand_in
def test_pinned_memory_is_read_after_the_work_that_the_launchs_stream_has_queued():
    stream, source = new_stream(), DeviceArray(1 << 16)
    source.contents[:] = 1
    kernel("fill")[1, 1](source, 0)
    for cut in CUTS.values():
        pinned = stand_in.allocate(1 << 16, memory="pinned")
        # No kernel runs, so what is copied back is what was read.
        launching = threading.Thread(target=kernel("fill")[1, 1, stream], args=(pinned[cut], 0))
        with stand_in.held(stream):
            stand_in.call(driver.cuMemcpyAsync, pinned.ctypes.data, source.address, 4 << 16, stream.handle)
            launching.start()
            launching.join(0.1)
        launching.join()
        assert pinned.all()


@pytest.mark.gpu
def test_a_small_host_array_does_not_wait_for_another_streams_staging(cupy):
    busy, idle = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    x, y, out = np.ones(4, np.float32), np.zeros(4, np.float32), cupy.zeros(4, np.float32)
    for stream in (busy, idle):
        kernel("copy")[1, 4, stream](x, out)
        kernel("add")[1, 4, stream](y, 1)
    with held(busy):
        opened = busy.record()
        for _ in range(2):
            kernel("copy")[1, 4, busy](x, out)
        kernel("add")[1, 4, idle](y, 1)
        assert not opened.done
    assert y.tolist() == [3] * 4


@pytest.mark.stand_in
def test_staging_goes_on_beside_a_stream_whose_uploads_are_held_back():
    busy, idle, x = new_stream(), new_stream(), np.ones(4, np.float32)
    kernel("fill")[1, 1](DeviceArray(), 0)
    launches()
    with stand_in.held(busy):
        for _ in range(2):
            kernel("copy")[1, 4, busy](x, DeviceArray())
        for _ in range(3):
            kernel("fill")[1, 4, idle](x, 0)
        assert [launch.stream for launch in launches()] == [int(idle.handle)] * 3


@pytest.mark.stand_in
def test_a_host_tensor_is_staged_beside_arrays_that_need_no_care(torch):
    x = torch.ones(4)
    kernel("fill")[1, 4](x, 0)
    assert stand_in.address_in(launches()[0].arguments[0]) not in (0, x.data_ptr())


class Interrupted(Exception):
    pass


@pytest.mark.parametrize("exception", [KeyboardInterrupt, Interrupted])
def test_no_thread_touches_an_array_after_a_signal_handler_has_ended_its_launch(each_driver, exception):
    def interrupt(*_):
        signals.append(None)
        raise exception

    def launch_until_interrupted(y, delay):
        signals.clear()
        signal.setitimer(signal.ITIMER_REAL, delay)
        while not signals:
            add(y, 0)

    add, signals = kernel("add")[64, 256], []
    add(np.zeros(12_000_000, np.float32), 0)
    signal.signal(signal.SIGALRM, interrupt)
    for delay in np.geomspace(1e-5, 3e-2, 40):
        # An array this large is unmapped when it is freed, so a late access is a segmentation fault.
        with contextlib.suppress(exception):
            launch_until_interrupted(np.zeros(12_000_000, np.float32), delay)
    y, step = np.arange(12_000_000, dtype=np.float32), int(each_driver == "real")
    add(y, step)
    assert np.array_equal(y, np.arange(12_000_000) + step)


@pytest.mark.stand_in
def test_the_staging_switch_reads_as_the_other_switches_do(monkeypatch):
    for text in ("0", "off", "False", "OFF", "sometimes"):
        monkeypatch.setenv("CUDA_MDSPAN_STAGING", text)
        with pytest.raises(cm.ArgumentError, match="CUDA_MDSPAN_STAGING"):
            kernel("fill")[1, 1](np.zeros(1, np.float32), 1)
    for text in ("1", "on", "True", ""):
        monkeypatch.setenv("CUDA_MDSPAN_STAGING", text)
        kernel("fill")[1, 1](np.zeros(1, np.float32), 1)
    assert len(launches()) == 4


@pytest.mark.stand_in
def test_a_device_with_no_memory_pools_stages_too_and_keeps_no_more_memory_for_it():
    stand_in.set_attribute(0, "MEMORY_POOLS_SUPPORTED", 0)
    x, y, kept = np.ones(1000, np.float32), np.arange(1000, dtype=np.float32), []
    for _ in range(10):
        kernel("copy")[1, 1, new_stream()](x, y[::-2])
        kept.append(stand_in.device_bytes())
    assert len(launches()) == 10
    assert kept[-1] == kept[1]
    np.testing.assert_array_equal(y, np.arange(1000))
