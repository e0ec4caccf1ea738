"""The kernels that the tests of JAX share."""

import functools

import numpy as np
import pytest

import cuda_mdspan as cm

X = np.arange(1, 13, dtype=np.float32).reshape(3, 4)

SOURCE = """
#include <cuda_mdspan/mdspan.cuh>
using namespace cuda_mdspan;
using input = shaped<const float, 'n'>;
using result = shaped<float, 'n'>;

__global__ void scale(shaped<const float, 'm', 'n'> x, float a, shaped<float, 'm', 'n'> y) {
  for_each_index(x.extents(), [&](auto i, auto j) { y(i, j) = a * x(i, j); });
}
template <class T> __global__ void copy(shaped<const T, 'm', 'n'> x, shaped<T, 'm', 'n'> y) {
  for_each_index(x.extents(), [&](auto i, auto j) { y(i, j) = x(i, j); });
}
template <class T> __global__ void set_first(shaped<const T, 'n'>, T a, shaped<T, 'n'> y) { y(0) = a; }
__global__ void scale_by(input x, view<const float, 0> a, result y) { y(threadIdx.x) = a() * x(threadIdx.x); }
struct Job { input x; float a; result y; };
__global__ void in_struct(int, Job job) { job.y(threadIdx.x) = job.a * job.x(threadIdx.x); }
__global__ void add_to(input x, result y, result z) {
  y(threadIdx.x) += x(threadIdx.x), z(threadIdx.x) -= x(threadIdx.x);
}
__global__ void increment(float* y) { y[threadIdx.x] += 1; }
__global__ void reverse(input x, result y) {
  for (int i = 0; i < x.size(); ++i) y(i) = x(x.size() - 1 - i);
}
__global__ void by_columns(f_view<const float, 2> x, f_view<float, 2> y) {
  for (int i = 0; i < x.size(); ++i) y.data_handle()[i] = x.data_handle()[i] + i;
}
__global__ void swap(f_view<const float2, 2> x, view<float2, 2> y) {
  for_each_index(x.extents(), [&](auto i, auto j) { y(i, j) = float2{x(i, j).y, x(i, j).x}; });
}
__global__ void add_wide(shaped<const float, 'm', 'n'> x, view<const double, 2> w,
                         shaped<float, 'm', 'n'> y) {
  for_each_index(x.extents(), [&](auto i, auto j) { y(i, j) = x(i, j) + (w(i, j) - 0x1p40); });
}
__global__ void widen(input x, shaped<double, 'n'> y) { y(threadIdx.x) = x(threadIdx.x); }
__global__ void through_shared(input x, result y) {
  extern __shared__ float memory[];
  memory[16000 + threadIdx.x] = x(threadIdx.x);
  __syncthreads();
  y(threadIdx.x) = memory[16003 - threadIdx.x];
}
struct Record { float a; int b; };
__global__ void records(view<const float, 2>, view<Record, 1>) {}
__global__ void first_byte(const void* x, result y) { y(0) = *static_cast<const unsigned char*>(x); }
__global__ void only_reads(view<const float, 2>) {}
__global__ void sample(input x, sampler<float, 2> image, result y) { y(0) = image(x(0), x(1)); }
"""

#: Kernels that speak through variables. Those that write take their time, so that a missing order shows.
SHARING = """
#include <cuda_mdspan/mdspan.cuh>
using input = cuda_mdspan::shaped<const float, 'm', 'n'>;
__device__ float kept;
__device__ int count;
__device__ void dawdle() { for (volatile int i = 0; i < 1000000; i = i + 1) {} }
__global__ void put(input x, float* y) { dawdle(), *y = kept = x(0, 0); }
__global__ void get(input, float* y) { *y = kept; }
__global__ void add_count(input x, cuda_mdspan::shaped<float, 'm', 'n'> y) {
  dawdle();
  const int now = atomicAdd(&count, 1) + 1;
  cuda_mdspan::for_each_index(x.extents(), [&](auto i, auto j) { y(i, j) = x(i, j) + now; });
}
"""
#: Its kernel reads a variable, in the memory that is filled in.
READING = """
#include <cuda_mdspan/mdspan.cuh>
%s float table[2] = {10, 20};
__global__ void add_table(cuda_mdspan::shaped<const float, 'm', 'n'> x,
                          cuda_mdspan::shaped<float, 'm', 'n'> y) {
  cuda_mdspan::for_each_index(x.extents(), [&](auto i, auto j) { y(i, j) = x(i, j) + table[j & 1]; });
}
"""


@functools.cache
def module(target, source=SOURCE):
    return cm.Module(source, target=target)


@pytest.fixture
def on_platform(target, jax):
    """Makes JAX's default device one that the target's kernels run on."""
    try:
        device = jax.devices(target)[0]
    except RuntimeError:
        pytest.skip("needs JAX's CUDA plugin")
    with jax.default_device(device):
        yield


def same(found, expected):
    """Arrays, or lists and tuples of them, are equal in shape, dtype and values."""
    if isinstance(expected, (list, tuple)):
        assert type(found) is type(expected)
        for pair in zip(found, expected, strict=True):
            same(*pair)
    else:
        np.testing.assert_array_equal(np.asarray(found), expected, strict=True)
