"""The kernels of the tests of `autotune`. A candidate's block selects what it does, so one compile serves.

The block's y extent is a variant, of which only the thread at y = 0 works. With z = 2 a kernel is slow.
"""

from support import HEADER, module

import cuda_mdspan as cm

SOURCE = (
    HEADER
    + """
using input = shaped<const float, 'n'>;
using result = shaped<float, 'n'>;

template <class F> __device__ void each(size_t n, F f) {
  if (threadIdx.y || threadIdx.z) return;
  if (blockDim.z == 2 && threadIdx.x == 0) for (auto start = clock64(); clock64() - start < 1000000;) {}
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) f(i);
}
__global__ void add(input x, result y) { each(y.size(), [&](auto i) { y(i) += x(i); }); }
__global__ void __launch_bounds__(64) add_narrowly(input x, result y) {
  each(y.size(), [&](auto i) { y(i) += x(i); });
}
__global__ void add_eight(shaped<const float, 8> x, shaped<float, 8> y) {
  each(8, [&](auto i) { y(i) += x(i); });
}
// Variant 2 leaves out the last element, 3 is off by `error`, and 4 writes beyond the end.
template <class T> __device__ void copy_as(shaped<const T, 'n'> x, shaped<T, 'n'> y, double error) {
  each(y.size() - (blockDim.y == 2) + (blockDim.y == 4),
       [&](auto i) { y(i) = blockDim.y == 3 ? T(double(x(i)) + error) : x(i); });
}
__global__ void copy(input x, result y, double error) { copy_as(x, y, error); }
__global__ void copy_ints(shaped<const int, 'n'> x, shaped<int, 'n'> y, double error) {
  copy_as(x, y, error);
}
__global__ void copy_bytes(const void* x, const void* other, void* y, int n) {
  const auto from = static_cast<const char*>(blockDim.y == 3 ? other : x);
  each(n, [&](auto i) { static_cast<char*>(y)[i] = from[i]; });
}
struct Padded { char tag; float value; };
__global__ void copy_records(input x, shaped<Padded, 'n'> y, float error) {
  each(y.size(), [&](auto i) {
    reinterpret_cast<char*>(&y(i))[1] = blockDim.y;
    y(i).tag = 1, y(i).value = x(i) + (blockDim.y == 3) * error;
  });
}
__global__ void add_rows(view<const float, 2> x, view<float, 2> y) {
  each(y.extent(0), [&](auto i) { for (int j = 0; j < y.extent(1); ++j) y(i, j) += x(i, j); });
}
// Variant 2 reads y in place of x, which is right only if they are one array.
__global__ void twice_in_turn(input x, result y) {
  each(y.size(), [&](auto i) { y(i) += 1, y(i) += blockDim.y == 2 ? y(i) : x(i); });
}
__global__ void append(input x, result y, int* count) {
  each(x.size(), [&](auto i) { y(atomicAdd(count, 1)) = 7; });
}
struct Job { input x; result y; float a; };
__global__ void run_job(Job job) { each(job.y.size(), [&](auto i) { job.y(i) += job.a * job.x(i); }); }
__global__ void count_up(float* y, int n) { each(n, [&](auto i) { y[i] += i; }); }
__global__ void add_pointed(const float* x, float* y, int n) { each(n, [&](auto i) { y[i] += x[i]; }); }
__global__ void bump_integer(unsigned long long y) {
  each(1, [&](auto) { *reinterpret_cast<float*>(y) += 1; });
}
__global__ void bump_listed(float* const* y) { each(1, [&](auto) { *y[0] += 1; }); }
__global__ void add_sampled(sampler<float, 1> x, view<float, 1> y) {
  each(y.size(), [&](auto i) { y(i) += x(float(i)); });
}
"""
)
QUICK, SLOW = (4, 1, 1), (4, 1, 2)


def kernel(name, target, **shapes):
    return module(SOURCE, target).get_kernel(name, shapes=shapes or None)


def checked_kernel(name, target):
    """One with bounds checks, which the CPU target has anyway."""
    return kernel(name, target) if target == "cpu" else module(SOURCE, target, True).get_kernel(name)


def tuned(name, target, blocks=(SLOW, QUICK), stream=None, **tolerance):
    return cm.autotune([kernel(name, target)[1, block, stream] for block in blocks], **tolerance)


def variants(name, target, *numbers, **tolerance):
    return tuned(name, target, [(4, number) for number in numbers], **tolerance)


def was_timed(launcher):
    return all(None not in choice.seconds for choice in launcher.choices) and bool(launcher.choices)
