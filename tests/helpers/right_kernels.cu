// Twelve kernels of common kinds, each of which needs every one of its barriers, fences and atomics.
// All take 1,024 numbers from 0 to 63, in blocks of 128 threads.
constexpr int n = 1024, threads = 128;

__global__ void transpose(const int* x, int* y) { // of 32 x 32, in one block
  __shared__ int tile[32][33];
  for (int at = threadIdx.x; at < n; at += threads) {
    tile[at / 32][at % 32] = x[at];
  }
  __syncthreads();
  for (int at = threadIdx.x; at < n; at += threads) {
    y[at] = tile[at % 32][at / 32];
  }
}

__global__ void square(const int* x, int* y) { // the matrix product, with 4 rows for each block
  __shared__ int left[4][4], right[4][32];
  const int i = threadIdx.x / 32, j = threadIdx.x % 32, row = blockIdx.x * 4 + i;
  int sum = 0;
  for (int first = 0; first < 32; first += 4) {
    if (j < 4) {
      left[i][j] = x[row * 32 + first + j];
    }
    right[i][j] = x[(first + i) * 32 + j];
    __syncthreads();
    for (int k = 0; k < 4; ++k) {
      sum += left[i][k] * right[k][j];
    }
    __syncthreads();
  }
  y[row * 32 + j] = sum;
}

__global__ void tree_sum(const int* x, int* y) {
  __shared__ int sums[threads];
  const int t = threadIdx.x;
  sums[t] = x[blockIdx.x * threads + t];
  for (int half = threads / 2; half >= 32; half /= 2) {
    __syncthreads();
    if (t < half) {
      sums[t] += sums[t + half];
    }
  }
  for (int half = 16; half > 0; half /= 2) {
    __syncwarp();
    if (t < half) {
      sums[t] += sums[t + half];
    }
  }
  if (t == 0) {
    atomicAdd(y, sums[0]);
  }
}

__global__ void block_scan(const int* x, int* y) {
  __shared__ int sums[threads];
  const int t = threadIdx.x;
  int sum = x[blockIdx.x * threads + t];
  for (int distance = 1; distance < threads; distance *= 2) {
    sums[t] = sum;
    __syncthreads();
    sum += t >= distance ? sums[t - distance] : 0;
    __syncthreads();
  }
  y[blockIdx.x * threads + t] = sum;
}

__global__ void warp_scan(const int* x, int* y) {
  __shared__ int sums[threads];
  const int t = threadIdx.x;
  int sum = x[blockIdx.x * threads + t];
  for (int distance = 1; distance < 32; distance *= 2) {
    sums[t] = sum;
    __syncwarp();
    sum += t % 32 >= distance ? sums[t - distance] : 0;
    __syncwarp();
  }
  y[blockIdx.x * threads + t] = sum;
}

__global__ void histogram(const int* x, int* y) {
  __shared__ int counts[threads];
  counts[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&counts[x[blockIdx.x * threads + threadIdx.x]], 1);
  __syncthreads();
  atomicAdd(&y[threadIdx.x], counts[threadIdx.x]);
}

__global__ void diffuse(const int* x, int* y) { // three steps on a ring in each block
  __shared__ int rings[2][threads];
  const int t = threadIdx.x;
  rings[0][t] = x[blockIdx.x * threads + t];
  for (int step = 0; step < 3; ++step) {
    __syncthreads();
    rings[~step & 1][t] = rings[step & 1][(t + 1) % threads] + rings[step & 1][(t + threads - 1) % threads];
  }
  y[blockIdx.x * threads + t] = rings[1][t];
}

__global__ void bitonic_sort(const int* x, int* y) {
  __shared__ int keys[threads];
  const int t = threadIdx.x;
  keys[t] = x[blockIdx.x * threads + t];
  for (int size = 2; size <= threads; size *= 2) {
    for (int stride = size / 2; stride > 0; stride /= 2) {
      __syncthreads();
      if (!(t & stride) && (keys[t] > keys[t | stride]) == !(t & size)) {
        const int own = keys[t];
        keys[t] = keys[t | stride], keys[t | stride] = own;
      }
    }
  }
  __syncthreads();
  y[blockIdx.x * threads + t] = keys[t];
}

__global__ void distance_from_top(const int* x, int* y) { // two reductions in one buffer, as in a softmax
  __shared__ int of_warp[threads / 32];
  const int own = x[blockIdx.x * threads + threadIdx.x];
  int top = own;
  for (int flips = 16; flips > 0; flips /= 2) {
    top = max(top, __shfl_xor_sync(~0u, top, flips));
  }
  of_warp[threadIdx.x / 32] = top;
  __syncthreads();
  int sum = max(max(of_warp[0], of_warp[1]), max(of_warp[2], of_warp[3])) - own;
  for (int flips = 16; flips > 0; flips /= 2) {
    sum += __shfl_xor_sync(~0u, sum, flips);
  }
  __syncthreads();
  of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  y[blockIdx.x] = of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

__global__ void compact(const int* x, int* y) { // the count of the odd numbers, and then those
  __shared__ int count, first;
  if (threadIdx.x == 0) {
    count = 0;
  }
  __syncthreads();
  const int own = x[blockIdx.x * threads + threadIdx.x], place = own % 2 ? atomicAdd(&count, 1) : 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    first = atomicAdd(y, count);
  }
  __syncthreads();
  if (own % 2) {
    y[1 + unsigned(first + place) % (n - 1)] = own;
  }
}

__global__ void last_block_sum(const int* x, int* y) { // y has the total, a ticket, and each block's part
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    for (int at = 0; at < threads; ++at) {
      y[2 + blockIdx.x] += x[blockIdx.x * threads + at];
    }
    __threadfence();
    is_last = atomicAdd(y + 1, 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && threadIdx.x < gridDim.x) {
    atomicAdd(y, ((volatile int*)y)[2 + threadIdx.x]);
  }
}

__global__ void last_place(const int* x, int* y) { // where each number is seen for the last time
  const int at = blockIdx.x * threads + threadIdx.x;
  atomicMax(&y[x[at]], at);
}
