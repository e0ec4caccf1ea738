"""What the lanes of a warp do together. Run on a GPU too, these show that the targets agree."""

import numpy as np
import pytest
from support import HEADER, module, to_numpy

WARPS = (
    HEADER
    + """
__global__ void shuffles(view<double, 2> out, int width) {
  const int t = threadIdx.y * blockDim.x + threadIdx.x;
  out(0, t) = __shfl_sync(~0u, t, 35, width);
  out(1, t) = __shfl_up_sync(~0u, float(t), 3, width);
  out(2, t) = __shfl_down_sync(~0u, double(t), 3, width);
  out(3, t) = __shfl_xor_sync(~0u, (long long)t << 32, 9, width) >> 32;
}

__global__ void votes(view<unsigned, 2> out) {
  const int t = threadIdx.x;
  const unsigned mask = t < 32 ? ~0u : 0xff;
  int same;
  out(0, t) = __ballot_sync(mask, t % 3 == 0);
  out(1, t) = __any_sync(mask, t == 35) != 0;
  out(2, t) = __all_sync(mask, t < 35) != 0;
  out(3, t) = __match_any_sync(mask, t / 4);
  out(4, t) = __match_all_sync(mask, t / 36, &same);
  out(5, t) = __reduce_add_sync(mask, t);
  out(6, t) = __reduce_max_sync(mask, t);
}

__global__ void halves(int* out) {
  __shared__ int values[32];
  const int t = threadIdx.x;
  if (t % 2 == 0) {
    out[t] = __shfl_sync(0x55555555, t, 30);
  } else {
    values[t] = t;
    __syncwarp(0xaaaaaaaa);
    out[t] = values[32 - t];
  }
}

__global__ void survivors(unsigned* out) {
  if (threadIdx.x >= 8) return;
  int same;
  out[threadIdx.x] = __match_all_sync(~0u, out[8], &same);
}

__device__ void count(int* total) {
  const unsigned active = __activemask();
  if (threadIdx.x % warpSize == __ffs(active) - 1) atomicAdd(total, __popc(active));
}
__global__ void aggregate(int* total) {
  if (threadIdx.x % 3 == 0) count(total);
}
__global__ void two_counts(int* few, int* many) {
  if (threadIdx.x % 4 == 0) count(few);
  else count(many);
}

__global__ void rejoin(unsigned* out, volatile int* scratch) {
  if (threadIdx.x == 7) return;
  const bool is_low = threadIdx.x < 5;
  if (is_low) scratch[threadIdx.x] = __activemask();
  const unsigned active = __activemask();
  if (is_low) scratch[threadIdx.x] = 2;
  out[threadIdx.x] = active;
}
"""
)


@pytest.fixture(params=["forward", "reverse"])
def kernel(request, target, monkeypatch):
    """Fetches from WARPS. A kernel with no race gives the same results in any order of its threads."""
    monkeypatch.setenv("CUDA_MDSPAN_THREAD_ORDER", request.param)
    return module(WARPS, target).get_kernel


def test_these_kernels_are_valid_cuda_and_take_the_same_bytes_on_both_targets():
    arguments = (np.zeros((4, 64)), 8)
    on_gpu, on_cpu = (module(WARPS, target).get_kernel("shuffles") for target in ("cuda", "cpu"))
    assert on_cpu.pack(*arguments) == on_gpu.pack(*arguments)


@pytest.mark.parametrize("width", [32, 8])
def test_shuffles_stay_within_segments_of_warps_of_consecutive_threads(kernel, xp, width):
    out = xp.zeros((4, 64))
    kernel("shuffles")[1, (16, 4)](out, width)
    t = np.arange(64)
    start = t - t % width
    assert out[0].tolist() == (start + 3).tolist()
    assert out[1].tolist() == np.where(t - 3 >= start, t - 3, t).tolist()
    assert out[2].tolist() == np.where(t + 3 < start + width, t + 3, t).tolist()
    assert out[3].tolist() == np.where(t ^ 9 < start + width, t ^ 9, t).tolist()


def test_votes_matches_and_reductions_cover_a_full_and_a_partial_warp(kernel, xp):
    out = xp.zeros((7, 40), "u4")
    kernel("votes")[1, 40](out)
    full = [[0x49249249, 0, 1, 0xF << t // 4 * 4, 0xFFFFFFFF, sum(range(32)), 31] for t in range(32)]
    partial = [[0b10010010, 1, 0, 0xF << t // 4 * 4, 0, sum(range(32, 40)), 39] for t in range(8)]
    assert to_numpy(out).T.tolist() == full + partial


def test_parts_of_a_warp_meet_separately_by_their_masks(kernel, xp):
    out = xp.zeros(32, "i4")
    kernel("halves")[1, 32](out)
    assert out.tolist() == [32 - t if t % 2 else 30 for t in range(32)]


def test_a_match_of_all_names_only_the_lanes_that_have_not_exited(kernel, xp):
    out = xp.zeros(9, "u4")
    kernel("survivors")[1, 32](out)
    assert out.tolist() == [0xFF] * 8 + [0]


def test_the_active_mask_aggregates_an_atomic(kernel, xp):
    total = xp.zeros(1, "i4")
    kernel("aggregate")[2, 100](total)
    assert total.tolist() == [68]


def test_on_the_cpu_lanes_that_call_one_function_from_two_branches_are_not_active_together():
    """CUDA leaves open which lanes are active together. This and the next follow its usual code."""
    few, many = np.zeros(1, "i4"), np.zeros(1, "i4")
    module(WARPS, "cpu").get_kernel("two_counts")[1, 64](few, many)
    assert (few.tolist(), many.tolist()) == ([16], [48])


def test_on_the_cpu_lanes_are_active_together_again_after_a_branch():
    out = np.zeros(32, "u4")
    module(WARPS, "cpu").get_kernel("rejoin")[1, 32](out, np.zeros(5, "i4"))
    assert out.tolist() == [0xFFFFFF7F * (t != 7) for t in range(32)]
