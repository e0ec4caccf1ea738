// Each kernel twice: indexing c_views, and indexing pointers by hand. The bodies are the same text.
#include <cuda_mdspan/mdspan.cuh>

template <class T, int Rank>
using array = cuda_mdspan::c_view<T, Rank, int>;

template <class In, class Out>
__device__ void stencil(In x, Out y, int depth, int height, int width) {
  const int k = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y,
            i = blockIdx.z;
  if (i > 0 && j > 0 && k > 0 && i < depth - 1 && j < height - 1 && k < width - 1) {
    y(i, j, k) = x(i - 1, j, k) + x(i + 1, j, k) + x(i, j - 1, k) + x(i, j + 1, k) + x(i, j, k - 1) +
                 x(i, j, k + 1) - 6 * x(i, j, k);
  }
}

__global__ void stencil_views(array<const float, 3> x, array<float, 3> y) {
  stencil(x, y, x.extent(0), x.extent(1), x.extent(2));
}

__global__ void stencil_pointers(const float* x, float* y, int depth, int height, int width) {
  stencil([=](int i, int j, int k) { return x[(i * height + j) * width + k]; },
          [=](int i, int j, int k) -> float& { return y[(i * height + j) * width + k]; }, depth, height,
          width);
}

constexpr int tile = 32;

template <class A, class B, class C>
__device__ void product(A a, B b, C c, int rows, int inner, int columns) {
  __shared__ float left[tile][tile], right[tile][tile];
  const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * tile + y, column = blockIdx.x * tile + x;
  float sum = 0;
  for (int start = 0; start < inner; start += tile) {
    left[y][x] = row < rows && start + x < inner ? a(row, start + x) : 0;
    right[y][x] = column < columns && start + y < inner ? b(start + y, column) : 0;
    __syncthreads();
    for (int k = 0; k < tile; ++k) {
      sum += left[y][k] * right[k][x];
    }
    __syncthreads();
  }
  if (row < rows && column < columns) {
    c(row, column) = sum;
  }
}

__global__ void product_views(array<const float, 2> a, array<const float, 2> b, array<float, 2> c) {
  product(a, b, c, a.extent(0), a.extent(1), b.extent(1));
}

__global__ void product_pointers(const float* a, const float* b, float* c, int rows, int inner, int columns) {
  product([=](int i, int j) { return a[i * inner + j]; }, [=](int i, int j) { return b[i * columns + j]; },
          [=](int i, int j) -> float& { return c[i * columns + j]; }, rows, inner, columns);
}
