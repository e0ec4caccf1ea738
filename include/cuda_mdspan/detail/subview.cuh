#pragma once

#include <cuda_mdspan/detail/view.cuh>

namespace cuda_mdspan {
namespace detail {

// A slice as the indices first, first + step, ..., of which there are `count`, all below `end`.
struct index_range {
  long long first, end, count, step;
};

template <class Slice, class = void>
inline constexpr bool is_strided_slice = false;
template <class Slice>
inline constexpr bool is_strided_slice<Slice, cuda::std::void_t<decltype(Slice::stride)>> = true;

template <class Slice>
inline constexpr bool drops_axis = cuda::std::is_convertible_v<Slice, long long>;

template <class Slice>
__host__ __device__ constexpr index_range to_range(const Slice& slice, long long extent) {
  if constexpr (drops_axis<Slice>) {
    return {static_cast<long long>(slice), static_cast<long long>(slice) + 1, 1, 1};
  } else if constexpr (cuda::std::is_same_v<Slice, cuda::std::full_extent_t>) {
    return {0, extent, extent, 1};
  } else if constexpr (is_strided_slice<Slice>) {
    const long long first = slice.offset, length = slice.extent, step = slice.stride;
    return {first, first + length, length > 0 && step > 0 ? (length - 1) / step + 1 : length, step};
  } else {
    const long long first = cuda::std::get<0>(slice), end = cuda::std::get<1>(slice);
    return {first, end, end - first, 1};
  }
}

} // namespace detail

/// Like submdspan, which does not take a view. The result is a view of the same elements.
///
/// There is one slice for each axis: an index, which drops the axis, cuda::std::full_extent, a pair
/// {begin, end}, or a cuda::std::strided_slice.
template <class Array, class... Slices>
__host__ __device__ constexpr auto subview(const Array& x, Slices... slices) {
  static_assert(sizeof...(Slices) == Array::rank(), "subview takes one slice for each axis");
  using index = typename Array::index_type;
  using accessor = typename Array::accessor_type::offset_policy;
  constexpr cuda::std::size_t rank = (!detail::drops_axis<Slices> + ... + 0);
  using extents = cuda::std::dextents<index, rank>;

  cuda::std::array<index, rank> sizes{}, strides{};
  long long offset = 0;
  bool is_empty = false;
  [[maybe_unused]] cuda::std::size_t from = 0, to = 0;
  [[maybe_unused]] const auto cut = [&](const detail::index_range& part, bool drops) {
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
    detail::check_slice(x.extents(), from, part.first, part.end, part.count == 0 || part.step > 0);
#endif
    const long long stride = detail::stride_of(x, from++);
    offset += part.first * stride;
    is_empty = is_empty || part.count == 0;
    if constexpr (rank > 0) {
      if (!drops) {
        sizes[to] = static_cast<index>(part.count);
        strides[to++] = static_cast<index>(part.count > 1 ? part.step * stride : stride);
      }
    }
  };
  (cut(detail::to_range(slices, x.extent(from)), detail::drops_axis<Slices>), ...);

  return cuda::std::mdspan<typename Array::element_type, extents, layout_signed_stride, accessor>(
      x.accessor().offset(x.data_handle(), is_empty ? 0 : detail::origin_of(x) + offset),
      layout_signed_stride::mapping<extents>(extents(sizes), strides), accessor(x.accessor()));
}

} // namespace cuda_mdspan
