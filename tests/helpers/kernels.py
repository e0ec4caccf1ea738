"""Small kernels for the tests of launching, whose subject is not the kernel."""

from support import HEADER, module

SOURCE = (
    HEADER
    + """
__global__ void axpy(float a, view<const float, 2> x, view<float, 2> y) {
  for_each_index(y.extents(), [&](auto i, auto j) { y(i, j) += a * x(i, j); });
}
__global__ void copy(view<const float, 1> x, view<float, 1> y) {
  for_each_index(y.extents(), [&](auto i) { y(i) = x(i); });
}
__global__ void fill(view<float, 1> y, float value) {
  for_each_index(y.extents(), [&](auto i) { y(i) = value; });
}
__global__ void add(view<float, 1> y, double value) {
  for_each_index(y.extents(), [&](auto i) { y(i) += value; });
}
__global__ void sum_pointers(const float* a, const float* b, float* out, int n) {
  if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n) out[i] = a[i] + b[i];
}
__global__ void report_geometry(unsigned* out) {
  if (threadIdx.x + threadIdx.y + threadIdx.z + blockIdx.x + blockIdx.y + blockIdx.z == 0) {
    out[0] = gridDim.x, out[1] = gridDim.y, out[2] = gridDim.z;
    out[3] = blockDim.x, out[4] = blockDim.y, out[5] = blockDim.z;
  }
}
__global__ void last_shared(int* out, int count) {
  extern __shared__ int dynamic[];
  dynamic[count - 1] = count;
  __syncthreads();
  *out = dynamic[count - 1];
}
template <class T> __global__ void scale(view<T, 1> y, T factor) {
  for_each_index(y.extents(), [&](auto i) { y(i) *= factor; });
}
"""
)


def kernel(name, target="cuda"):
    return module(SOURCE, target).get_kernel(name)
