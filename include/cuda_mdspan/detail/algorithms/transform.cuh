// transform, and its choice among the loops.
#pragma once

#include <cuda_mdspan/detail/algorithms/transform_cells.cuh>
#include <cuda_mdspan/detail/algorithms/transform_rows.cuh>
#include <cuda_mdspan/detail/algorithms/transform_tiles.cuh>

namespace cuda_mdspan {
namespace detail {

// How the inputs' memory runs across the output's.
struct crossing {
  int axis = 0;         // The axis that an input is stored along, if that is not axis 0,
  int extent = 1;       // its extent,
  int distance = 1;     // and how many elements of the output lie between two steps along it.
  bool has_runs = true; // Whether every input has neighbours in memory, or repeats one element along axis 0.

  template <int Rank, int Count>
  CUDA_MDSPAN_INLINE explicit crossing(const axes<Rank, Count>& order) {
#pragma unroll
    for (int k = 1; k < Count; ++k) {
      int before = 1, shortest = magnitude(order.strides[k][0]);
#pragma unroll
      for (int r = 1; r < Rank; ++r) {
        const int stride = magnitude(order.strides[k][r]);
        before *= order.extents[r - 1];
        if (stride != 0 && stride < shortest) {
          shortest = stride;
          if (before > distance) {
            axis = r, extent = order.extents[r], distance = before;
          }
        }
      }
      has_runs &= shortest <= 1;
    }
  }
};

// Squares of bytes from several inputs would take more registers than all the other loops.
template <int Rank, class T, class... In>
inline constexpr bool fits_squares = Rank > 1 && sizeof(square<T>) <= temp_storage_bytes &&
                                     alignof(T) <= alignof(temp_storage) &&
                                     (sizeof(T) > 1 || sizeof...(In) == 1);
template <int Rank, class T, class... In>
inline constexpr bool fits_cells = Rank > 1 && word_length<T> > 1 && pack_width<In...>() >= word_length<T>;
template <int Rank, class... In>
inline constexpr bool fits_tiles = tile_capacity<transform_plan<Rank, 1 + sizeof...(In)>, In...> >= 256;

enum class loop { direct, cells, squares, tiles };

template <int Rank, int Count, cuda::std::size_t... K, class T, class... In>
CUDA_MDSPAN_INLINE loop choose_loop(const axes<Rank, Count>& order, const crossing& across,
                                    cuda::std::index_sequence<K...>, T* out, In*... in) {
  constexpr bool is_narrow = ((sizeof(In) < 4) && ...), is_wide = ((sizeof(In) >= 8) && ...);
  // In a small job that many threads share, planning the tiles would take longest.
  const auto has_at_least = [&](count_t n) {
    return order.count() >= lesser(n, (n >> 17) * threads_in_grid());
  };

  // The cache serves single loads well while neighbours in memory are near in the output's order. But narrow
  // elements keep too few bytes in flight that way, except on long rows.
  const bool is_starved = is_narrow && across.has_runs && (across.axis > 0 || !has_long_rows<In...>(order));
  if (across.distance < 32 && !(is_starved && has_at_least(1 << 23))) {
    return loop::direct;
  }
  const int width = order.extents[0], height = across.extent;
  const bool has_sides = width >= 16 && height >= 16, has_squares = has_sides && fits_squares<Rank, T, In...>;
  if constexpr (constexpr int side = word_length<T>; fits_cells<Rank, T, In...>) {
    if (has_sides && share_in_use<square_of_cells<T>>(width, height) >= 0.4f &&
        (has_packed_rows<side>(order, 0, 0, out) && ... &&
         has_packed_rows<side>(order, K + 1, across.axis, in))) {
      return loop::cells;
    }
  }
  const bool fills = sizeof(T) > 1 && share_in_use<square<T>>(width, height) >= (is_narrow ? 0.9f : 0.62f);
  if (has_squares && (fills || !across.has_runs)) {
    return loop::squares;
  }
  if (is_wide && across.distance < 96) {
    return loop::direct;
  }
  return fits_tiles<Rank, In...> && has_at_least(1 << 21) ? loop::tiles
         : has_squares                                    ? loop::squares
                                                          : loop::direct;
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_box(axes<Rank, Count> order, const subgrid& grid,
                                      cuda::std::index_sequence<K...> inputs, F& f, T* out, In*... in) {
  // The usual case should not pay for the sorting.
  if (!order.is_dense()) {
    order.simplify();
  }
  if (order.is_dense() &&
      transform_dense(order.count(), grid, out + order.starts[0], f, in + order.starts[K + 1]...)) {
    return;
  }
  if (transform_packed_rows(order, grid, inputs, out, f, in...)) {
    return;
  }
  if constexpr (Count > 1) {
    const crossing across(order);
    const loop chosen = choose_loop(order, across, inputs, out, in...);
    if constexpr (fits_tiles<Rank, In...>) {
      if (chosen == loop::tiles) {
        return transform_tiles(order, grid, inputs, out + order.starts[0], f, in + order.starts[K + 1]...);
      }
    }
    if (chosen != loop::direct) {
#pragma unroll
      for (int r = 2; r < Rank; ++r) {
        order.swap_if(r == across.axis, 1, r);
      }
      if constexpr (fits_cells<Rank, T, In...>) {
        if (chosen == loop::cells) {
          return transform_cells(order, grid, inputs, out, f, in...);
        }
      }
      if constexpr (fits_squares<Rank, T, In...>) {
        transform_squares(order, grid, inputs, out, f, in...);
      }
      return;
    }
  }
  return has_long_rows<In...>(order) ? transform_long_rows(order, grid, inputs, out, f, in...)
                                     : transform_batches(order, grid, inputs, out, f, in...);
}

} // namespace detail

/// out(i...) = f(in(i...)...) for every index, in the order that suits the arrays' strides.
///
/// Every thread of the launch must call it, with the same arrays. All have the same extents, and each
/// input is either `out` itself or apart from it.
template <class Out, class F, class... In>
CUDA_MDSPAN_INLINE void transform(const Out& out, F f, const In&... in) {
  using T = typename Out::element_type;
  static_assert(!cuda::std::is_const_v<T>, "the output's elements must not be const");
  detail::require_same_extents(out, in...);
  const detail::count_t count = detail::count_indices(out.extents());
  if (count == 0) {
    return;
  }
  const detail::subgrid grid(count, 8);
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
  detail::check_transform(grid, count, out, in...);
#endif
  if (grid.has_this_block()) {
    const auto small = [&](detail::axes_of<Out, In...> order, const detail::subgrid& part, T* to,
                           detail::element_of<In>*... from) {
      detail::transform_box(order, part, cuda::std::index_sequence_for<In...>{}, f, to, from...);
    };
    const auto single = [&](T& result, const detail::element_of<In>&... value) { result = f(value...); };
    detail::visit_boxes(grid, small, single, out, in...);
  }
}

} // namespace cuda_mdspan
