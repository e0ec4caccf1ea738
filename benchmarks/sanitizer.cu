// Kernels of the usual kinds, for the sanitizer's time and memory. Each works on a square.
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::view;
using input = view<const float, 2>;
using result = view<float, 2>;
constexpr int side = 16;

__device__ int row() { return blockIdx.y * side + threadIdx.y; }
__device__ int column() { return blockIdx.x * side + threadIdx.x; }
__device__ int rank() { return threadIdx.y * side + threadIdx.x; }

__global__ void saxpy(input x, result y) { y(row(), column()) += 2 * x(row(), column()); }

__global__ void transpose(input x, result y) {
  __shared__ float tile[side][side + 1];
  tile[threadIdx.y][threadIdx.x] = x(row(), column());
  __syncthreads();
  y(blockIdx.x * side + threadIdx.y, blockIdx.y * side + threadIdx.x) = tile[threadIdx.x][threadIdx.y];
}

__global__ void blur(input x, result y) {
  __shared__ float tile[side + 2][side + 2];
  for (int at = rank(); at < (side + 2) * (side + 2); at += side * side) {
    const int i = blockIdx.y * side + at / (side + 2) - 1, j = blockIdx.x * side + at % (side + 2) - 1;
    tile[at / (side + 2)][at % (side + 2)] =
        i >= 0 && j >= 0 && i < x.extent(0) && j < x.extent(1) ? x(i, j) : 0;
  }
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) {
      sum += tile[threadIdx.y + i][threadIdx.x + j];
    }
  }
  y(row(), column()) = sum;
}

__global__ void tiled_product(input x, result y) {
  __shared__ float left[side][side], right[side][side];
  float sum = 0;
  for (int first = 0; first < x.extent(1); first += side) {
    left[threadIdx.y][threadIdx.x] = x(row(), first + threadIdx.x);
    right[threadIdx.y][threadIdx.x] = x(first + threadIdx.y, column());
    __syncthreads();
    for (int k = 0; k < side; ++k) {
      sum += left[threadIdx.y][k] * right[k][threadIdx.x];
    }
    __syncthreads();
  }
  y(row(), column()) = sum;
}

// Nothing is const, so every read is compared with its word's history.
__global__ void pointer_product(float* x, float* y) {
  const int n = gridDim.x * side, i = row(), j = column();
  float sum = 0;
  for (int k = 0; k < n; ++k) {
    sum += x[i * n + k] * x[k * n + j];
  }
  y[i * n + j] = sum;
}

// A thread for each row. It has the least work for each access, and every word is new.
__global__ void pointer_rows(const float* x, float* y) {
  const int n = gridDim.y * side;
  for (int at = row() * n; at < row() * n + n; ++at) {
    y[at] = 2 * x[at];
  }
}

__global__ void histogram(input x, result y) {
  __shared__ int counts[side * side];
  counts[rank()] = 0;
  __syncthreads();
  atomicAdd(&counts[int(x(row(), column()))], 1);
  __syncthreads();
  atomicAdd(&y(threadIdx.y, threadIdx.x), counts[rank()]);
}

__device__ unsigned finished;

__global__ void last_block_sum(input x, result y) {
  __shared__ float sums[side * side];
  sums[rank()] = x(row(), column());
  for (int half = side * side / 2; half > 0; half /= 2) {
    half < 32 ? __syncwarp() : __syncthreads();
    if (rank() < half) {
      sums[rank()] += sums[rank() + half];
    }
  }
  if (const unsigned last = gridDim.x * gridDim.y - 1; rank() == 0) {
    y(blockIdx.y, blockIdx.x) = sums[0];
    __threadfence();
    if (atomicInc(&finished, last) == last) {
      for (unsigned block = 1; block <= last; ++block) {
        y(0, 0) += y(block / gridDim.x, block % gridDim.x);
      }
    }
  }
}

__global__ void transform(input x, result y) {
  cuda_mdspan::transform(y, [](float value) { return 2 * value; }, x);
}
