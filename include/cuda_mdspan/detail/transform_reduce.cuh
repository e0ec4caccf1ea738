#pragma once

#include <cuda_mdspan/detail/traversal.cuh>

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
CUDA_MDSPAN_INLINE bool reduce_dense(count_t count, T& total, Op& op, F& f, Lead* lead, In*... in) {
  constexpr int width = pack_width<Lead, In...>(), batch = sizeof...(In) > 0 ? 2 : 4;
  const count_t head = head_length<width>(lead, count), packs = (count - head) / width;
  if (!(is_aligned<width>(lead + head) && ... && is_aligned<width>(in + head))) {
    return false;
  }
  const auto part = [&](count_t i) {
    return reduce_packs<width, T>(op, f, load_pack<width>(lead + head, i), load_pack<width>(in + head, i)...);
  };
  const count_t step = threads_in_grid();
  count_t i = thread_in_grid();
  for (; i + (batch - 1) * step < packs; i += batch * step) {
    T sum = part(i);
#pragma unroll
    for (int b = 1; b < batch; ++b) {
      sum = op(sum, part(i + b * step));
    }
    total = op(total, sum);
  }
#pragma unroll 1
  for (; i < packs; i += step) {
    total = op(total, part(i));
  }
  visit_ends(head, packs * width, count,
             [&](count_t j) { total = op(total, static_cast<T>(f(lead[j], in[j]...))); });
  return true;
}

template <class Digit, int Rank, int Count, cuda::std::size_t... K, class T, class Op, class F, class... In>
CUDA_MDSPAN_INLINE void reduce_strided(const axes<Rank, Count>& order, count_t count,
                                       cuda::std::index_sequence<K...>, T& total, Op& op, F& f, In*... in) {
  constexpr int batch = batch_size<Digit, In...>;
  odometer<Digit, Rank> at(order.extents, count, thread_in_grid(), threads_in_grid());
  const auto next = [&] {
    const T value = f(in[order.offset(K, at.digits)]...);
    at.advance();
    return value;
  };
  while (at.left >= batch) {
    T sum = next();
#pragma unroll
    for (int b = 1; b < batch; ++b) {
      sum = op(sum, next());
    }
    total = op(total, sum);
  }
#pragma unroll 1
  while (at.left) {
    total = op(total, next());
  }
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class Op, class F, class... In>
CUDA_MDSPAN_INLINE void reduce_any(axes<Rank, Count> order, count_t count,
                                   cuda::std::index_sequence<K...> inputs, T& total, Op& op, F& f,
                                   In*... in) {
  if (!order.is_dense()) {
    order.simplify();
  }
  ((in += order.starts[K]), ...);
  if (order.is_dense() && reduce_dense(count, total, op, f, in...)) {
    return;
  }
  return order.is_small(count) ? reduce_strided<unsigned>(order, count, inputs, total, op, f, in...)
                               : reduce_strided<count_t>(order, count, inputs, total, op, f, in...);
}

// The block's result, in its first thread.
template <class T, class Op>
CUDA_MDSPAN_INLINE T reduce_block(T total, Op& op) {
  constexpr unsigned fan_in = 8;
  T* partials = static_cast<T*>(scratch());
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
// Here a block that finds the place taken carries off what is there, so that many merges run at once.
template <class T, class Op>
CUDA_MDSPAN_INLINE void deposit(T* target, T value, T identity, Op& op) {
  using word = cuda::std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
  word* place = reinterpret_cast<word*>(target);
  const word vacant = copy_bits<word>(identity);
  while (copy_bits<word>(value) != vacant && atomicCAS(place, vacant, copy_bits<word>(value)) != vacant) {
    value = op(copy_bits<T>(atomicExch(place, vacant)), value);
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
  T total = identity;
  detail::reduce_any(detail::axes_of<Lead, In...>(lead, in...), count,
                     cuda::std::index_sequence_for<Lead, In...>{}, total, op, f, detail::first_element(lead),
                     detail::first_element(in)...);
  total = detail::reduce_block(total, op);
  if (detail::thread_in_block() == 0) {
    detail::deposit(detail::first_element(out), total, identity, op);
  }
}

} // namespace cuda_mdspan
