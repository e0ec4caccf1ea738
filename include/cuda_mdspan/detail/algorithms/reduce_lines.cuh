// What reductions along axes share, and the loop for a short one. The output is the last array.
#pragma once

#include <cuda_mdspan/detail/algorithms/fold.cuh>
#include <cuda_mdspan/detail/algorithms/traversal.cuh>

namespace cuda_mdspan::detail {

// The fastest of the axes that are reduced, which is taken out of `order`. If there is none, its length is 1.
template <int Count>
struct reduced_axis {
  int length = 1, strides[Count]{};
  bool is_first = true; // Whether it is faster than every axis that is kept.

  template <int Rank>
  CUDA_MDSPAN_INLINE explicit reduced_axis(axes<Rank, Count>& order) {
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      is_first &= length != 1 || order.strides[Count - 1][r] == 0;
      if (length == 1 && order.strides[Count - 1][r] == 0 && order.extents[r] != 1) {
        length = order.extents[r], order.extents[r] = 1;
#pragma unroll
        for (int k = 0; k < Count; ++k) {
          strides[k] = order.strides[k][r];
        }
      }
    }
  }
};

// What the outputs hold, unless folding has no use for that.
template <int Count, int Size, class T>
CUDA_MDSPAN_INLINE auto load_outputs(const batch<Count, Size>& places, T* out, T identity) {
  return places.template gather<T>(Count - 1,
                                   [&](int offset) { return loops<T>::only_add() ? identity : out[offset]; });
}

// Folds a batch of totals into the outputs, which held `before` a while ago. One attempt does where nothing
// else writes there. All are made before any is waited for.
template <int Count, int Size, class T, class Op>
CUDA_MDSPAN_INLINE void fold_batch(batch<Count, Size> left, T* out, T (&before)[Size],
                                   const T (&totals)[Size], T identity, Op& op) {
  const int (&offsets)[Size] = left.offsets[Count - 1];
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
  left.each([&](int b) { check_identity(op, identity, totals[b]); });
#endif
#pragma unroll 1
  for (int attempt = 0; attempt < 2 && !loops<T>::only_add(); ++attempt) {
    left.each([&](int b) { left.exists[b] = !try_fold(out + offsets[b], before[b], totals[b], op); });
  }
  left.each([&](int b) {
    atomic_fold(out + offsets[b], totals[b], identity, op, blockIdx.x + thread_in_block() / warp);
  });
}

// A thread does all of a short axis for a batch of outputs.
template <int Rank, int Count, cuda::std::size_t... K, class T, class Op, class F, class... In>
CUDA_MDSPAN_INLINE void reduce_short_lines(const axes<Rank, Count>& kept, const reduced_axis<Count>& line,
                                           const subgrid& grid, cuda::std::index_sequence<K...>, T* out,
                                           T identity, Op& op, F& f, In*... in) {
  constexpr int size = Rank > 2 ? threshold::short_lines / 2 : threshold::short_lines;
  visit_batches<size>(kept, grid, [&](const batch<Count, size>& next) {
    auto before = load_outputs(next, out, identity);
    auto totals = repeat(identity, cuda::std::make_index_sequence<size>{});
#pragma unroll 3
    for (int i = 0; i < line.length; ++i) {
      next.each(
          [&](int b, const In&... values) { totals.at[b] = op(totals.at[b], static_cast<T>(f(values...))); },
          next.load(in + i * line.strides[K], K)...);
    }
    fold_batch(next, out, before.at, totals.at, identity, op);
  });
}

} // namespace cuda_mdspan::detail
