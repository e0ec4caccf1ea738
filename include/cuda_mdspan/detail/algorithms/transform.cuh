// transform: from the arrays as they come to one of the loops.
#pragma once

#include <cuda_mdspan/detail/algorithms/transform_cells.cuh>
#include <cuda_mdspan/detail/algorithms/transform_choice.cuh>

namespace cuda_mdspan {
namespace detail {

// For simplified axes that allow no packs.
template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_singly(axes<Rank, Count> order, const subgrid& grid,
                                         cuda::std::index_sequence<K...> inputs, F& f, T* out, In*... in) {
  if constexpr (Count > 1) {
    const auto [chosen, long_axis] = choose_loop(order, inputs, out, in...);
    if constexpr (fits_tiles<Rank, T, In...>) {
      if (chosen == loop::tiles) {
        return transform_tiles(order, grid, inputs, out + order.starts[0], f, in + order.starts[K + 1]...);
      }
    }
    if (chosen != loop::direct) {
#pragma unroll
      for (int r = 2; r < Rank; ++r) {
        order.swap_if(r == long_axis, 1, r);
      }
      if constexpr (fits_words<Rank, T, In...>) {
        if (chosen == loop::words) {
          return transform_words(order, grid, inputs, out, f, in...);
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
  if constexpr (loops<T>::has_all) {
    if (has_long_rows<In...>(order)) {
      return transform_long_rows(order, grid, inputs, out, f, in...);
    }
  }
  transform_batches(order, grid, inputs, out, f, in...);
}

// The loops with packs are tried before the axes are sorted. So a variant that knows them to be aligned keeps
// one loop, and any other keeps those for its strides of 1.
template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_box(axes<Rank, Count> order, subgrid grid,
                                      cuda::std::index_sequence<K...> inputs, F& f, T* out, In*... in) {
  constexpr int width = pack_width<T, In...>();
  constexpr bool has_packs = loops<T>::has_all && Rank > 1 && width > 1;
  const auto test_rows = [&] {
    return has_packs && (has_packed_rows<width>(order, 0, 0, out) && ... &&
                         (order.strides[K + 1][0] == 0 || has_packed_rows<width>(order, K + 1, 0, in)));
  };
  order.bring_unit_axis(0, 0);
  if constexpr (has_packs && Count > 1) {
    constexpr int side = cell_side<T, In...>();
    using square = cell_shape<side, side>;
    using pixels = cell_shape<width, 3>;
    auto crossed = order;
    crossed.bring_unit_axis(1, 1);
    if (loops<T>::may_pack() && has_cells<square>(crossed, inputs, out, in...)) {
      return transform_cells<square>(crossed, order.template is_dense<1>(), grid, inputs, out, f, in...);
    }
    if constexpr (Count == 2) {
      if (loops<T>::may_pack() && has_cells<pixels>(crossed, inputs, out, in...)) {
        return transform_cells<pixels>(crossed, order.template is_dense<1>(), grid, inputs, out, f, in...);
      }
    }
  }
  bool has_rows = test_rows();
  if (!has_rows && !order.is_dense()) {
    if (loops<T>::has_all && grid.blocks > threshold::many_blocks &&
        (is_likely_tiled<In>(order, K + 1) || ...)) {
      grid.limit_to(blocks_of_waves(4));
      if (!grid.has_this_block()) {
        return;
      }
    }
    order.simplify();
    has_rows = test_rows();
  }
  if (order.is_dense() && align_together(out + order.starts[0], in + order.starts[K + 1]...)) {
    return transform_dense(order.count(), grid, out + order.starts[0], f, in + order.starts[K + 1]...);
  }
  if constexpr (has_packs) {
    if (has_rows) {
      return transform_packed_rows(order, grid, inputs, out, f, in...);
    }
  }
  transform_singly(order, grid, inputs, f, out, in...);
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
  detail::mark_shares<detail::threshold::transform_bytes_with_barriers>();
  const bool is_small = detail::are_small(out, in...);
  detail::require_same_extents(out, in...);
  const unsigned count = detail::count_for_grid(out, is_small);
  if (count == 0) {
    return;
  }
  const detail::subgrid grid(count, detail::threshold::transform_share);
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
  detail::check_transform(grid, detail::count_indices(out), out, in...);
#endif
  if (grid.has_this_block()) {
    const auto small = [&](detail::axes_of<Out, In...> order, const detail::subgrid& part, T* to,
                           detail::element_of<In>*... from) {
      detail::transform_box(order, part, cuda::std::index_sequence_for<In...>{}, f, to, from...);
    };
    const auto single = [&](T& result, const detail::element_of<In>&... value) { result = f(value...); };
    detail::visit_boxes(grid, is_small, small, single, out, in...);
  }
}

} // namespace cuda_mdspan
