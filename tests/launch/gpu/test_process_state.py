"""A process that can no longer use the GPU says why: a kernel has faulted, or it is the child of a fork."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import stand_in
from cuda.bindings import driver
from cuda.core import Device
from support import module

import cuda_mdspan as cm

SOURCE = """
__device__ int count;
__global__ void store(int* out) { *out = ++count; }
"""


def calls():
    """Every kind of call that needs the driver, for code that is loaded and for code that is not yet."""
    loaded, fresh, graph = cm.Module(SOURCE), cm.Module(SOURCE), cm.Graph()
    store, y = loaded.get_kernel("store"), np.zeros(1, np.int32)
    with stand_in.on(0):
        address = int(stand_in.call(driver.cuMemAlloc, 4))
    store[1, 1, graph](address)
    graph.launch()
    store[1, 1](y)
    return store, {
        "a launch": lambda: store[1, 1](address),
        "staging": lambda: store[1, 1](y),
        "grid_stride": lambda: store.grid_stride(1000)(address),
        "a replay": graph.launch,
        "set_global": lambda: loaded.set_global("count", 1),
        "get_global": lambda: loaded.get_global("count"),
        "a first launch": lambda: fresh.get_kernel("store")[1, 1](address),
        "a first get_global": lambda: fresh.get_global("count"),
        "a first look at attributes": lambda: fresh.get_kernel("store").attributes.num_regs,
        "a new module": lambda: cm.Module(SOURCE).get_kernel("store")[1, 1](address),
    }


def without_advice(attempts, *words):
    """The calls that do not raise one of our errors with all these words."""
    found = {}
    for name, attempt in attempts.items():
        try:
            found[name] = attempt()
        except Exception as error:
            if not isinstance(error, cm.Error) or not all(word in str(error) for word in words):
                found[name] = repr(error)
    return found


def in_a_child(method, function):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(function).result()


def store_once():
    y = np.zeros(1, np.int32)
    module(SOURCE).get_kernel("store")[1, 1](y)
    return int(y[0])


@pytest.mark.stand_in
@pytest.mark.parametrize("error", [226, 700, 721, 911])
def test_after_any_sticky_error_every_call_says_to_restart(error):
    _, attempts = calls()
    stand_in.fault(error)
    assert not without_advice(attempts, "faulted", "restart")


@pytest.mark.gpu
@pytest.mark.own_process
def test_after_a_real_fault_every_call_says_to_restart_and_a_new_process_works():
    store, attempts = calls()
    Device(0).set_current()
    store[1, 1](None)
    assert driver.cuCtxSynchronize()[0] == driver.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS
    assert not without_advice(attempts, "faulted", "restart")
    assert in_a_child("spawn", store_once) == 1


_inherited = {}


def attempt_what_was_inherited():
    return without_advice(_inherited, "spawn")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_child_of_a_process_that_has_started_cuda_is_told_to_use_spawn(each_driver):
    _inherited.update(calls()[1])
    assert not in_a_child("fork", attempt_what_was_inherited)
    assert in_a_child("spawn", store_once) == (each_driver == "real")


def launch_what_was_inherited():
    _inherited["kernel"][1, 1](np.zeros(1, np.int32))
    return len(stand_in.launches())


@pytest.mark.stand_in
def test_a_module_made_for_an_arch_does_not_start_cuda_so_a_forked_child_can_launch_it():
    _inherited["kernel"] = cm.Module(SOURCE + "// Not in the cache.", {"arch": "sm_90"}).get_kernel("store")
    assert in_a_child("fork", launch_what_was_inherited) == 1
