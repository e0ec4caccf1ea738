"""A kernel that fails on the CPU target raises an error that says where, and leaves everything usable."""

import re
import shutil

import numpy as np
import pytest
from support import HEADER, module

import cuda_mdspan as cm

SOURCE = (
    HEADER
    + """
#include <cuda/std/__exception/terminate.h>
__device__ bool is_chosen() { return blockIdx.y == 1 && threadIdx.x == 37; }
__device__ int dig(int depth) {
  volatile int local[100]{depth}; return depth < 0 ? 0 : dig(depth + 1) + local[0];  // recursion
}
__device__ int sign(int n) { if (n != 0) return n > 0 ? 1 : -1; }  // return
__device__ void put(view<int, 2> x, int i, int j) {
  x(i, j) = 1;  // helper
}

__global__ void fail(int how, bool after_barrier, view<int, 2> x, int* null, int zero) {
  __shared__ int tile[8];
  if (after_barrier) __syncthreads();
  if (!is_chosen()) return;
  if (how == 0) x(2, zero - 1) = 1;  // index
  if (how == 1) put(x, 3, 0);
  if (how == 2) x(0, 0) = tile[zero - 1];  // subscript
  if (how == 3) assert(zero > 0);  // assert
  if (how == 4) __trap();  // trap
  if (how == 5) x(0, 0) = 7 / zero;  // division
  if (how == 6) x(0, 0) = 7 % zero;  // remainder
  if (how == 7) null[5] = 1;  // null
  if (how == 8) null[1ll << 60] = 1;  // wild
  if (how == 9) x(0, 0) = dig(zero);
  if (how == 10) __syncwarp(1);  // mask
  if (how == 11) x(0, 0) = sign(zero);
  if (how == 12) cuda::std::terminate();  // terminate
  if (how == 13) *(volatile int*)nullptr = 1;  // literal null
}

__global__ void fill(view<int, 1> x) {
  __syncthreads();
  x(threadIdx.x) = __shfl_xor_sync(~0u, threadIdx.x, 1);
}

__global__ void two_barriers() {
  if (threadIdx.x < 5) {
    __syncthreads();  // first
  } else {
    __syncthreads();  // second
  }
}

__global__ void one_line() { if (threadIdx.x < 5) __syncthreads(); else __syncthreads(); }

__global__ void deadlock() {
  if (threadIdx.x >= 16) __syncwarp();  // deadlock
  __syncthreads();
}

__global__ void half_shuffle(int* out) {
  if (threadIdx.x < 16) out[threadIdx.x] = __shfl_down_sync(~0u, 5, 16);
  __syncwarp();
}

__global__ void dynamic(float* out) {
  extern __shared__ float values[];
  out[threadIdx.x] = values[threadIdx.x];
  values[threadIdx.x] = 1;
}

__global__ void absent_lane(float* out) { *out = __shfl_down_sync(1, 2.0f, 1); }

__global__ void copy(view<int, 1> out, view<const int, 1> in) {
  transform(out, [](int value) { return value; }, in);  // transform
}
"""
)

FAILURES = [
    ("index", cm.BoundsError, "index (2, -1) is outside the extents (3, 4)"),
    ("helper", cm.BoundsError, "index (3, 0) is outside the extents (3, 4)"),
    ("subscript", cm.BoundsError, "index -1 is outside an array of type 'int [8]'"),
    ("assert", cm.LaunchError, "the assertion `zero > 0` failed"),
    ("trap", cm.LaunchError, "the kernel trapped"),
    ("division", cm.LaunchError, "an integer division by zero, or one that overflows"),
    ("remainder", cm.LaunchError, "an integer division by zero, or one that overflows"),
    ("null", cm.LaunchError, "an access through a null pointer"),
    ("wild", cm.LaunchError, "an access to an address that is invalid or misaligned"),
    ("recursion", cm.LaunchError, "the thread ran out of stack"),
    ("mask", cm.LaunchError, "the mask 0x00000001 of a warp operation leaves out the calling lane"),
    ("return", cm.LaunchError, "a function ended without returning a value"),
    ("terminate", cm.LaunchError, "the kernel trapped"),
    ("literal null", cm.LaunchError, "an access through a null pointer"),
]


def line_of(mark):
    return SOURCE[: SOURCE.index(f"// {mark}\n")].count("\n") + 1


def kernel(name):
    return module(SOURCE, "cpu").get_kernel(name)


def assert_launches_work(built):
    x = np.zeros(64, "i4")
    built.get_kernel("fill")[2, 64](x)
    np.testing.assert_array_equal(x, np.arange(64) ^ 1)


def assert_fails(built, how, after_barrier):
    mark, kind, fault = FAILURES[how]
    x = np.zeros((3, 4), "i4")
    with pytest.raises(cm.LaunchError) as caught:
        built.get_kernel("fail")[(2, 3), 64](how, after_barrier, x, None, 0)
    assert caught.type is kind
    lines = f"({line_of(mark)}|{line_of(mark) - 1})" if mark == "recursion" else line_of(mark)
    text = re.escape(f"fail(): {fault}, in block (0, 1, 0), thread (37, 0, 0) at kernel.cu:")
    assert re.fullmatch(rf"{text}{lines}\.", str(caught.value).replace("'int[", "'int ["))
    assert not x.any()
    assert_launches_work(built)


@pytest.mark.parametrize("after_barrier", [False, True])
@pytest.mark.parametrize("how", range(len(FAILURES)), ids=[mark for mark, _, _ in FAILURES])
def test_a_failure_names_the_kernel_block_thread_and_line_and_the_next_launch_works(how, after_barrier):
    assert_fails(module(SOURCE, "cpu"), how, after_barrier)


@pytest.mark.parametrize("command", ["clang++", "g++ -DCUDA_MDSPAN_PORTABLE_FIBERS"])
def test_failures_are_the_same_with_clang_and_on_the_portable_path(command, monkeypatch):
    monkeypatch.setenv("CXX", command)
    if not shutil.which(command.split()[0]):
        pytest.skip(f"needs {command}")
    built = cm.Module(SOURCE, target="cpu")
    for how in range(len(FAILURES)):
        assert_fails(built, how, after_barrier=True)


def test_threads_at_different_barriers_are_an_error_that_names_both():
    with pytest.raises(cm.LaunchError) as caught:
        kernel("two_barriers")[1, 8]()
    assert str(caught.value) == (
        f"two_barriers(): a barrier was reached while thread (0, 0, 0) waits at another, on line "
        f"{line_of('first')}, in block (0, 0, 0), thread (5, 0, 0) at kernel.cu:{line_of('second')}."
    )
    assert_launches_work(module(SOURCE, "cpu"))


def test_barriers_on_one_line_are_told_apart():
    with pytest.raises(cm.LaunchError, match="waits at another"):
        kernel("one_line")[1, 8]()


def test_a_warp_that_waits_for_lanes_at_a_barrier_is_an_error_and_no_hang():
    where = rf"thread \(16, 0, 0\) at kernel.cu:{line_of('deadlock')}"
    with pytest.raises(cm.LaunchError, match=rf"mask 0xffffffff waits for lanes .*{where}"):
        kernel("deadlock")[1, 32]()
    assert_launches_work(module(SOURCE, "cpu"))


def test_lanes_at_a_syncwarp_do_not_stand_in_for_those_that_a_shuffle_lacks():
    with pytest.raises(cm.LaunchError, match="mask 0xffffffff waits for lanes that wait elsewhere"):
        kernel("half_shuffle")[1, 32](np.zeros(16, "i4"))


@pytest.mark.parametrize("size", [0, 28])
def test_writing_past_the_dynamic_shared_memory_is_an_error(size):
    with pytest.raises(cm.LaunchError, match=f"wrote past its {size} bytes of dynamic shared memory"):
        kernel("dynamic")[1, 8, None, size](np.zeros(8, "f4"))


def test_dynamic_shared_memory_starts_as_nan_in_every_block():
    out = np.zeros(8, "f4")
    kernel("dynamic")[2, 8, None, 32](out)
    assert np.isnan(out).all()


def test_a_shuffle_from_an_absent_lane_gives_nan():
    out = np.zeros(1, "f4")
    kernel("absent_lane")[1, 1](out)
    assert np.isnan(out[0])


def test_a_failure_inside_an_algorithm_names_the_line_that_called_it():
    with pytest.raises(
        cm.BoundsError, match=rf"extents \(3,\) where \(4,\) .* kernel.cu:{line_of('transform')}"
    ):
        kernel("copy")[1, 1](np.zeros(4, "i4"), np.zeros(3, "i4"))


def test_bounds_checks_can_be_switched_off():
    source = HEADER + "__global__ void fill(view<int, 1> x) { x(threadIdx.x) = 1; }"
    whole = np.zeros(4, "i4")
    cm.Module(source, target="cpu", check_bounds=False).get_kernel("fill")[1, 3](whole[:2])
    assert whole.tolist() == [1, 1, 1, 0]
