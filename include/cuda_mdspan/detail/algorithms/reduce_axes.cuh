// transform_reduce over some of the axes. The output is broadcast, and sorted and cut as one more input is.
#pragma once

#include <cuda_mdspan/detail/algorithms/reduce_lines.cuh>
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

template <class Out, class T, class Op, class F, cuda::std::size_t... K, class... In>
CUDA_MDSPAN_INLINE void reduce_axes(const subgrid& grid, const Out& out, Op& op, T identity, F& f,
                                    cuda::std::index_sequence<K...> inputs, const In&... in) {
  const auto small = [&](axes_of<In..., Out> order, const subgrid& part, element_of<In>*... from, T* to) {
    order.simplify();
    if (!reduce_lines(order, part, inputs, to, identity, op, f, from...)) {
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
