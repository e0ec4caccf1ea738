#include <cuda_fp16.h>
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::shaped;

template <class T, int Tile>
__global__ void matmul(shaped<const T, 'm', 'k'> a, shaped<const T, 'k', 'n'> b, shaped<T, 'm', 'n'> c) {
  using Sum = cuda::std::conditional_t<sizeof(T) == 8, double, float>;
  __shared__ Sum a_tile[Tile][Tile], b_tile[Tile][Tile];
  const int y = threadIdx.y, x = threadIdx.x, i = blockIdx.y * Tile + y, j = blockIdx.x * Tile + x;
  const int rows = c.extent(0), columns = c.extent(1), depth = a.extent(1);

  Sum sum = 0;
  for (int start = 0; start < depth; start += Tile) {
    a_tile[y][x] = i < rows && start + x < depth ? Sum(a(i, start + x)) : 0;
    b_tile[y][x] = start + y < depth && j < columns ? Sum(b(start + y, j)) : 0;
    __syncthreads();
    for (int k = 0; k < Tile; ++k)
      sum += a_tile[y][k] * b_tile[k][x];
    __syncthreads();
  }
  if (i < rows && j < columns)
    c(i, j) = T(sum);
}
