"""A launch learns from a kernel's code whether it loops over the grid, and which arrays it adds to."""

import numpy as np
import pytest
from support import HEADER, module, needs_cuda, to_numpy

import cuda_mdspan as cm

LOOPS = (
    "#include <cooperative_groups.h>\n"
    + HEADER
    + """
using out = view<int, 1>;
__device__ __noinline__ void stride(out y, long i) {
  for (; i < y.size(); i += gridDim.x * blockDim.x) y(i) = gridDim.x;
}
__global__ void by_hand(out y) { stride(y, blockIdx.x * blockDim.x + threadIdx.x); }
__global__ void by_transform(out y) { transform(y, [] { return int(gridDim.x); }); }
__global__ void after_assembly(out y) {
#ifndef CUDA_MDSPAN_CPU
  asm volatile("{ .reg .b32 as_in_half_arithmetic;\\n}");
#endif
  transform(y, [] { return int(gridDim.x); });
}
__global__ void by_index(out y) { for_each_index(y, [&](auto i) { y(i) = 1 + blockIdx.x; }); }
__global__ void one_each(out y) {
  if (long i = blockIdx.x * blockDim.x + threadIdx.x; i < y.size()) y(i) = 1;
}
template <class T> __global__ void one_each_of(view<T, 1> y) {
  if (long i = blockIdx.x * blockDim.x + threadIdx.x; i < y.size()) y(i) = 1;
}
"""
)
FLATTENED = """
#include <cooperative_groups.h>
__global__ void by_hand(int* y, int n) {
  if (int i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x; i < n) y[i] = 1;
}
__global__ void by_rows(int* y, int n) {
  const int row = blockIdx.y * blockDim.y + threadIdx.y, i = blockIdx.x * blockDim.x + threadIdx.x;
  if (const int at = i + row * blockDim.x * gridDim.x; at < n) for (int j = at; j < at + y[n]; ++j) y[j] = 1;
}
__global__ void backwards(int* y, int n) {
  if (int i = (gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x; i < n) y[i] = 1;
}
__global__ void prints(int* y, int n) {
  if (n < 0) printf("%d", gridDim.x);
  if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n) y[i] = 1;
}
__global__ void by_rank(int* y, int n) {
  if (int i = cooperative_groups::this_grid().thread_rank(); i < n) y[i] = 1;
}
"""
SUMS = (
    "#include <cuda/atomic>\n"
    + HEADER
    + """
using row = shaped<const float, 'n'>;
struct Plus { __device__ float operator()(float a, float b) const { return a + b; } };
struct Same { __device__ float operator()(float a) const { return a; } };
struct Job { row x; shaped<float, 'n'> copy; shaped<float, 1> sum; };
__device__ __noinline__ void apart(const row& x, const shaped<float, 1>& sum) {
  transform_reduce(sum, Plus{}, 0.f, Same{}, x);
}
__global__ void reduce(row x, shaped<float, 1> sum) { transform_reduce(sum, Plus{}, 0.f, Same{}, x); }
__global__ void in_a_function(row x, shaped<float, 1> sum) { apart(x, sum); }
__global__ void into_a_slice(row x, shaped<float, 1> sum) {
  transform_reduce(subview(sum, 0), Plus{}, 0.f, Same{}, x);
}
template <class T> __global__ void generic(shaped<const T, 'n'> x, shaped<T, 1> sum) {
  transform_reduce(sum, Plus{}, 0.f, Same{}, x);
}
__global__ void by_atomics(row x, shaped<float, 1> sum) {
  for_each_index(x, [&](auto i) { atomicAdd(&sum(0), x(i)); });
}
template <class T> __global__ void by_reference(row x, T* sum) {
  for_each_index(x, [&](auto i) { cuda::atomic_ref<T, cuda::thread_scope_device>(*sum) += x(i); });
}
__global__ void both(Job job) {
  transform(job.copy, Same{}, job.x);
  transform_reduce(job.sum, Plus{}, 0.f, Same{}, job.x);
}
__global__ void unless_empty(row x, shaped<float, 1> sum) {
  if (x.size() == 0) sum(0) = 0;
  transform_reduce(sum, Plus{}, 0.f, Same{}, x);
}
__device__ __noinline__ void add(float* sum, float value) { atomicAdd(sum, value); }
__global__ void by_helper(row x, float* sum) { for_each_index(x, [&](auto i) { add(sum, x(i)); }); }
__global__ void in_turn(row x, float* sum) {
  for (int i = 0; i < x.size() && threadIdx.x + blockIdx.x == 0; ++i) *sum += x(i);
}

__global__ void clears_first(row x, float* sum) {
  if (threadIdx.x == 0) *sum = 0;
  __syncthreads();
  for_each_index(x, [&](auto i) { atomicAdd(sum, x(i)); });
}
__global__ void clears_in_turn(row x, float* sum) {
  if (threadIdx.x) return;
  *sum = 0;
  for (int i = 0; i < x.size(); ++i) *sum += x(i);
}
__global__ void may_keep(row x, float* sum) {
  const float keep = x(0) - 1;
  if (threadIdx.x == 0) *sum = keep != 0 ? x.size() + keep * *sum : x.size();
}
"""
)
NO_FILL = r"has no fill, and the kernel adds to what it holds.*\n.*output\(fill=0\)"


@pytest.fixture
def many(target):
    """More elements than a grid that fills the target has threads."""
    return 5000 if target == "cpu" else 3_000_000


@pytest.mark.parametrize("options", [None, ("-G",)])
@pytest.mark.parametrize("name", ["one_each", "one_each_of"])
def test_grid_stride_gives_a_kernel_that_does_not_loop_a_thread_for_each_element(
    target, xp, many, name, options
):
    y = xp.zeros(many, np.int32)
    module(LOOPS, target, options=options).get_kernel(name).grid_stride()(y)
    assert to_numpy(y).all()


@pytest.mark.parametrize("name", ["by_hand", "by_rank", "by_rows", "backwards", "prints"])
def test_to_use_the_grids_size_is_not_to_loop(target, xp, many, name):
    y = xp.zeros(many + 1, np.int32)
    y[many] = 1
    module(FLATTENED, target).get_kernel(name).grid_stride()(y, many)
    assert to_numpy(y).all()


@pytest.mark.parametrize("name", ["by_hand", "by_transform", "after_assembly", "by_index"])
def test_a_kernel_that_loops_gets_fewer(target, xp, many, name):
    y = xp.zeros(many, np.int32)
    module(LOOPS, target).get_kernel(name).grid_stride()(y)
    assert 0 < y.min() <= y.max() < many / 256 / 2


@pytest.mark.stand_in
def test_the_gpus_grids_follow_from_its_ptx_after_a_cache_hit_too():
    from stand_in import DeviceArray, launches

    y, blocks = DeviceArray(1, dtype=np.int32), 10**6
    for _ in range(2):
        loops, flattened = cm.Module(LOOPS), cm.Module(FLATTENED)
        for name in ("by_hand", "by_transform", "by_index", "one_each"):
            loops.get_kernel(name).grid_stride(256 * blocks)(y)
        for name in flattened.kernels:
            flattened.get_kernel(name).grid_stride(256 * blocks)(y, 1)
        assert [each.grid[0] == blocks for each in launches()] == [False] * 3 + [True] * 6


SUMMING = ["reduce", "in_a_function", "into_a_slice", "generic", "by_atomics"]
SUMMING += [
    "unless_empty",
    "by_helper",
    "in_turn",
    pytest.param("by_reference<float>", marks=needs_cuda(12, 8)),
]


@pytest.mark.parametrize("name", SUMMING)
def test_a_result_that_is_added_to_needs_a_fill(target, xp, name):
    total, x = module(SUMS, target).get_kernel(name).grid_stride(), xp.ones(100, np.float32)
    assert total(x, cm.output(1, fill=0)).tolist() == [100]
    for _ in range(2):
        with pytest.raises(cm.ArgumentError, match=rf"argument 2 \(sum\).* {NO_FILL}"):
            total(x, cm.output(1))


@pytest.mark.parametrize(
    "settings", [{"options": ("-G",)}, {"options": ("-dlto",), "link": ("int unused;",)}]
)
def test_it_needs_one_whatever_the_options(settings):
    source = SUMS.partition("__global__ void in_a_function")[0]
    with pytest.raises(cm.ArgumentError, match=NO_FILL):
        module(source, **settings).get_kernel("reduce").pack(np.ones(4, np.float32), cm.output())


@pytest.mark.parametrize("check_bounds", [False, True])
def test_the_kernels_other_results_need_none(target, xp, check_bounds):
    both, x = module(SUMS, target, check_bounds).get_kernel("both").grid_stride(), xp.ones(100, np.float32)
    with pytest.raises(cm.ArgumentError, match=rf"\(job.sum\).* {NO_FILL}"):
        both((x, cm.output(), cm.output()))
    assert [each.sum() for each in both((x, cm.output(), cm.output(fill=0)))] == [100, 100]


@pytest.mark.parametrize("name", ["clears_first", "clears_in_turn", "may_keep"])
def test_a_kernel_that_may_set_its_result_needs_none(target, xp, name):
    assert module(SUMS, target).get_kernel(name)[1, 32](xp.ones(100, np.float32), cm.output(1)) == 100


def test_graphs_and_tracers_ask_for_the_fill_too(target, xp, jax):
    reduce = module(SUMS, target).get_kernel("reduce")
    with pytest.raises(cm.ArgumentError, match=NO_FILL):
        reduce[1, 1, cm.Graph()](xp.ones(4, np.float32), cm.output())
    with pytest.raises(cm.ArgumentError, match=NO_FILL):
        jax.eval_shape(lambda x: reduce[1, 1](x, cm.output()), np.ones(4, np.float32))
