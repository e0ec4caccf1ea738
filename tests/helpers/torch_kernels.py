"""Kernels for the tests of torch's tracers, and a way to compile that counts the graphs."""

from support import HEADER, module

SOURCE = (
    HEADER
    + """
__global__ void axpy(double a, shaped<const float, 'n'> x, shaped<float, 'n'> y) {
  for_each_index(y.extents(), [&](auto i) { y(i) += a * x(i); });
}
__global__ void twice(shaped<const float, 'n'> x, shaped<float, 'n'> y) {
  if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < y.extent(0)) y(i) = 2 * x(i);
}
__global__ void split(shaped<int, 'n'> whole, shaped<const float, 'n'> x, shaped<double, 'n'> rest) {
  for_each_index(x.extents(), [&](auto i) { whole(i) = x(i), rest(i) = x(i) - whole(i); });
}
__global__ void negate(const float* x, float* y, int n) {
  if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n) y[i] = -x[i];
}
__global__ void to_columns(view<const float, 2> x, f_view<float, 2> y) {
  for_each_index(y.extents(), [&](auto i, auto j) { y(i, j) = x(i, j); });
}
__global__ void swap_xy(shaped<const float2, 'n'> x, shaped<float2, 'n'> y) {
  for_each_index(y.extents(), [&](auto i) { y(i) = {x(i).y, x(i).x}; });
}
__global__ void geometry(shaped<const float, 'm', 'n'> x, shaped<int, 6> out) {
  if (threadIdx.x + threadIdx.y + threadIdx.z + blockIdx.x + blockIdx.y + blockIdx.z == 0) {
    out(0) = gridDim.x, out(1) = gridDim.y, out(2) = gridDim.z;
    out(3) = blockDim.x, out(4) = blockDim.y, out(5) = blockDim.z;
  }
}
struct Line { shaped<const float, 'n'> x; float2 coefficients; const float* bias; };
__global__ void evaluate(Line line, shaped<float, 'n'> y) {
  for_each_index(y.extents(), [&](auto i) {
    y(i) = line.coefficients.x * line.x(i) + line.coefficients.y + (line.bias ? *line.bias : 0);
  });
}
template <class T, size_t Rank> __global__ void scale(view<const T, Rank> x, T factor, view<T, Rank> y) {
  for_each_index(y.extents(), [&](auto... i) { y(i...) = factor * x(i...); });
}
"""
)
SHAPES = {
    "negate": {"x": "n", "y": "n"},
    "to_columns": {"x": "m n", "y": "m n"},
    "scale": {"x": "...", "y": "..."},
}


def kernel(name, target):
    return module(SOURCE, target).get_kernel(name, shapes=SHAPES.get(name))


def compile_whole(function, backend="aot_eager", **options):
    """`function` compiled with no graph break, and a counter of its graphs."""
    import torch
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    return torch.compile(function, backend=counter, **{"fullgraph": True} | options), counter


VARIABLES = """
__constant__ float factor;
__device__ int calls;
__device__ float* held;
__global__ void multiply(const float* x, float* y) { *y = factor * *x; }
__global__ void count(const float* x) { ++calls; }
__global__ void report(const float* x, int* out) { *out = calls; }
__global__ void poke(const float* x) { *held += *x; }
"""
