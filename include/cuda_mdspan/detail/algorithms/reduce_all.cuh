// transform_reduce over all axes. Each thread keeps one total.
#pragma once

#include <cuda_mdspan/detail/algorithms/fold.cuh>
#include <cuda_mdspan/detail/algorithms/traversal.cuh>

namespace cuda_mdspan::detail {

// For arrays that align together.
template <class T, class Op, class F, class Lead, class... In>
CUDA_MDSPAN_INLINE void reduce_dense(unsigned count, const subgrid& grid, T& total, Op& op, F& f, Lead* lead,
                                     In*... in) {
  constexpr int width = pack_width<Lead, In...>(), size = sizeof...(In) > 0 ? 2 : 8;
  const unsigned head = lesser(head_length<width>(lead), count), packs = (count - head) / width;
  const auto part = [&](count_t i) {
    return reduce_packs<width, T>(op, f, load_pack<width>(lead + head, i), load_pack<width>(in + head, i)...);
  };
  const auto whole = [&](count_t i, unsigned step) {
    T sum = part(i);
#pragma unroll
    for (int b = 1; b < size; ++b) {
      sum = op(sum, part(i + b * step));
    }
    total = op(total, sum);
  };
  visit_packs<size>(packs, grid, whole, [&](unsigned i) { total = op(total, part(i)); });
  visit_ends(head, packs * width, count, grid,
             [&](unsigned j) { total = op(total, static_cast<T>(f(lead[j], in[j]...))); });
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class Op, class F, class... In>
CUDA_MDSPAN_INLINE void reduce_box(axes<Rank, Count> order, const subgrid& grid,
                                   cuda::std::index_sequence<K...>, T& total, Op& op, F& f, In*... in) {
  if (!order.is_dense()) {
    order.simplify();
  }
  if (order.is_dense() && align_together(in + order.starts[K]...)) {
    return reduce_dense(order.count(), grid, total, op, f, in + order.starts[K]...);
  }
  constexpr int size = batch_size<1, In...>;
  visit_batches<size>(order, grid, [&](const batch<Count, size>& next) {
    next.each([&](int, const In&... value) { total = op(total, static_cast<T>(f(value...))); },
              next.load(in, K)...);
  });
}

template <class Out, class T, class Op, class F, class Lead, class... In>
CUDA_MDSPAN_INLINE void reduce_all(const subgrid& grid, bool is_small, const Out& out, Op& op, T identity,
                                   F& f, const Lead& lead, const In&... in) {
  T total = identity;
  const auto small = [&](axes_of<Lead, In...> order, const subgrid& part, element_of<Lead>* first,
                         element_of<In>*... rest) {
    reduce_box(order, part, cuda::std::index_sequence_for<Lead, In...>{}, total, op, f, first, rest...);
  };
  const auto single = [&](const element_of<Lead>& first, const element_of<In>&... rest) {
    total = op(total, static_cast<T>(f(first, rest...)));
  };
  visit_boxes(grid, is_small, small, single, lead, in...);
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
  check_identity(op, identity, total);
#endif
  total = reduce_block(total, op, thread_in_block(), threads_in_block(), 1);
  if (thread_in_block() == 0) {
    atomic_fold(first_element(out), total, identity, op, grid.block);
  }
}

} // namespace cuda_mdspan::detail
