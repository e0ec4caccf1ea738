#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::shaped;

// Each pixel becomes the mean of the nine around it. Past an edge, the edge repeats.
template <class T>
__global__ void box_blur(shaped<const T, 'h', 'w'> image, shaped<T, 'h', 'w'> blurred) {
  const int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
  const int height = image.extent(0), width = image.extent(1);
  if (i >= height || j >= width)
    return;
  T sum = 0;
  for (int di = -1; di <= 1; ++di)
    for (int dj = -1; dj <= 1; ++dj)
      sum += image(min(max(i + di, 0), height - 1), min(max(j + dj, 0), width - 1));
  blurred(i, j) = sum / 9;
}
