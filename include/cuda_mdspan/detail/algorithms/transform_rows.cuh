// transform in the output's order, with nothing kept in shared memory.
//
// Each loop loads a batch before it stores any of it. That is safe because an input is either the output
// itself or apart from it.
#pragma once

#include <cuda_mdspan/detail/algorithms/traversal.cuh>

namespace cuda_mdspan::detail {

// For arrays that align together.
template <class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_dense(unsigned count, const subgrid& grid, T* out, F& f, In*... in) {
  constexpr int width = pack_width<T, In...>(), size = threshold::row_packs;
  const unsigned head = lesser(head_length<width>(out), count), packs = (count - head) / width;
  const auto result = [&](count_t i) {
    return apply_to_packs<width, T>(f, load_pack<width>(in + head, i)...);
  };
  const auto whole = [&](count_t i, unsigned step) {
    pack<T, width> results[size];
#pragma unroll
    for (int b = 0; b < size; ++b) {
      results[b] = result(i + b * step);
    }
#pragma unroll
    for (int b = 0; b < size; ++b) {
      store_pack(out + head, i + b * step, results[b]);
    }
  };
  visit_packs<size>(packs, grid, whole, [&](unsigned i) { store_pack(out + head, i, result(i)); });
  visit_ends(head, packs * width, count, grid, [&](unsigned i) { out[i] = f(in[i]...); });
}

// For arrays whose rows are whole packs, or in an input repeat one element.
template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_packed_rows(axes<Rank, Count> order, const subgrid& grid,
                                              cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  constexpr int width = pack_width<T, In...>(), size = threshold::row_packs;
  if (!order.template is_dense<1>()) {
    order.template sort<1>();
  }
  order.count_in_packs(width);
  visit_batches<size>(order, grid, [&](const batch<Count, size>& next) {
    next.each(
        [&](int b, const pack<In, width>&... values) {
          store_pack(out + next.offsets[0][b], 0, apply_to_packs<width, T>(f, values...));
        },
        next.template load_packs<width>(in, K + 1, order.strides[K + 1][0] == 0)...);
  });
}

// How many elements of a row each thread has in flight.
template <int Rank, class... In>
inline constexpr int row_batch_size =
    sizeof...(In) > 1 && ((sizeof(In) == 1) && ...) ? 6 : batch_size<Rank - 1, In...>;

// Narrow elements cost more in arithmetic than in memory, so for them half a batch pays.
template <class... In, int Rank, int Count>
CUDA_MDSPAN_INLINE bool has_long_rows(const axes<Rank, Count>& order) {
  return order.strides[0][0] == 1 &&
         order.extents[0] >= int{are_narrow<In...> ? warp / 2 : warp} * row_batch_size<Rank, In...> &&
         threads_in_block() % warp == 0;
}

// A warp takes a piece of a long row at a time. The pieces are cut where the cache lines of `out` are, so
// that no sector is written in two parts.
template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_long_rows(const axes<Rank, Count>& order, const subgrid& grid,
                                            cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  constexpr int size = row_batch_size<Rank, In...>;
  constexpr unsigned line = sizeof(T) <= 4 ? warp : sizeof(T) <= 8 ? 16 : 8, piece = warp * size;
  const unsigned length = order.extents[0], phase = reinterpret_cast<cuda::std::uintptr_t>(out) / sizeof(T);
  unsigned sizes[Rank];
#pragma unroll
  for (int r = 0; r < Rank; ++r) {
    sizes[r] = r == 0 ? (length + line + piece - 2) / piece : order.extents[r];
  }
  const index_space<unsigned, Rank> pieces(sizes);
  const unsigned lane = thread_in_block() % warp;
  // A batch of narrow elements is too few bytes in flight, unless the cache holds the whole job.
  const bool prefetches = are_narrow<In...> && order.count() >= threshold::cached_elements;
  const auto step = pieces.unravel(grid.threads() / warp);
#pragma unroll 1
  for (auto coming = pieces.unravel(grid.thread() / warp); pieces.is_inside(coming);) {
    auto at = coming;
    at.index[0] = 0;
    // Before the row's start this wraps, and so is past its end.
    at.index[0] = coming.index[0] * piece + lane - (phase + order.offset(0, at.index)) % line;
    batch<1, size> next;
#pragma unroll
    for (int b = 0; b < size; ++b) {
      next.offsets[0][b] = b * warp;
      next.exists[b] = b == 0 ? at.index[0] < length : int(length - at.index[0]) > b * int{warp};
    }
    pieces.advance(coming, step);
    if (auto ahead = coming; prefetches && pieces.is_inside(ahead)) {
      ahead.index[0] = lesser(ahead.index[0] * piece + lane * size, length - 1);
      ((magnitude(order.strides[K + 1][0]) == 1 ? prefetch_line(in + order.offset(K + 1, ahead.index))
                                                : void()),
       ...);
    }
    T* to = out + order.offset(0, at.index);
    next.each([&](int b, const In&... value) { to[b * warp] = f(value...); },
              next.load_row(in, order.offset(K + 1, at.index), order.strides[K + 1][0])...);
  }
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_batches(const axes<Rank, Count>& order, const subgrid& grid,
                                          cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  constexpr int size = batch_size<Rank, In...>;
  visit_batches<size>(order, grid, [&](const batch<Count, size>& next) {
    next.each([&](int b, const In&... value) { out[next.offsets[0][b]] = f(value...); },
              next.load(in, K + 1)...);
  });
}

} // namespace cuda_mdspan::detail
