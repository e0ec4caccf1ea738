#pragma once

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
  constexpr int size = batch_size<In...>;
  visit_batches<size>(order, grid, [&](const batch<Count, size>& next) {
    next.each([&](int, const In&... value) { total = op(total, static_cast<T>(f(value...))); },
              next.load(in, K)...);
  });
}

// Every block ends with atomics on one address, so only a few thousand take part. They are spread over
// the grid, so that the idle ones come and go while others work.
CUDA_MDSPAN_INLINE subgrid reduction_subgrid(count_t count) {
  subgrid grid(count, 64);
  const int shift = bit_width((grid.blocks - 1) >> 12);
  const bool is_chosen = (grid.block >> shift << shift) == grid.block;
  grid.blocks = ((grid.blocks - 1) >> shift) + 1;
  grid.block = is_chosen ? grid.block >> shift : grid.blocks;
  return grid;
}

// The block's result, in its first thread.
template <class T, class Op>
CUDA_MDSPAN_INLINE T reduce_block(T total, Op& op) {
  constexpr unsigned fan_in = 8;
  T* partials = static_cast<T*>(shared_storage());
  const unsigned thread = thread_in_block();
  for (unsigned live = threads_in_block(); live > 1;) {
    const unsigned survivors = (live + fan_in - 1) / fan_in;
    if (thread < live) {
      partials[thread] = total;
    }
    __syncthreads();
    for (unsigned other = thread + survivors; thread < survivors && other < live; other += survivors) {
      total = op(total, partials[other]);
    }
    __syncthreads();
    live = survivors;
  }
  return total;
}

template <class To, class From>
CUDA_MDSPAN_INLINE To copy_bits(const From& from) {
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

// Folds `value` into `*target`. In a compare-and-swap loop only one block at a time would get through.
// Here a block either puts its value in, if the place is vacant, or carries off what is there, so that many
// merges run at once. It tosses a coin for which, since blocks that act in step would get nowhere.
template <class T, class Op>
CUDA_MDSPAN_INLINE void atomic_fold(T* target, T value, T identity, Op& op, unsigned coin) {
  using word = cuda::std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
  word* place = reinterpret_cast<word*>(target);
  const word vacant = copy_bits<word>(identity);
  while (copy_bits<word>(value) != vacant) {
    coin = coin * 2654435761u + 2654435761u; // A generator of full period, so both sides come up.
    if (coin >> 31) {
      value = op(copy_bits<T>(atomicExch(place, vacant)), value);
    } else if (atomicCAS(place, vacant, copy_bits<word>(value)) == vacant) {
      return;
    }
  }
}

} // namespace detail

/// out() = op(out(), the reduction of f(in(i...)...) over every index). `out` has rank 0.
///
/// Every thread of the launch must call it, with the same arrays, whose extents are all the same. `op` is
/// associative and commutative, and `identity` leaves its other operand unchanged. The result is complete
/// when the kernel has ended.
template <class Out, class Op, class F, class Lead, class... In>
CUDA_MDSPAN_INLINE void transform_reduce(const Out& out, Op op, typename Out::value_type identity, F f,
                                         const Lead& lead, const In&... in) {
  using T = typename Out::value_type;
  static_assert(Out::rank() == 0, "the output of a reduction has rank 0");
  static_assert((sizeof(T) == 4 || sizeof(T) == 8) && alignof(T) == sizeof(T),
                "the result of a reduction has 4 or 8 bytes, and is aligned to its size");
  detail::require_same_extents(lead, in...);
  const detail::count_t count = detail::count_indices(lead.extents());
  if (count == 0) {
    return;
  }
  const detail::subgrid grid = detail::reduction_subgrid(count);
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
  detail::check_reduction(grid, count, out, lead, in...);
#endif
  if (!grid.has_this_block()) {
    return;
  }
  T total = identity;
  const auto small = [&](detail::axes_of<Lead, In...> order, const detail::subgrid& part,
                         detail::element_of<Lead>* first, detail::element_of<In>*... rest) {
    detail::reduce_box(order, part, cuda::std::index_sequence_for<Lead, In...>{}, total, op, f, first,
                       rest...);
  };
  const auto single = [&](const detail::element_of<Lead>& first, const detail::element_of<In>&... rest) {
    total = op(total, static_cast<T>(f(first, rest...)));
  };
  detail::visit_boxes(grid, small, single, lead, in...);
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
  detail::check_identity(op, identity, total);
#endif
  total = detail::reduce_block(total, op);
  if (detail::thread_in_block() == 0) {
    detail::atomic_fold(detail::first_element(out), total, identity, op, static_cast<unsigned>(grid.block));
  }
}

} // namespace cuda_mdspan
