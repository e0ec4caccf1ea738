// Makes a strided device array contiguous, since only then can the driver copy it into a texture.
#pragma once

namespace cuda_mdspan::detail {

template <int Size, int Alignment>
struct alignas(Alignment) element_bytes {
  char bytes[Size];
};

// Strides are in bytes.
template <int Size, int Alignment>
__global__ void gather(const char* source, char* target, uint4 extents, long long stride_x,
                       long long stride_y, long long stride_z, long long stride_w) {
  using element = element_bytes<Size, Alignment>;
  const unsigned long long count = 1ull * extents.x * extents.y * extents.z * extents.w;
  for (auto at = 1ull * blockIdx.x * blockDim.x + threadIdx.x; at < count;
       at += 1ull * gridDim.x * blockDim.x) {
    const long long row = at / extents.w, plane = row / extents.z, x = plane / extents.y;
    const long long w = at - row * extents.w, z = row - plane * extents.z, y = plane - x * extents.y;
    const char* from = source + x * stride_x + y * stride_y + z * stride_z + w * stride_w;
    reinterpret_cast<element*>(target)[at] = *reinterpret_cast<const element*>(from);
  }
}

} // namespace cuda_mdspan::detail
