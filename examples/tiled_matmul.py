"""One tiled matrix product for float16, float32 and float64, with either operand transposed."""

import numpy as np

import cuda_mdspan as cm

if cm.gpu_available():
    import cupy as xp

    target, to_numpy = "cuda", xp.asnumpy
else:
    print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    xp, target, to_numpy = np, "cpu", np.asarray

SOURCE = """
#include <cuda_fp16.h>
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::view;

template <int Tile, class T>
__global__ void matmul(view<const T, 2, int> a, view<const T, 2, int> b, view<T, 2, int> c) {
  using Sum = cuda::std::conditional_t<sizeof(T) == 8, double, float>;
  __shared__ Sum a_tile[Tile][Tile], b_tile[Tile][Tile];
  const int y = threadIdx.y, x = threadIdx.x, i = blockIdx.y * Tile + y, j = blockIdx.x * Tile + x;
  const int rows = c.extent(0), columns = c.extent(1), depth = a.extent(1);

  Sum sum = 0;
  for (int start = 0; start < depth; start += Tile) {
    a_tile[y][x] = i < rows && start + x < depth ? Sum(a(i, start + x)) : 0;
    b_tile[y][x] = start + y < depth && j < columns ? Sum(b(start + y, j)) : 0;
    __syncthreads();
    for (int k = 0; k < Tile; ++k) sum += a_tile[y][k] * b_tile[k][x];
    __syncthreads();
  }
  if (i < rows && j < columns) c(i, j) = T(sum);
}
"""
TILE = 16
SIZE, DEPTH = 100, 75  # No multiples of the tile, so that the edges are tested.

# The tile is given here, and T is inferred from the arrays of each call.
matmul = cm.Module(SOURCE, target=target).get_kernel(f"matmul<{TILE}>")
blocks = -(-SIZE // TILE)
random = np.random.default_rng(0)

for dtype, tolerance in {np.float16: 1e-3, np.float32: 1e-5, np.float64: 1e-13}.items():
    p, q = xp.asarray(random.random((2, SIZE, DEPTH)).astype(dtype))
    r, s = xp.asarray(random.random((2, DEPTH, SIZE)).astype(dtype))
    for a, b in [(p, r), (p, q.T), (s.T, r), (s.T, q.T)]:
        c = xp.zeros((SIZE, SIZE), dtype)
        matmul[(blocks, blocks), (TILE, TILE)](a, b, c)
        exact = to_numpy(a).astype(np.float64) @ to_numpy(b).astype(np.float64)
        np.testing.assert_allclose(to_numpy(c), exact, rtol=tolerance)
    print(f"{c.dtype}: {matmul.specialize(a, b, c).name} equals NumPy's product, transposed or not.")
