// transform_reduce over some of the axes. The output is broadcast, and sorted and cut as one more input is.
#pragma once

#include <cuda_mdspan/detail/algorithms/reduce_tiles.cuh>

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

// Where at most one short axis is reduced, a thread does all of that for a batch of outputs. Returns false,
// having done nothing, otherwise. The output is the last array.
template <int Rank, int Count, cuda::std::size_t... K, class T, class Op, class F, class... In>
CUDA_MDSPAN_INLINE bool reduce_short_axis(axes<Rank, Count> order, const subgrid& grid,
                                          cuda::std::index_sequence<K...>, T* out, T identity, Op& op, F& f,
                                          In*... in) {
  constexpr int size = Rank > 3 ? 2 : Rank > 2 ? 3 : 4, longest = 12;
  int length = 1, steps[Count]{}, reduced = 0;
#pragma unroll
  for (int r = 0; r < Rank; ++r) {
    if (order.strides[Count - 1][r] == 0 && order.extents[r] > 1) {
      ++reduced, length = order.extents[r], order.extents[r] = 1;
      ((steps[K] = order.strides[K][r]), ...);
    }
  }
  if (reduced > 1 || length > longest) {
    return false;
  }
  visit_batches<size>(order, grid, [&](const batch<Count, size>& next) {
    const auto before = next.load(out, Count - 1);
    auto totals = next.template gather<T>(0, [&](int) { return identity; });
#pragma unroll 1
    for (int i = 0; i < length; ++i) {
      next.each(
          [&](int b, const In&... values) { totals.at[b] = op(totals.at[b], static_cast<T>(f(values...))); },
          next.load(in + i * steps[K], K)...);
    }
    bool is_done[size];
    next.each([&](int b) {
      is_done[b] = try_fold(out + next.offsets[Count - 1][b], before.at[b], totals.at[b], op);
    });
    next.each([&](int b) {
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
      check_identity(op, identity, totals.at[b]);
#endif
      if (!is_done[b]) {
        atomic_fold(out + next.offsets[Count - 1][b], totals.at[b], identity, op, thread_in_block());
      }
    });
  });
  return true;
}

template <class Out, class T, class Op, class F, cuda::std::size_t... K, class... In>
CUDA_MDSPAN_INLINE void reduce_axes(const subgrid& grid, const Out& out, Op& op, T identity, F& f,
                                    cuda::std::index_sequence<K...> inputs, const In&... in) {
  const auto small = [&](axes_of<In..., Out> order, const subgrid& part, element_of<In>*... from, T* to) {
    order.simplify();
    if (!reduce_short_axis(order, part, inputs, to, identity, op, f, from...)) {
      reduce_tiles(order, part, inputs, to + order.starts[sizeof...(In)], identity, op, f,
                   from + order.starts[K]...);
    }
  };
  const auto single = [&](const element_of<In>&... values, T& total) {
    atomic_fold(&total, static_cast<T>(f(values...)), identity, op, thread_in_block());
  };
  visit_boxes(grid, small, single, in..., out);
}

} // namespace cuda_mdspan::detail
