"""Holds a stream's work back until the test lets it go, so that a missing order shows every time."""

import contextlib

import numpy as np
from cuda.core import LaunchConfig
from support import module

import cuda_mdspan as cm

SOURCE = """
__global__ void wait_for(const volatile int* flag) {
  for (long long start = clock64(); !*flag && clock64() - start < 4000000000LL;) {}
}
"""


@contextlib.contextmanager
def held(stream):
    """Nothing queued on `stream` inside the block runs before the block ends.

    Warm up first: loading code or allocating memory may wait for the whole device.
    """
    import cupy

    flag = np.frombuffer(cupy.cuda.alloc_pinned_memory(4), np.int32, 1)
    flag[0] = 0
    cm.launch(stream, LaunchConfig(grid=1, block=1), module(SOURCE).get_kernel("wait_for"), flag.ctypes.data)
    try:
        yield
    finally:
        flag[0] = 1
        cupy.cuda.Device().synchronize()
