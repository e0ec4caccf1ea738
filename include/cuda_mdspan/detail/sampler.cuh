// A texture that is indexed as its array is.
#pragma once

#include <cuda/std/cstddef>

struct __half;
struct __half2;
struct float2;
struct float4;

namespace cuda_mdspan {
namespace detail {

// Hardware widens 16-bit floats before it interpolates.
template <class T>
struct sampled {
  using type = T;
};
template <class T>
struct sampled<const T> : sampled<T> {};
template <>
struct sampled<__half> : sampled<float> {};
template <>
struct sampled<__half2> : sampled<float2> {};
template <>
struct sampled<__half[4]> : sampled<float4> {};

} // namespace detail

/// Takes a Texture of `Rank` axes whose elements are T. A vector type, such as float4, takes its channels.
template <class T, cuda::std::size_t Rank>
class sampler {
public:
  using value_type = typename detail::sampled<T>::type;

  __host__ __device__ static constexpr cuda::std::size_t rank() { return Rank; }
  __host__ __device__ constexpr int extent(cuda::std::size_t axis) const { return extents_[axis]; }

  /// The value at a point, in the array's order of axes. Element (i, j) lies at the whole coordinates (i, j).
  template <class... Coordinates>
  __device__ value_type operator()(Coordinates... coordinates) const {
    static_assert(sizeof...(Coordinates) == Rank, "a sampler takes one coordinate for each axis");
    const float at[]{(static_cast<float>(coordinates) + 0.5f)...};
#if defined(CUDA_MDSPAN_CPU)
    return detail::cpu::sample_in_array_order<value_type>(handle_, at);
#elif defined(__CUDACC__)
    if constexpr (Rank == 1) {
      return tex1D<value_type>(handle_, scaled(at, 0));
    } else if constexpr (Rank == 2) {
      return tex2D<value_type>(handle_, scaled(at, 1), scaled(at, 0));
    } else {
      return tex3D<value_type>(handle_, scaled(at, 2), scaled(at, 1), scaled(at, 0));
    }
#endif
  }

private:
#ifdef __CUDACC__
  // Scaling rounds, which could carry a point on the edge between two elements into the wrong one.
  __device__ float scaled(const float* at, int axis) const {
    return (snaps_ ? floorf(at[axis]) + 0.5f : at[axis]) * scales_[axis];
  }
#endif

  // cuda_mdspan/_launch/call/textures.pxi writes these.
  unsigned long long handle_;
  int extents_[3];
  float scales_[3];
  int snaps_;
};

} // namespace cuda_mdspan
