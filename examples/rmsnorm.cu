// RMSNorm over rows: y = x * scale * weight, where scale = 1 / sqrt(mean(x * x) + eps).
// Launch each kernel as kernel["m", threads]: a block for each row, of a whole number of warps.
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::shaped;

// The sum of `value` over the block, in every thread. Call it once in a kernel.
__device__ float block_sum(float value) {
  __shared__ float of_warp[32];
  for (int step = 16; step > 0; step /= 2)
    value += __shfl_xor_sync(0xffffffff, value, step);
  if (threadIdx.x % 32 == 0)
    of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  float sum = 0;
  for (unsigned warp = 0; warp < blockDim.x / 32; ++warp)
    sum += of_warp[warp];
  return sum;
}

// `scale` is kept for the backward pass.
__global__ void forward(shaped<const float, 'm', 'n'> x, shaped<const float, 'n'> weight, float eps,
                        shaped<float, 'm', 'n'> y, shaped<float, 'm'> scale) {
  const long long row = blockIdx.x, n = x.extent(1);
  float squares = 0;
  for (long long j = threadIdx.x; j < n; j += blockDim.x)
    squares += x(row, j) * x(row, j);
  const float s = rsqrtf(block_sum(squares) / n + eps);
  if (threadIdx.x == 0)
    scale(row) = s;
  for (long long j = threadIdx.x; j < n; j += blockDim.x)
    y(row, j) = x(row, j) * s * weight(j);
}

// Every row adds to `dweight`, which must start as zeros: pass output(fill=0).
__global__ void backward(shaped<const float, 'm', 'n'> x, shaped<const float, 'n'> weight,
                         shaped<const float, 'm'> scale, shaped<const float, 'm', 'n'> dy,
                         shaped<float, 'm', 'n'> dx, shaped<float, 'n'> dweight) {
  const long long row = blockIdx.x, n = x.extent(1);
  const float s = scale(row);
  float dot = 0;
  for (long long j = threadIdx.x; j < n; j += blockDim.x)
    dot += dy(row, j) * weight(j) * x(row, j);
  const float along_x = block_sum(dot) * s * s / n;
  for (long long j = threadIdx.x; j < n; j += blockDim.x) {
    dx(row, j) = s * (dy(row, j) * weight(j) - along_x * x(row, j));
    atomicAdd(&dweight(j), dy(row, j) * x(row, j) * s);
  }
}
