// tex1D to tex3D, by the formulas in the CUDA programming guide. The weights are not cut to 8 bits.
#pragma once

#include <type_traits>

#include <cuda_mdspan/detail/cpu/keywords.cuh>

typedef unsigned long long cudaTextureObject_t;
typedef unsigned long long cudaSurfaceObject_t;

namespace cuda_mdspan::detail::cpu {

enum class address_mode : long long { clamp, border, wrap, mirror };
enum class lane_kind : long long { signed_integer, unsigned_integer, floating };

// What a handle points to. cuda_mdspan/_targets/cpu/texture.py writes it.
struct texture {
  const char* data;
  long long extents[3]; // width first
  long long rank, channels;
  lane_kind kind;
  long long lane_size, is_linear;
  address_mode address;

  // The element that an index stands for, or -1 for the border.
  CUDA_MDSPAN_UNWATCHED long long resolve(long long index, int axis) const {
    const long long extent = extents[axis], period = address == address_mode::mirror ? 2 * extent : extent;
    if (index >= 0 && index < extent) {
      return index;
    }
    if (address == address_mode::clamp || address == address_mode::border) {
      return address == address_mode::border ? -1 : index < 0 ? 0 : extent - 1;
    }
    index = (index % period + period) % period;
    return index < extent ? index : period - 1 - index;
  }

  // A double holds every lane exactly.
  CUDA_MDSPAN_UNWATCHED double lane(long long index) const {
    unsigned bits = 0;
    (__builtin_memcpy)(&bits, data + index * lane_size, lane_size);
    if (kind != lane_kind::floating) {
      const int unused = 32 - 8 * lane_size;
      return kind == lane_kind::unsigned_integer ? double(bits) : double(int(bits << unused) >> unused);
    }
    if (lane_size == 4) {
      return __builtin_bit_cast(float, bits);
    }
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const double finite = exponent ? __builtin_ldexp(1024 + fraction, exponent - 25) : fraction * 0x1p-24;
    return (bits >> 15 ? -1 : 1) * (exponent < 31 ? finite : fraction ? __builtin_nan("") : __builtin_inf());
  }

  // `at` has the width's coordinate first, and an element's centre is at its index plus a half.
  CUDA_MDSPAN_UNWATCHED void sample(const double* at, double* values) const {
    long long first[3];
    double weights[3];
    for (int axis = 0; axis != rank; ++axis) {
      const double point = at[axis] != at[axis] ? 0 : at[axis];
      const double x = __builtin_fmin(__builtin_fmax(point, -0x1p60), 0x1p60) - 0.5 * is_linear;
      first[axis] = __builtin_floor(x);
      weights[axis] = is_linear ? x - first[axis] : 0;
    }
    for (int corner = 0; corner != (is_linear ? 1 << rank : 1); ++corner) {
      double weight = 1;
      long long offset = 0;
      for (int axis = rank - 1; axis >= 0; --axis) {
        const int step = corner >> axis & 1;
        const long long index = resolve(first[axis] + step, axis);
        weight *= index < 0 ? 0 : step ? weights[axis] : 1 - weights[axis];
        offset = offset * extents[axis] + index;
      }
      for (int channel = 0; channel != channels && weight != 0; ++channel) {
        values[channel] += weight * lane(offset * channels + channel);
      }
    }
  }
};

// The conversion lets a source's own tex2D for this target be the better match.
struct texture_handle {
  const texture* pointer;
  texture_handle(cudaTextureObject_t handle) : pointer(reinterpret_cast<const texture*>(handle)) {}
};

template <class T, class = void>
struct lane_of {
  using type = T;
};
template <class T>
struct lane_of<T, std::void_t<decltype(T::x)>> {
  using type = decltype(T::x);
};

template <class T, int Rank>
CUDA_MDSPAN_UNWATCHED T sample(const texture& source, const double (&at)[Rank]) {
  using lane = typename lane_of<T>::type;
  constexpr int channels = sizeof(T) / sizeof(lane);
  static_assert(std::is_arithmetic_v<lane> && sizeof(lane) <= 4 && channels != 3,
                "a texture gives 1, 2 or 4 floats, or as many integers of up to 32 bits");
  if (source.rank != Rank || source.channels != channels ||
      (source.kind == lane_kind::floating) != std::is_floating_point_v<lane>) {
    cuda_mdspan_fail(failure::other_texture);
  }
  double values[4]{};
  source.sample(at, values);
  lane lanes[channels];
  for (int channel = 0; channel != channels; ++channel) {
    lanes[channel] = std::conditional_t<std::is_integral_v<lane>, long long, float>(values[channel]);
  }
  return __builtin_bit_cast(T, lanes);
}

template <class T, int Rank>
T sample_in_array_order(texture_handle handle, const float (&point)[Rank]) {
  double at[Rank];
  for (int axis = 0; axis != Rank; ++axis) {
    at[axis] = point[Rank - 1 - axis];
  }
  return sample<T>(*handle.pointer, at);
}

// A texture that wraps or mirrors takes coordinates from 0 to 1, as it must on a GPU.
template <class T, int Rank>
CUDA_MDSPAN_UNWATCHED T sample_as_cuda(texture_handle handle, const float (&point)[Rank]) {
  const texture& source = *handle.pointer;
  double at[Rank];
  for (int axis = 0; axis != Rank; ++axis) {
    at[axis] = double(point[axis]) * (source.address >= address_mode::wrap ? source.extents[axis] : 1);
  }
  return sample<T>(source, at);
}

} // namespace cuda_mdspan::detail::cpu

template <class T>
T tex1D(__cpu::texture_handle handle, float x) {
  return __cpu::sample_as_cuda<T>(handle, {x});
}
template <class T>
T tex2D(__cpu::texture_handle handle, float x, float y) {
  return __cpu::sample_as_cuda<T>(handle, {x, y});
}
template <class T>
T tex3D(__cpu::texture_handle handle, float x, float y, float z) {
  return __cpu::sample_as_cuda<T>(handle, {x, y, z});
}

template <class T>
void tex1D(T* result, __cpu::texture_handle handle, float x) {
  *result = tex1D<T>(handle, x);
}
template <class T>
void tex2D(T* result, __cpu::texture_handle handle, float x, float y) {
  *result = tex2D<T>(handle, x, y);
}
template <class T>
void tex3D(T* result, __cpu::texture_handle handle, float x, float y, float z) {
  *result = tex3D<T>(handle, x, y, z);
}
