// transform_reduce over some of the axes. The output is broadcast, and sorted and cut as one more input is.
#pragma once

#include <cuda_mdspan/detail/algorithms/reduce_strips.cuh>

namespace cuda_mdspan::detail {

// `out` with the extents of `lead`, as broadcasting gives it.
template <class Out, class Lead, cuda::std::size_t... Axes>
CUDA_MDSPAN_INLINE view<element_of<Out>, sizeof...(Axes)> broadcast(const Out& out, const Lead& lead,
                                                                    cuda::std::index_sequence<Axes...>) {
  using result = view<element_of<Out>, sizeof...(Axes)>;
  using index = typename result::index_type;
  const typename result::extents_type extents(out.extent(Axes) == 1 ? index(lead.extent(Axes))
                                                                    : index(out.extent(Axes))...);
  return {
      count_indices(out) ? first_element(out) : nullptr,
      typename result::mapping_type(extents, {index(out.extent(Axes) == 1 ? 0 : stride_of(out, Axes))...})};
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class Op, class F, class... In>
CUDA_MDSPAN_INLINE void reduce_box_along(axes<Rank, Count> order, const subgrid& grid,
                                         cuda::std::index_sequence<K...> inputs, T* out, T identity, Op& op,
                                         F& f, In*... in) {
  constexpr int along = pack_width<In...>(), across = pack_width<T, In...>();
  // A variant can answer these, but only before the axes are sorted.
  order.bring_unit_axis(0, 0);
  const bool has_packs_along = (has_packed_rows<along>(order, K, 0, in) && ...);
  const bool has_packs_across = (has_packed_rows<across>(order, K, 0, in) && ...);
  bool is_short = true;
#pragma unroll
  for (int r = 0; r < Rank; ++r) {
    is_short &= !(order.extents[r] > threshold::short_line && order.strides[Count - 1][r] == 0);
  }
  order.simplify();
  if constexpr (loops<T>::has_all) {
    auto kept = order;
    const reduced_axis<Count> line(kept);
    if (is_short && line.length <= threshold::short_line && reduced_axis<Count>(kept).length == 1) {
      return reduce_short_lines(kept, line, grid, inputs, out, identity, op, f, in...);
    }
    const bool is_along = order.strides[Count - 1][0] == 0;
    if constexpr (along > 1) {
      const bool has_long_rows = Count == 2 && ((alignof(In) == sizeof(In)) && ...) &&
                                 order.strides[0][0] == 1 &&
                                 order.extents[0] >= threshold::ragged_row * along;
      if (is_along && (has_packs_along || has_long_rows)) {
        return reduce_strips<along, 1>(order, !has_packs_along, grid, inputs, out, identity, op, f, in...);
      }
    }
    // With any other `op`, blocks would hold each other up in folding so many outputs.
    if constexpr (across > 1) {
      if (loops<T>::only_add() && loops<T>::may_pack() && !is_along && has_packs_across) {
        return reduce_strips<across, across>(order, false, grid, inputs, out, identity, op, f, in...);
      }
    }
  }
  reduce_strips<1, 1>(order, false, grid, inputs, out, identity, op, f, in...);
}

template <class Out, class T, class Op, class F, cuda::std::size_t... K, class... In>
CUDA_MDSPAN_INLINE void reduce_axes(const subgrid& grid, bool is_small, const Out& out, Op& op, T identity,
                                    F& f, cuda::std::index_sequence<K...> inputs, const In&... in) {
  const auto small = [&](axes_of<Out, In...> order, const subgrid& part, element_of<In>*... from, T* to) {
    reduce_box_along(order, part, inputs, to, identity, op, f, from...);
  };
  const auto single = [&](const element_of<In>&... values, T& total) {
    atomic_fold(&total, static_cast<T>(f(values...)), identity, op, thread_in_block());
  };
  visit_boxes(grid, is_small, small, single, in..., out);
}

} // namespace cuda_mdspan::detail
