"""Threads, barriers, memory and atomics. Run on a GPU too, these show that the targets agree."""

import ctypes

import numpy as np
import pytest
from support import HEADER, module, to_numpy

import cuda_mdspan as cm
from cuda_mdspan._targets.cpu.compiler import host_compiler

THREADS = (
    HEADER
    + """
__global__ void coordinates(view<int, 7> out) {
  const auto put = [&](int at, int value) {
    out(blockIdx.z, blockIdx.y, blockIdx.x, threadIdx.z, threadIdx.y, threadIdx.x, at) += value;
  };
  put(0, 1);
  put(1, gridDim.x * 100 + gridDim.y * 10 + gridDim.z);
  put(2, blockDim.x * 100 + blockDim.y * 10 + blockDim.z);
}

struct Plan { int blockDim, threadIdx; };
__global__ void members(int* out) {
  const Plan plan{3, 4};
  *out = plan.blockDim * plan.threadIdx + blockDim.x;
}

__global__ void transpose(view<float, 2> out, view<const float, 2> in) {
  __shared__ float tile[32][33];
  const int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * 32, top = blockIdx.y * 32;
  if (top + y < in.extent(0) && left + x < in.extent(1)) tile[y][x] = in(top + y, left + x);
  __syncthreads();
  if (left + y < out.extent(0) && top + x < out.extent(1)) out(left + y, top + x) = tile[x][y];
}

template <class T>
__device__ T* dynamic() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}

template <class T>
__global__ void block_sums(view<T, 1> sums, view<const T, 2> rows) {
  T* partial = dynamic<T>();
  partial[threadIdx.x] = rows(blockIdx.x, threadIdx.x);
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) sums(blockIdx.x) = partial[0];
}
template __global__ void block_sums(view<double, 1>, view<const double, 2>);

__global__ void aliases(int* out) {
  extern __shared__ int first[];
  extern __shared__ int second[];
  __shared__ int fixed;
  if (threadIdx.x == 0) first[0] = 7, fixed = 8;
  __syncthreads();
  if (threadIdx.x == 1) out[0] = second[0], out[1] = fixed;
}

static __global__ void overwrite(int* __restrict__ out, int* place) {
  __shared__ int value;
  if (threadIdx.x == 0) value = *place = 1;
  __syncthreads();
  const int first = value + *place;
  __syncthreads();
  if (threadIdx.x == 1) value = *place = 20;
  __syncthreads();
  out[threadIdx.x] = first + value + *place;
}

__global__ void early_exit(int* out, int first, int end) {
  __shared__ int values[96];
  const int t = threadIdx.x;
  if (t < first || t >= end) return;
  values[t] = t;
  __syncthreads();
  out[t] = values[first + end - 1 - t];
}

__global__ void counts(view<int, 2> out, int below) {
  const int t = threadIdx.x;
  out(0, t) = __syncthreads_count(t < below);
  out(1, t) = __syncthreads_and(t < below) != 0;
  out(2, t) = __syncthreads_or(t < below) != 0;
}

__global__ void atomics(int* i, unsigned* u, unsigned long long* l, float* f, double* d) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(i, t), atomicSub(i + 1, 2), atomicMin(i + 2, 5 - t), atomicMax(i + 3, t);
  atomicAdd(i + 5, atomicExch(i + 4, t + 1));
  for (int seen = 0, old; (old = atomicCAS(i + 6, seen, seen + 3)) != seen;) seen = old;
  atomicOr(u, 1u << t % 20), atomicAnd(u + 1, ~(1u << t % 4)), atomicXor(u + 2, t + 1);
  atomicInc(u + 3, 6), atomicDec(u + 4, 6);
  atomicAdd(l, 1ull << 33), atomicAdd(f, 0.5f), atomicAdd_system(d, 0.25);
  __threadfence();
}

__global__ void tickets(int* next, int* owners) { owners[atomicAdd(next, 1)] += 1; }

__constant__ float weights[3];
static __device__ int offset = 1;
__device__ unsigned calls;
__global__ void weigh(float* out) {
  out[threadIdx.x] = weights[threadIdx.x] + offset;
  atomicAdd(&calls, 1);
}

__global__ void greet(float x) {
  if (threadIdx.x == 2) printf("thread %d has %.2f\\n", threadIdx.x, x);
}

__global__ void __launch_bounds__(96, 2) bounded(int* out) { atomicMax(out, (int)blockDim.x); }
"""
)


@pytest.fixture(params=["forward", "reverse"])
def kernel(request, target, monkeypatch):
    """Fetches from THREADS. A kernel with no race gives the same results in any order of its threads."""
    monkeypatch.setenv("CUDA_MDSPAN_THREAD_ORDER", request.param)
    return module(THREADS, target).get_kernel


def test_these_kernels_are_valid_cuda_and_take_the_same_bytes_on_both_targets():
    arguments = (np.zeros((2, 3), "f4"), np.zeros((2, 3), "f4").T)
    on_gpu, on_cpu = (module(THREADS, target).get_kernel("transpose") for target in ("cuda", "cpu"))
    assert on_cpu.pack(*arguments) == on_gpu.pack(*arguments)


def test_each_thread_of_a_3d_grid_of_3d_blocks_runs_once(kernel, xp):
    out = xp.zeros((4, 3, 2, 7, 6, 5, 3), "i4")
    kernel("coordinates")[(2, 3, 4), (5, 6, 7)](out)
    assert (to_numpy(out) == [1, 234, 567]).all()


def test_members_may_be_named_like_the_built_in_variables(kernel, xp):
    out = xp.zeros(1, "i4")
    kernel("members")[1, 1](out)
    assert out.tolist() == [13]


def test_a_tile_of_shared_memory_transposes(kernel, xp):
    matrix = np.arange(50 * 70, dtype="f4").reshape(50, 70)
    out = xp.zeros((70, 50), "f4")
    kernel("transpose")[(3, 2), (32, 32)](out, xp.asarray(matrix))
    np.testing.assert_array_equal(to_numpy(out), matrix.T)


@pytest.mark.parametrize("threads", [1, 64, 1024])
def test_barriers_in_a_loop_reduce_through_dynamic_shared_memory(kernel, xp, threads):
    rows = np.arange(3.0 * threads).reshape(3, threads)
    sums = xp.zeros(3)
    kernel("block_sums<double>")[3, threads, None, 8 * threads](sums, xp.asarray(rows))
    np.testing.assert_array_equal(to_numpy(sums), rows.sum(axis=1))


def test_dynamic_shared_arrays_are_one_memory_apart_from_the_static(kernel, xp):
    out = xp.zeros(2, "i4")
    kernel("aliases")[1, 2, None, 4](out)
    assert out.tolist() == [7, 8]


def test_memory_is_read_afresh_after_a_barrier(kernel, xp):
    out = xp.zeros(3, "i4")
    kernel("overwrite")[1, 3](out, xp.zeros(1, "i4"))
    assert out.tolist() == [42] * 3


@pytest.mark.parametrize(("first", "end"), [(0, 40), (40, 96), (10, 11)])
def test_a_barrier_does_not_wait_for_threads_that_have_exited(kernel, xp, first, end):
    out = xp.full(96, -1, "i4")
    kernel("early_exit")[1, 96](out, first, end)
    assert out.tolist() == [-1] * first + list(reversed(range(first, end))) + [-1] * (96 - end)


@pytest.mark.parametrize(("below", "expected"), [(0, [0, 0, 0]), (33, [33, 0, 1]), (70, [70, 1, 1])])
def test_counting_barriers_tell_every_thread_the_tally(kernel, xp, below, expected):
    out = xp.zeros((3, 70), "i4")
    kernel("counts")[1, 70](out, below)
    assert to_numpy(out).T.tolist() == [expected] * 70


def test_atomics_combine_the_values_of_all_threads(kernel, xp):
    i, u = xp.zeros(7, "i4"), xp.asarray([0, 0xFF, 0, 0, 0], "u4")
    wide, single, double = xp.zeros(1, "u8"), xp.zeros(1, "f4"), xp.zeros(1)
    kernel("atomics")[4, 25](i, u, wide, single, double)
    added, subtracted, least, most, last, displaced, swapped = i.tolist()
    assert (added, subtracted, least, most, last + displaced, swapped) == (4950, -200, -94, 99, 5050, 300)
    assert u.tolist() == [0xFFFFF, 0xF0, 100, 100 % 7, -100 % 7]
    assert (wide.tolist(), single.tolist(), double.tolist()) == ([100 << 33], [50], [25])


def test_an_atomic_returns_the_old_value(kernel, xp):
    owners = xp.zeros(300, "i4")
    kernel("tickets")[3, 100](xp.zeros(1, "i4"), owners)
    assert owners.tolist() == [1] * 300


def test_kernels_and_the_host_share_the_variables(target, xp):
    own = module(THREADS, target)
    own.set_global("weights", [1, 2, 3])
    own.set_global("offset", 10)
    own.set_global("calls", 5)
    out = xp.zeros(3, "f4")
    own.get_kernel("weigh")[1, 3](out)
    assert out.tolist() == [11, 12, 13]
    assert own.get_global("calls") == 8


def test_printf_reaches_standard_output(target, capfd):
    own = module(THREADS, target)
    own.get_kernel("greet")[1, 4](1.5)
    own.get_global("offset")  # This waits for the kernel.
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == "thread 2 has 1.50\n"


def test_launch_bounds_limit_the_block_and_size_the_default_one(kernel, target, xp):
    if target == "cpu" and host_compiler().is_clang:
        pytest.skip("clang++ does not record __launch_bounds__")
    out = xp.zeros(1, "i4")
    kernel("bounded").forall(1000)(out)
    assert out.tolist() == [96]
    with pytest.raises(cm.LaunchError, match="97 threads exceeds the limit of 96"):
        kernel("bounded")[1, 97](out)
