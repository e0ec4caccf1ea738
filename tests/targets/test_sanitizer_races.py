"""The sanitizer reports a race with both its accesses, in either order of the threads, and nothing else."""

import numpy as np
import pytest
from sanitized import at, sanitized
from support import HEADER

import cuda_mdspan as cm

SOURCE = (
    HEADER
    + """
#include <cooperative_groups.h>
#include <cuda/atomic>
namespace cg = cooperative_groups;
#define T threadIdx.x
#define B blockIdx.x

__global__ void transpose(view<const float, 2> x, view<float, 2> y, bool waits) {
  __shared__ float tile[8][9];
  tile[threadIdx.y][T] = x(threadIdx.y, T);  // into the tile
  if (waits) __syncthreads();
  y(threadIdx.y, T) = tile[T][threadIdx.y];  // from the tile
}

__global__ void column_sums(view<const float, 2> x, view<float, 2> y) {
  y(3, T + 7) += x(blockIdx.y, T);  // sum
}

// Each lane reads what the next wrote, in the same half of the warp.
__global__ void neighbours(int* y, int how) {
  __shared__ int s[64];
  s[T] = T;
  if (how == 0) __syncwarp();
  if (how == 1) __syncwarp(0xffffu << (T & 16));
  if (how == 2) cg::tiled_partition<16>(cg::this_thread_block()).sync();
  if (how == 3) cg::this_thread_block().sync();
  if (how == 4) cg::coalesced_threads().sync();
  if (how == 5) __syncthreads_or(T);
  if (how == 6) __syncwarp(0xffu << (T & 24));
  if (how == 7) cg::tiled_partition<8>(cg::this_thread_block()).sync();
  if (how == 8) y[T] = __shfl_xor_sync(~0u, T, 1);
  if (how == 9) __threadfence_block();
  y[T] = s[(T & 48) + (T + 1) % 16];
}

__global__ void other_warp(int* y) {
  __shared__ int s[64];
  s[T] = T;
  __syncwarp();
  y[T] = s[T ^ 32];
}

__global__ void lockstep(int* y) {
  __shared__ volatile int s[64];
  s[T] = 1;
  __syncthreads();
  for (int half = 32; half > 0 && T < 32; half /= 2) s[T] += s[T + half];
}

__global__ void exits_early(int* y) {
  __shared__ int s[64];
  s[T] = T;
  if (T >= 32) return;
  __syncthreads();
  y[T] = s[T + 32];
}

__global__ void bytes(unsigned char* y, bool overlaps) {
  if (T == 5 && overlaps) *(short*)(y + 6) = 0x0909; else y[T] = T;
}

struct triple { float a, b, c; };
__device__ triple make(float a) { return {a, a, a}; }
__global__ void stores(int* y, int how) {
  __shared__ int n;
  if (how == 0) y[0] = 7;
  if (how == 1) for (int i = 0; i < y[1]; ++i) y[0] = 7;
  if (how == 2) *(triple*)y = make(7);
  if (how == 3) memset(y, 7, 24);
  if (how == 4) n = 7, __syncwarp(1u << T % 32), y[2 + T] = n;
  if (how == 5) y[0] = 7, __syncthreads(), y[2 + T] = y[0];
  if (how == 6) y[0] = T == 40 ? 8 : 7;
  if (how == 7) y[0] = 7 + B;
  if (how == 8) *(triple*)y = make(T);
  if (how == 9) memcpy(y, y + 8 + 8 * B, 24);
  if (how == 10) { if (T == 0) y[0] = 6, y[9] = y[y[16]], y[0] = 7; else if (T == 40) y[0] = 7; }
  if (how == 11) { if (T == 0 && B == 0) y[0] += 7; else if (T == 40) y[0] = 7; }
  if (how == 12) n = 0, atomicAdd(&n, 1);
}

__global__ void atomics(int* y, int how) {
  if (how == 0) atomicAdd(y, 1);
  if (how == 1) atomicAdd_block(y + B, 1);
  if (how == 2) cuda::atomic_ref<int, cuda::thread_scope_device>(*y).fetch_add(1, cuda::memory_order_relaxed);
  if (how == 3) for (int seen = *y, old; (old = atomicCAS(y, seen, seen + 1)) != seen;) seen = old;
  if (how == 4) { if (int(T % 7) > *y) atomicMax(y, T % 7); }
  if (how == 5) { if (atomicAdd(y, 1) == gridDim.x * blockDim.x - 1) *y = 0; }
  if (how == 6) atomicAdd_block(y, 1);
  if (how == 7) { atomicAdd(y, 1); if (T == 63 && B == 2) y[1] = *y; }
  if (how == 8) { if (T + B == 0) *y = 0; atomicAdd(y, 1); }
  if (how == 9) { if (*y < 1000) atomicAdd(y, 1); }
  if (how == 10) for (int i = 0; i < 2; ++i) atomicMax(y + B, T), y[9 + B * 64 + T] = y[B], __syncthreads();
  if (how == 11) {
    const int seen = *y;
    __syncthreads();
    if (atomicCAS(y, seen, seen + 1) != seen) atomicAdd(y, 1);
  }
}

__device__ unsigned tickets;
template <class Int> __device__ void last_block(Int* parts, int how) {
  __shared__ bool is_last;
  parts[B * 64 + T] = 1;
  if (how == 0 || how == 2) __threadfence();
  if (how == 4) __threadfence_block();
  if (how != 2) __syncthreads();
  if (T == 0) {
    if (how == 1) __threadfence();
    is_last = atomicInc(&tickets, gridDim.x) == gridDim.x - 1;
    if (how == 5) __threadfence();
  }
  __syncthreads();
  if (!is_last) return;
  for (int b = 1; b < gridDim.x; ++b) parts[T] = parts[T] + parts[b * 64 + T];
  if (T == 0) tickets = 0;
}
__global__ void last_plain(int* y, int how) { last_block(y, how); }
__global__ void last_volatile(int* y, int how) { last_block((volatile int*)y, how); }

// Each block hears only from the one before it, and reads what all the earlier ones wrote.
__global__ void chain(int* y, int how) {
  int *flags = y + gridDim.x, sum = 1;
  if (T != 0) return;
  using flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
  while (B && !(how == 0 ? ((volatile int*)flags)[B - 1] : flag(flags[B - 1]).load())) {}
  for (int b = 0; b < B; ++b) sum += y[b];
  y[B] = sum;
  if (how == 0) __threadfence(), ((volatile int*)flags)[B] = 1;
  if (how == 1) flag(flags[B]).store(1, cuda::memory_order_release);
  if (how == 2) flag(flags[B]).store(1, cuda::memory_order_relaxed);
  if (how == 3) __threadfence(), atomicExch(flags + B, 1), y[B] = -1;
}

__global__ void locked(int* y, bool fences) {
  while (atomicCAS(y + 1, 0, 1) != 0) {}
  y[0] += 1;
  if (fences) __threadfence();
  atomicExch(y + 1, 0);
}

__global__ void shift(const int* x, int* y) { y[T] = x[(T + 1) % 64]; }

__device__ int total;
__global__ void counts() { total += 1; }
"""
)


@pytest.fixture(scope="module")
def module():
    return sanitized(SOURCE)


@pytest.fixture(autouse=True, params=["forward", "reverse"])
def order(request, monkeypatch):
    monkeypatch.setenv("CUDA_MDSPAN_THREAD_ORDER", request.param)


@pytest.fixture
def run(module):
    def launch(name, blocks, *args):
        module.set_global("tickets", 0)
        y = np.zeros(256, np.int32)
        y[1], y[16] = 3 * (name == "stores"), name == "stores"
        module.get_kernel(name)[blocks, 64](y, *args)
        return y

    return launch


def test_a_missing_barrier_is_told_in_full_and_the_next_launch_works(module):
    transpose, x = module.get_kernel("transpose")[1, (8, 8)], np.arange(64, dtype=np.float32).reshape(8, 8)
    with pytest.raises(cm.LaunchError) as caught:
        transpose(x, cm.output((8, 8)), False)
    head, *accesses, advice = str(caught.value).splitlines()
    i, j = map(
        int, head.removeprefix("transpose(): a race on tile[").removesuffix("] in shared memory:").split("][")
    )
    assert sorted(accesses) == [
        f"  a read in block (0, 0, 0), thread ({i}, {j}, 0){at(SOURCE, 'from the tile')}",
        f"  a write in block (0, 0, 0), thread ({j}, {i}, 0){at(SOURCE, 'into the tile')}",
    ]
    assert advice.startswith("Put __syncthreads() between them")
    np.testing.assert_array_equal(transpose(x, cm.output((8, 8)), True), x.T)


@pytest.mark.parametrize(
    "y", [np.zeros((5, 9), "f"), np.zeros((9, 10), "f").T[::-2]], ids=["dense", "strided"]
)
def test_a_race_between_blocks_names_the_element(module, y):
    with pytest.raises(cm.LaunchError) as caught:
        module.get_kernel("column_sums")[(1, 2), 1](np.zeros((2, 1), np.float32), y)
    assert str(caught.value).splitlines()[:3] == [
        "column_sums(): a race on y[3, 7]:",
        f"  a write in block (0, 0, 0), thread (0, 0, 0){at(SOURCE, 'sum')}",
        f"  a read in block (0, 1, 0), thread (0, 0, 0){at(SOURCE, 'sum')}",
    ]
    assert "Blocks run in any order" in str(caught.value)
    assert "atomicAdd" in str(caught.value)


@pytest.mark.parametrize("how", range(6), ids=["warp", "halves", "tile", "block", "coalesced", "vote"])
def test_barriers_order_the_threads_that_they_join(run, how):
    t = np.arange(64)
    np.testing.assert_array_equal(run("neighbours", 1, how)[:64], (t & 48) + (t + 1) % 16)


@pytest.mark.parametrize("how", range(6, 10), ids=["narrow mask", "narrow tile", "shuffle", "fence"])
def test_nothing_else_orders_lanes(run, how):
    with pytest.raises(cm.LaunchError, match=r"(?s)a race on s\[\d+\] in shared memory.*or __syncwarp\(\)"):
        run("neighbours", 1, how)


def test_syncwarp_does_not_order_warps(run):
    with pytest.raises(cm.LaunchError, match=r"(?s)a race on s\[.*Put __syncthreads\(\) between them\."):
        run("other_warp", 1)


def test_volatile_does_not_keep_lanes_in_step(run):
    with pytest.raises(cm.LaunchError, match="volatile does not order threads"):
        run("lockstep", 1)


def test_a_thread_that_has_exited_has_passed_the_barrier(run):
    np.testing.assert_array_equal(run("exits_early", 2)[:32], np.arange(32, 64))


def test_races_are_exact_to_the_byte(module):
    kernel = module.get_kernel("bytes")
    np.testing.assert_array_equal(kernel[1, 64](cm.output(64), False), np.arange(64))
    kernel[1, 6](np.zeros(8, np.uint8), True)
    with pytest.raises(cm.LaunchError, match=r"a race on y\[6\]"):
        kernel[1, 7](np.zeros(8, np.uint8), True)


@pytest.mark.parametrize("how", range(6), ids=["once", "loop", "struct", "memset", "read back", "barrier"])
def test_stores_of_one_value_do_not_race(run, how):
    assert run("stores", 3, how).any()


@pytest.mark.parametrize(
    "how", range(6, 13), ids=["thread", "block", "struct", "memcpy", "overwritten", "read first", "reset"]
)
def test_other_stores_race(run, how):
    with pytest.raises(cm.LaunchError, match=r"a race on (y\[0\]|n in shared memory):"):
        run("stores", 2 if how in (7, 9) else 1, how)


@pytest.mark.parametrize(
    ("how", "expected"),
    [*enumerate([192, 64, 192, 192, 6, 0])],
    ids=["add", "in the block", "atomic_ref", "guess and swap", "test and maximum", "last resets"],
)
def test_atomics_do_not_race(run, how, expected):
    assert run("atomics", 3, how)[0] == expected


@pytest.mark.parametrize(
    ("how", "advice"),
    [(6, "_block in its name"), (7, "make both atomic"), (8, "make both atomic"), (9, "make both atomic")],
)
def test_atomics_race_with_plain_accesses_and_outside_their_scope(run, how, advice):
    with pytest.raises(cm.LaunchError, match=rf"(?s)a race on y\[0\].*an atomic update.*{advice}"):
        run("atomics", 3, how)


def test_a_read_before_a_barrier_is_a_guess_for_a_swap_and_not_for_a_maximum(run):
    assert run("atomics", 3, 11)[0] == 192
    with pytest.raises(cm.LaunchError, match=r"a race on y\[0\]"):
        run("atomics", 1, 10)


@pytest.mark.parametrize("kernel", ["last_plain", "last_volatile"])
class TestTheLastBlock:
    @pytest.mark.parametrize("how", [0, 1], ids=["all fence", "one fences"])
    def test_it_may_read_what_was_fenced(self, run, kernel, how):
        assert (run(kernel, 4, how)[:64] == 4).all()

    @pytest.mark.parametrize(
        "how", range(2, 6), ids=["no barrier", "no fence", "block's fence", "late fence"]
    )
    def test_it_races_with_the_rest(self, run, kernel, how):
        with pytest.raises(cm.LaunchError, match=r"(?s)a race on y\[.*__threadfence\(\)"):
            run(kernel, 4, how)


@pytest.mark.parametrize("how", [0, 1], ids=["volatile", "release"])
def test_flags_order_along_a_chain(run, how):
    np.testing.assert_array_equal(run("chain", 20, how)[:20], 2 ** np.arange(20))


@pytest.mark.parametrize("how", [2, 3], ids=["relaxed", "after the flag"])
def test_a_flag_publishes_only_what_came_before_its_fence(run, how):
    with pytest.raises(cm.LaunchError, match=r"a race on y\[0\]"):
        run("chain", 20, how)


def test_a_lock_needs_its_fence(run):
    assert run("locked", 500, True)[0] == 500 * 64
    with pytest.raises(cm.LaunchError, match=r"a race on y\[0\]"):
        run("locked", 1, False)


def test_pointers_to_one_array_race(module):
    shift, y = module.get_kernel("shift")[1, 64], np.arange(64, dtype=np.int32)
    shift(y.copy(), y)
    with pytest.raises(cm.LaunchError, match=r"a race on y\["):
        shift(y, y)


def test_a_variable_is_watched_within_each_launch(module):
    counts = module.get_kernel("counts")
    counts[1, 1]()
    counts[1, 1]()
    with pytest.raises(cm.LaunchError, match="a race on total:"):
        counts[2, 1]()
