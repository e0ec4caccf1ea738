// Reductions along one axis, with nothing kept in shared memory. The output is the last array.
#pragma once

#include <cuda_mdspan/detail/algorithms/fold.cuh>
#include <cuda_mdspan/detail/algorithms/traversal.cuh>

namespace cuda_mdspan::detail {

// The fastest of the axes that are reduced, which is taken out of `order`. If there is none, its length is 1.
template <int Count>
struct reduced_axis {
  int length = 1, strides[Count]{};
  bool is_first = false;

  template <int Rank>
  CUDA_MDSPAN_INLINE explicit reduced_axis(axes<Rank, Count>& order) {
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      if (length == 1 && order.strides[Count - 1][r] == 0 && order.extents[r] > 1) {
        length = order.extents[r], order.extents[r] = 1, is_first = r == 0;
#pragma unroll
        for (int k = 0; k < Count; ++k) {
          strides[k] = order.strides[k][r];
        }
      }
    }
  }
};

// A thread does all of a short axis for a batch of outputs.
template <int Rank, int Count, cuda::std::size_t... K, class T, class Op, class F, class... In>
CUDA_MDSPAN_INLINE void reduce_short_lines(const axes<Rank, Count>& kept, const reduced_axis<Count>& line,
                                           const subgrid& grid, cuda::std::index_sequence<K...>, T* out,
                                           T identity, Op& op, F& f, In*... in) {
  constexpr int size = Rank > 3 ? 2 : Rank > 2 ? 3 : 4;
  visit_batches<size>(kept, grid, [&](const batch<Count, size>& next) {
    const auto before = next.load(out, Count - 1);
    auto totals = next.template gather<T>(0, [&](int) { return identity; });
#pragma unroll 1
    for (int i = 0; i < line.length; ++i) {
      next.each(
          [&](int b, const In&... values) { totals.at[b] = op(totals.at[b], static_cast<T>(f(values...))); },
          next.template gather<cuda::std::remove_cv_t<In>>(
              K, [&](int offset) -> In& { return in[offset + i * line.strides[K]]; })...);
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
}

// Folds `count` elements of each input into `total`, `Size` at a time, and leaves the rest.
template <int Size, int Count, cuda::std::size_t... K, class T, class Op, class F, class... In>
CUDA_MDSPAN_INLINE void reduce_steps(int& count, const int (&steps)[Count], cuda::std::index_sequence<K...>,
                                     T& total, Op& op, F& f, unsigned (&offsets)[Count], In*... in) {
#pragma unroll 1
  for (; count >= Size; count -= Size) {
    T values[Size];
    [&](In*... from) {
#pragma unroll
      for (int b = 0; b < Size; ++b) {
        values[b] = static_cast<T>(f(*step_on(from, steps[K])...));
      }
    }(in + int(offsets[K])...);
    ((offsets[K] += unsigned{Size} * steps[K]), ...);
#pragma unroll
    for (int b = Size - 1; b > 0; --b) {
      values[b / 2] = op(values[b / 2], values[b]);
    }
    total = op(total, values[0]);
  }
}

// 1 << shift neighbouring threads share a line. A block's lines are a strip. Strips are cut into pieces of
// one batch for each thread, and these are shared out.
template <int Rank, int Count, cuda::std::size_t... K, class T, class Op, class F, class... In>
CUDA_MDSPAN_INLINE void reduce_long_lines(const axes<Rank, Count>& kept, const reduced_axis<Count>& line,
                                          int shift, const subgrid& grid,
                                          cuda::std::index_sequence<K...> inputs, T* out, T identity, Op& op,
                                          F& f, In*... in) {
  constexpr int size = sizeof...(In) == 1 && (sizeof(In) + ...) <= 4 && sizeof(T) == 4 ? 16
                       : (sizeof(In) + ...) <= 8                                       ? 8
                                                                                       : 4;
  const index_space<unsigned, Rank> lines(kept.extents);
  const unsigned lanes = 1 << shift, lane = thread_in_block() & (lanes - 1),
                 strip = threads_in_block() >> shift;
  const unsigned depth = divide_up(line.length, lanes * size);
  const int steps[]{int(lanes * line.strides[K])...};
  const block_share mine(divide_up(lines.count, strip) * depth, grid);
  const auto step = lines.unravel(strip);
  auto at = lines.unravel(mine.first / depth * strip + (thread_in_block() >> shift));
  unsigned done = mine.first % depth;
#pragma unroll 1
  for (int left = mine.end - mine.first; left > 0; left -= depth - done, done = 0, lines.advance(at, step)) {
    const unsigned first = done * size * lanes + lane;
    const bool exists = lines.is_inside(at), is_folder = exists && lane == 0;
    int count =
        exists ? lesser((line.length + lanes - 1 - first) >> shift, lesser<unsigned>(left, depth) * size) : 0;
    unsigned offsets[]{kept.offset(K, at.index) + first * line.strides[K]...};
    T total = identity;
    const T before = is_folder ? T(out[kept.offset(Count - 1, at.index)]) : identity;
    reduce_steps<size>(count, steps, inputs, total, op, f, offsets, in...);
    if constexpr (size > 4) {
      reduce_steps<4>(count, steps, inputs, total, op, f, offsets, in...);
    }
    reduce_steps<1>(count, steps, inputs, total, op, f, offsets, in...);
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
    check_identity(op, identity, total);
#endif
    total = reduce_lanes(total, op, lanes);
    T* target = out + kept.offset(Count - 1, at.index);
    if (is_folder && !try_fold(target, before, total, op)) {
      atomic_fold(target, total, identity, op, blockIdx.x);
    }
    __syncwarp(); // Or the lanes that folded would go on alone.
  }
}

} // namespace cuda_mdspan::detail
