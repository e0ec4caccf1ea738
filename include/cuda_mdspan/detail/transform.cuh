#pragma once

#include <cuda_mdspan/detail/traversal.cuh>

namespace cuda_mdspan {
namespace detail {

// Each loop below computes a batch of results before it stores any. That lets the loads be in flight
// together, and is safe because an input is either the output itself or apart from it.

template <int Width, class T, class F, class... Packs>
CUDA_MDSPAN_INLINE pack<T, Width> apply_to_packs(F& f, const Packs... in) {
  pack<T, Width> result;
#pragma unroll
  for (int i = 0; i < Width; ++i) {
    result.at[i] = f(in.at[i]...);
  }
  return result;
}

// Returns false, having done nothing, if the arrays cannot all be aligned at once.
template <class T, class F, class... In>
CUDA_MDSPAN_INLINE bool transform_dense(count_t count, T* out, F& f, In*... in) {
  constexpr int width = pack_width<T, In...>(), batch = sizeof...(In) > 1 ? 2 : 4;
  const count_t head = head_length<width>(out, count), packs = (count - head) / width;
  if (!(is_aligned<width>(out + head) && ... && is_aligned<width>(in + head))) {
    return false;
  }
  const unsigned threads = threads_in_block();
  const count_t step = threads_in_grid() * batch;
  for (count_t i = block_in_grid() * threads * batch + thread_in_block(); i < packs; i += step) {
    if (i + (batch - 1) * threads < packs) {
      pack<T, width> results[batch];
#pragma unroll
      for (int b = 0; b < batch; ++b) {
        results[b] = apply_to_packs<width, T>(f, load_pack<width>(in + head, i + b * threads)...);
      }
#pragma unroll
      for (int b = 0; b < batch; ++b) {
        store_pack(out + head, i + b * threads, results[b]);
      }
    } else {
#pragma unroll 1
      for (count_t j = i; j < packs; j += threads) {
        store_pack(out + head, j, apply_to_packs<width, T>(f, load_pack<width>(in + head, j)...));
      }
    }
  }
  visit_ends(head, packs * width, count, [&](count_t i) { out[i] = f(in[i]...); });
  return true;
}

template <class Digit, int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_strided(const axes<Rank, Count>& order, count_t count,
                                          cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  constexpr int batch = batch_size<Digit, In...>;
  odometer<Digit, Rank> at(order.extents, count, thread_in_grid(), threads_in_grid());
  while (at.left >= batch) {
    cuda::std::remove_cv_t<T> results[batch];
    cuda::std::make_signed_t<Digit> places[batch];
#pragma unroll
    for (int b = 0; b < batch; ++b, at.advance()) {
      results[b] = f(in[order.offset(K + 1, at.digits)]...);
      places[b] = order.offset(0, at.digits);
    }
#pragma unroll
    for (int b = 0; b < batch; ++b) {
      out[places[b]] = results[b];
    }
  }
#pragma unroll 1
  for (; at.left; at.advance()) {
    out[order.offset(0, at.digits)] = f(in[order.offset(K + 1, at.digits)]...);
  }
}

// A tile of results spans axis 0, along which the output is stored, and axis 1, along which an input is.
template <class T>
struct tile {
  static constexpr unsigned wide = sizeof(T) <= 8 ? 64 : 32, high = sizeof(T) <= 4 ? 64 : 32;
  // The padding spreads a column over all the banks of shared memory.
  cuda::std::remove_cv_t<T> at[wide][high + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
};

// Brings the axis that an input is stored along into place 1, if that is not axis 0 and a tile pays.
template <int Rank, int Count>
CUDA_MDSPAN_INLINE bool choose_tile_axis(axes<Rank, Count>& order) {
  constexpr long long shortest = 16;
  int best = 0;
#pragma unroll
  for (int k = 1; k < Count; ++k) {
    long long least = best == 0 ? magnitude(order.strides[k][0]) : 0;
#pragma unroll
    for (int r = 1; r < Rank; ++r) {
      const long long stride = magnitude(order.strides[k][r]);
      if (stride != 0 && stride < least && order.extents[r] >= shortest) {
        least = stride;
        best = r;
      }
    }
  }
  if (best == 0 || order.extents[0] < shortest) {
    return false;
  }
#pragma unroll
  for (int r = 2; r < Rank; ++r) {
    order.swap_if(r == best, 1, r);
  }
  return true;
}

template <class Digit, int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_tiled(const axes<Rank, Count>& order, cuda::std::index_sequence<K...>,
                                        T* out, F& f, In*... in) {
  using offset_t = cuda::std::make_signed_t<Digit>;
  constexpr unsigned wide = tile<T>::wide, high = tile<T>::high, batch = batch_size<Digit, In...>;
  tile<T>& results = *static_cast<tile<T>*>(scratch());
  const unsigned thread = thread_in_block(), threads = threads_in_block();

  long long tiles[Rank];
  count_t count = 1;
#pragma unroll
  for (int r = 0; r < Rank; ++r) {
    tiles[r] = r > 1 ? order.extents[r] : (order.extents[r] - 1) / (r == 0 ? wide : high) + 1;
    count *= tiles[r];
  }
  for (odometer<Digit, Rank> at(tiles, count, block_in_grid(), blocks_in_grid()); at.left; at.advance()) {
    Digit corner[Rank];
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      corner[r] = at.digits[r] * (r == 0 ? wide : r == 1 ? high : 1);
    }
    const Digit width = order.extents[0] - corner[0], height = order.extents[1] - corner[1];
    const Digit starts[]{Digit(order.offset(0, corner)), Digit(order.offset(K + 1, corner))...};
    const auto place = [&](int k, unsigned x, unsigned y) {
      return static_cast<offset_t>(starts[k] + x * Digit(order.strides[k][0]) +
                                   y * Digit(order.strides[k][1]));
    };

    unsigned i = thread;
    for (; i + (batch - 1) * threads < wide * high; i += batch * threads) {
      cuda::std::remove_cv_t<T> values[batch]{};
#pragma unroll
      for (unsigned b = 0; b < batch; ++b) {
        const unsigned x = (i + b * threads) / high, y = (i + b * threads) % high;
        if (x < width && y < height) {
          values[b] = f(in[place(K + 1, x, y)]...);
        }
      }
#pragma unroll
      for (unsigned b = 0; b < batch; ++b) {
        results.at[(i + b * threads) / high][(i + b * threads) % high] = values[b];
      }
    }
#pragma unroll 1
    for (; i < wide * high; i += threads) {
      if (const unsigned x = i / high, y = i % high; x < width && y < height) {
        results.at[x][y] = f(in[place(K + 1, x, y)]...);
      }
    }
    __syncthreads();
#pragma unroll 4
    for (i = thread; i < wide * high; i += threads) {
      if (const unsigned x = i % wide, y = i / wide; x < width && y < height) {
        out[place(0, x, y)] = results.at[x][y];
      }
    }
    __syncthreads();
  }
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_any(axes<Rank, Count> order, count_t count,
                                      cuda::std::index_sequence<K...> inputs, T* out, F& f, In*... in) {
  // The usual case should not pay for the sorting.
  if (!order.is_dense()) {
    order.simplify();
  }
  out += order.starts[0];
  ((in += order.starts[K + 1]), ...);
  if (order.is_dense() && transform_dense(count, out, f, in...)) {
    return;
  }
  const bool is_small = order.is_small(count);
  if constexpr (Rank > 1 && Count > 1 && sizeof(tile<T>) <= scratch_bytes && alignof(T) <= 16) {
    if (choose_tile_axis(order)) {
      return is_small ? transform_tiled<unsigned>(order, inputs, out, f, in...)
                      : transform_tiled<count_t>(order, inputs, out, f, in...);
    }
  }
  return is_small ? transform_strided<unsigned>(order, count, inputs, out, f, in...)
                  : transform_strided<count_t>(order, count, inputs, out, f, in...);
}

} // namespace detail

/// out(i...) = f(in(i...)...) for every index, in the order that suits the arrays' strides.
///
/// Every thread of the launch must call it, with the same arrays. All have the same extents, and each
/// input is either `out` itself or apart from it.
template <class Out, class F, class... In>
CUDA_MDSPAN_INLINE void transform(const Out& out, F f, const In&... in) {
  static_assert(!cuda::std::is_const_v<typename Out::element_type>,
                "the output's elements must not be const");
  detail::require_same_extents(out, in...);
  if (const detail::count_t count = detail::count_indices(out.extents())) {
    detail::transform_any(detail::axes_of<Out, In...>(out, in...), count,
                          cuda::std::index_sequence_for<In...>{}, detail::first_element(out), f,
                          detail::first_element(in)...);
  }
}

} // namespace cuda_mdspan
