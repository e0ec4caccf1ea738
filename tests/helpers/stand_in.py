"""A stand-in for the CUDA driver, with two devices, for what no machine at hand can show. No kernel runs.

A test marked `stand_in` runs in a process of its own, which finds libcuda/ in the real driver's place.
To run a script of your own on it: LD_LIBRARY_PATH=$(python tests/helpers/stand_in.py) python script.py
"""

import contextlib
import ctypes
import functools
import hashlib
import json
import math
import os
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver
from cuda.core import Stream

from cuda_mdspan._compile.headers import find_headers

SOURCES = Path(__file__).with_name("libcuda")
BUILDS = Path(__file__).parents[2] / "build" / "stand-in"


@functools.cache
def build():
    """The folder that holds the library. It is compiled once for each version of its sources."""
    headers = find_headers("cudart")
    files = [*sorted(SOURCES.iterdir()), Path(headers, "cuda.h")]
    folder = BUILDS / hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
    if not (folder / "libcuda.so.1").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as work:
            flags = ["-std=c++17", "-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]
            command = [os.environ.get("CXX", "c++"), *flags, "-I", headers, SOURCES / "libcuda.cpp"]
            subprocess.run([*command, "-o", f"{work}/library"], check=True)
            os.replace(f"{work}/library", folder / "libcuda.so.1")
    return folder


def environment():
    """The variables that make a new process load the stand-in."""
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(build()), os.getenv("LD_LIBRARY_PATH")]))}


@functools.cache
def _control(name, result=None):
    function = getattr(ctypes.CDLL("libcuda.so.1"), f"stand_in_{name}")
    function.restype = result
    return function


def call(function, *args):
    """The result of a function of cuda.bindings, which must succeed."""
    status, *results = function(*args)
    assert status == driver.CUresult.CUDA_SUCCESS, f"{function.__name__}: {status!r}"
    return results[0] if results else None


@contextlib.contextmanager
def on(device):
    """Makes a device current."""
    call(driver.cuInit, 0)
    call(driver.cuCtxPushCurrent, call(driver.cuDevicePrimaryCtxRetain, device))
    try:
        yield
    finally:
        call(driver.cuCtxPopCurrent)


def current_device():
    return int(call(driver.cuCtxGetDevice)) if int(call(driver.cuCtxGetCurrent)) else None


def new_stream(device=0, priority=0):
    with on(device):
        return Stream.from_handle(int(call(driver.cuStreamCreateWithPriority, 1, priority)))


def green_stream(device=0):
    """A stream of a new green context, and the handle of that context."""
    with on(device):
        green = call(driver.cuGreenCtxCreate, driver.CUdevResourceDesc(0), device, 1)
        return Stream.from_handle(int(call(driver.cuGreenCtxStreamCreate, green, 1, 0))), int(green)


def memory_at(address, shape, dtype=np.float32):
    """Device memory is the host's here, so a test can read it and write it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address))


def allocate(shape, device=0, memory="device", dtype=np.float32):
    """Zeros in "device", "managed" or "pinned" memory, as a NumPy array. They are never freed."""
    function, *flags = {
        "device": [driver.cuMemAlloc],
        "managed": [driver.cuMemAllocManaged, 1],
        "pinned": [driver.cuMemHostAlloc, 1],
    }[memory]
    shape = (shape,) if isinstance(shape, int) else shape
    with on(device):
        address = int(call(function, math.prod(shape) * np.dtype(dtype).itemsize, *flags))
    array = memory_at(address, shape, dtype)
    array[...] = 0
    return array


class DeviceArray:
    """Has `__cuda_array_interface__`, and its `contents` as a NumPy array."""

    def __init__(self, shape=4, device=0, stream=None, memory="device", dtype=np.float32):
        self.contents = allocate(shape, device, memory, dtype)
        self.address = self.contents.ctypes.data
        self.__cuda_array_interface__ = self.contents.__array_interface__ | {
            "stream": stream and int(stream.handle)
        }


def launches():
    """The launches that have run since the last call.

    Each has name, device, context, library, stream (1 for the default one), priority, grid, block, cluster,
    shared, and `arguments` as a list of bytes.
    """
    found = map(json.loads, _control("take_log", ctypes.c_char_p)().splitlines())
    return [SimpleNamespace(**each | {"arguments": list(map(bytes, each["arguments"]))}) for each in found]


def address_in(argument):
    """The address in a pointer's bytes, or in those of a view."""
    return int.from_bytes(argument[:8], "little")


def variable(launch, symbol, dtype):
    """The copy of a variable that a launch's kernel would use, for the test to write in its place."""
    with on(launch.device):
        address = call(driver.cuLibraryGetGlobal, driver.CUlibrary(launch.library), symbol.encode())
    return memory_at(int(address), (), dtype)


def texture(argument, device=0):
    """What the handle in a parameter's bytes stands for, or None once that has been destroyed.

    It has width, height, depth, channels, format, address, filter and flags, and the address of its `data`.
    """
    found = json.loads(_control("texture", ctypes.c_char_p)(device, ctypes.c_uint64(address_in(argument))))
    return found and SimpleNamespace(**found)


@contextlib.contextmanager
def held(stream):
    """Nothing queued on `stream` inside the block runs before it ends. A wait for that fails the test."""
    gate = ctypes.c_void_p(_control("close", ctypes.c_void_p)(ctypes.c_void_p(int(stream.handle))))
    stuck = threading.Event()
    rescue = threading.Timer(20, lambda: (stuck.set(), _control("open")(gate)))
    rescue.start()
    try:
        yield
    finally:
        rescue.cancel()
        _control("open")(gate)
    assert not stuck.is_set(), "something waited for the held stream"


def set_attribute(device, name, value):
    """Changes what a device reports. With MEMORY_POOLS_SUPPORTED at 0, it has no pools either."""
    attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    _control("set_attribute")(device, int(attribute), value)


def fault(error):
    """From now on every call returns `error`, but for queries of devices and of the current context."""
    _control("fault")(error)


def is_loaded(library):
    """Whether the library of a launch is still there."""
    return _control("is_loaded", ctypes.c_bool)(ctypes.c_void_p(library))


def device_bytes():
    """How much device memory is allocated."""
    return _control("device_bytes", ctypes.c_size_t)()


if __name__ == "__main__":
    print(build())
