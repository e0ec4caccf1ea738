// transform: from the arrays as they come to one of the loops.
#pragma once

#include <cuda_mdspan/detail/algorithms/transform_choice.cuh>

namespace cuda_mdspan {
namespace detail {

template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_box(axes<Rank, Count> order, const subgrid& grid,
                                      cuda::std::index_sequence<K...> inputs, F& f, T* out, In*... in) {
  // The usual case should not pay for the sorting.
  if (!order.is_dense()) {
    order.simplify();
  }
  if (order.is_dense() && align_together(out + order.starts[0], in + order.starts[K + 1]...)) {
    return transform_dense(order.count(), grid, out + order.starts[0], f, in + order.starts[K + 1]...);
  }
  if constexpr (constexpr int width = pack_width<T, In...>(); Rank > 1 && width > 1) {
    if ((has_packed_rows<width>(order, 0, 0, out) && ... &&
         (order.strides[K + 1][0] == 0 || has_packed_rows<width>(order, K + 1, 0, in)))) {
      return transform_packed_rows(order, grid, inputs, out, f, in...);
    }
  }
  if constexpr (Count > 1) {
    const auto [chosen, long_axis] = choose_loop(order, inputs, out, in...);
    if constexpr (fits_tiles<Rank, In...>) {
      if (chosen == loop::tiles) {
        return transform_tiles(order, grid, inputs, out + order.starts[0], f, in + order.starts[K + 1]...);
      }
    }
    if (chosen != loop::direct) {
#pragma unroll
      for (int r = 2; r < Rank; ++r) {
        order.swap_if(r == long_axis, 1, r);
      }
      if constexpr (fits_cells<Rank, T, In...>) {
        if (chosen == loop::cells) {
          return transform_cells(order, grid, inputs, out, f, in...);
        }
      }
      if constexpr (fits_skewed<Rank, T, In...>) {
        if (chosen == loop::skewed) {
          return transform_skewed(order, grid, out, f, in...);
        }
      }
      if constexpr (fits_squares<Rank, T>) {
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
  detail::subgrid grid(count, 8);
  if (grid.blocks > 1024 && (detail::looks_tiled(out, in) || ...)) { // A small grid has few idle blocks.
    grid.limit_to(detail::planning_blocks(4));
  }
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
