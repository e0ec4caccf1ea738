#pragma once

#include <cuda_mdspan/detail/algorithms/reduce_tiles.cuh>
#include <cuda_mdspan/detail/algorithms/traversal.cuh>

namespace cuda_mdspan {
namespace detail {

template <int Width, class T, class Op, class F, class... Packs>
CUDA_MDSPAN_INLINE T reduce_packs(Op& op, F& f, const Packs... in) {
  T total = f(in.at[0]...);
#pragma unroll
  for (int i = 1; i < Width; ++i) {
    total = op(total, static_cast<T>(f(in.at[i]...)));
  }
  return total;
}

// Returns false, having done nothing, if the arrays cannot all be aligned at once.
template <class T, class Op, class F, class Lead, class... In>
CUDA_MDSPAN_INLINE bool reduce_dense(count_t count, const subgrid& grid, T& total, Op& op, F& f, Lead* lead,
                                     In*... in) {
  constexpr int width = pack_width<Lead, In...>(), size = sizeof...(In) > 0 ? 2 : 8;
  const count_t head = head_length<width>(lead, count), packs = (count - head) / width;
  if (!(is_aligned<width>(lead + head) && ... && is_aligned<width>(in + head))) {
    return false;
  }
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
  visit_packs<size>(packs, grid, whole, [&](count_t i) { total = op(total, part(i)); });
  visit_ends(head, packs * width, count, grid,
             [&](count_t j) { total = op(total, static_cast<T>(f(lead[j], in[j]...))); });
  return true;
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class Op, class F, class... In>
CUDA_MDSPAN_INLINE void reduce_box(axes<Rank, Count> order, const subgrid& grid,
                                   cuda::std::index_sequence<K...>, T& total, Op& op, F& f, In*... in) {
  if (!order.is_dense()) {
    order.simplify();
  }
  if (order.is_dense() && reduce_dense(order.count(), grid, total, op, f, in + order.starts[K]...)) {
    return;
  }
  constexpr int size = batch_size<1, In...>;
  visit_batches<size>(order, grid, [&](const batch<Count, size>& next) {
    next.each([&](int, const In&... value) { total = op(total, static_cast<T>(f(value...))); },
              next.load(in, K)...);
  });
}

template <class Out, class T, class Op, class F, class Lead, class... In>
CUDA_MDSPAN_INLINE void reduce_all(const subgrid& grid, const Out& out, Op& op, T identity, F& f,
                                   const Lead& lead, const In&... in) {
  T total = identity;
  const auto small = [&](axes_of<Lead, In...> order, const subgrid& part, element_of<Lead>* first,
                         element_of<In>*... rest) {
    reduce_box(order, part, cuda::std::index_sequence_for<Lead, In...>{}, total, op, f, first, rest...);
  };
  const auto single = [&](const element_of<Lead>& first, const element_of<In>&... rest) {
    total = op(total, static_cast<T>(f(first, rest...)));
  };
  visit_boxes(grid, small, single, lead, in...);
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
  check_identity(op, identity, total);
#endif
  total = reduce_block(total, op, threads_in_block(), 1);
  if (thread_in_block() == 0) {
    atomic_fold(first_element(out), total, identity, op, static_cast<unsigned>(grid.block));
  }
}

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

} // namespace detail

/// Folds f(in(i...)...) into `out` with `op`, for every index.
///
/// `out` has rank 0, or the inputs' rank with extent 1 on the axes to reduce. Its values take part, and are
/// complete when the kernel has ended. Every thread of the launch must call this, with the same arrays. `op`
/// is associative and commutative, and `identity` leaves its other operand unchanged.
template <class Out, class Op, class F, class Lead, class... In>
CUDA_MDSPAN_INLINE void transform_reduce(const Out& out, Op op, typename Out::value_type identity, F f,
                                         const Lead& lead, const In&... in) {
  using T = typename Out::value_type;
  static_assert(
      Out::rank() == 0 || Out::rank() == Lead::rank(),
      "the output of a reduction has rank 0, or the inputs' rank with extent 1 on the reduced axes");
  static_assert((sizeof(T) == 4 || sizeof(T) == 8) && alignof(T) == sizeof(T),
                "the result of a reduction has 4 or 8 bytes, and is aligned to its size");
  detail::require_same_extents(lead, in...);
  const auto totals = detail::broadcast(out, lead, cuda::std::make_index_sequence<Out::rank()>{});
  if constexpr (Out::rank() > 0) {
    detail::require_same_extents(totals, lead);
  }
  const detail::count_t count = detail::count_indices(lead);
  if (count == 0) {
    return;
  }
  // Blocks may end with atomics on the same few addresses, so only a few thousand take part.
  detail::subgrid grid(count, Out::rank() == 0 ? 64 : 16);
  if constexpr (Out::rank() == 0) {
    grid.thin_to(4096);
  } else {
    grid.limit_to(detail::planning_blocks(1));
  }
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
  detail::check_reduction(grid, count, totals, lead, in...);
#endif
  if (!grid.has_this_block()) {
    return;
  }
  if constexpr (Out::rank() == 0) {
    detail::reduce_all(grid, out, op, identity, f, lead, in...);
  } else {
    detail::reduce_axes(grid, totals, op, identity, f, cuda::std::index_sequence_for<Lead, In...>{}, lead,
                        in...);
  }
}

} // namespace cuda_mdspan
