// The loop that reduces along any axes. A block takes a strip of outputs, and all or part of what is reduced
// into them. That is a line and a second axis. Any further reduced axes count as kept, and atomics join their
// results.
#pragma once

#include <cuda_mdspan/detail/algorithms/reduce_lines.cuh>

namespace cuda_mdspan::detail {

// How a block's threads share a strip: `lanes` of them lie along the line, `groups` along the second axis,
// and `columns` along the outputs. Neighbouring threads get neighbours in memory.
struct strip_shape {
  unsigned lanes, groups, columns;
  unsigned lane, group, column; // This thread's. One that is left over is in no group.
  unsigned in_warp;             // So many lanes are neighbours in a warp.

  // `row` outputs lie side by side, and `run` are a long enough run of memory. The line has work for `wanted`
  // lanes.
  CUDA_MDSPAN_INLINE strip_shape(bool is_line_first, unsigned wanted, unsigned second_length,
                                 unsigned outputs, unsigned row, unsigned run) {
    const unsigned threads = threads_in_block(), thread = thread_in_block();
    if (is_line_first) {
      const int shift = lesser(bit_width(wanted - 1), bit_width(threads) - 1);
      lanes = 1 << shift, columns = lesser(threads >> shift, outputs);
      group = divide_small(thread >> shift, columns), groups = divide_small(threads >> shift, columns);
      lane = thread & (lanes - 1), column = (thread >> shift) - group * columns;
    } else {
      const unsigned unit = lesser(row < 2 * run ? row : run, threads), units = divide_small(threads, unit);
      lanes = lesser(wanted, units), columns = lesser(divide_small(units, lanes) * unit, outputs);
      group = divide_small(thread, lanes * columns), groups = divide_small(threads, lanes * columns);
      const unsigned part = divide_small(thread, columns);
      lane = part - group * lanes, column = thread - part * columns;
    }
    groups = lesser(groups, second_length);
    in_warp = is_line_first && threads % warp == 0 ? lesser(lanes, warp) : 1;
  }
};

// Joins what a strip's threads hold, and folds that into the outputs from `target` on, which lie `step`
// apart.
template <int Outputs, class T, class Op>
CUDA_MDSPAN_INLINE void fold_strip(const strip_shape& strip, bool exists, pack<T, Outputs> totals, T* out,
                                   int target, int step, T identity, Op& op) {
  const int shift = bit_width(strip.in_warp - 1);
  const unsigned part = strip.group * strip.lanes + strip.lane, parts = strip.groups * strip.lanes;
  batch<1, Outputs> results;
#pragma unroll
  for (int w = 0; w < Outputs; ++w) {
    results.offsets[0][w] = target + unsigned(step) * w, results.exists[w] = exists && part == 0;
  }
  auto before = load_outputs(results, out, identity);
  if constexpr (Outputs == 1) {
    totals.at[0] = reduce_lanes(totals.at[0], op, strip.in_warp);
  }
  const auto join = [&](const pack<T, Outputs>& a, const pack<T, Outputs>& b) {
    return apply_to_packs<Outputs, T>(op, a, b);
  };
  const unsigned place = part & (strip.in_warp - 1) ? ~0u : (part >> shift) * strip.columns + strip.column;
  totals = reduce_block(totals, join, place, parts >> shift, strip.columns);
  fold_batch(results, out, before.at, totals.at, identity, op);
  __syncwarp(); // Or the lanes that folded would go on alone.
}

// Loads packs that lie `step` elements apart. From the `count`th on it loads the same again, which costs less
// than leaving them out.
template <int Width, class T, cuda::std::size_t... Places>
CUDA_MDSPAN_INLINE cuda::std::array<pack<T, Width>, sizeof...(Places)>
load_steps(T* first, int step, int count, cuda::std::index_sequence<Places...>) {
  return {{load_pack<Width>(first + lesser(int{Places}, count - 1) * static_cast<long long>(step), 0)...}};
}

// Folds the first `count` of each input's packs into `totals`. Summing them on their own first keeps rounding
// errors small.
template <int Width, int Size, int Outputs, class T, class Op, class F, class... Loaded>
CUDA_MDSPAN_INLINE void reduce_steps(pack<T, Outputs>& totals, int count, Op& op, F& f, const Loaded... in) {
  const auto part = [&](int b) -> pack<T, Outputs> {
    if constexpr (Outputs == 1) {
      return {reduce_packs<Width, T>(op, f, in[b]...)};
    } else {
      return apply_to_packs<Width, T>(f, in[b]...);
    }
  };
#ifdef __CUDA_ARCH__
  // No load moves past this. To spare registers, the assembler would wait for some before it starts the rest.
  if constexpr (loops<T>::has_all) {
    __syncwarp(__activemask());
  }
#endif
  pack<T, Outputs> sum = part(0);
#pragma unroll
  for (int b = 1; b < Size; ++b) {
    if (b < count) {
      sum = apply_to_packs<Outputs, T>(op, sum, part(b));
    }
  }
  totals = apply_to_packs<Outputs, T>(op, totals, sum);
}

// Axis 0 is loaded in packs of `Width`. If each has one output, they lie along the line. A ragged one may
// begin and end with single elements.
template <int Width, int Outputs, int Rank, int Count, cuda::std::size_t... K, class T, class Op, class F,
          class... In>
CUDA_MDSPAN_INLINE void reduce_strips(axes<Rank, Count> kept, bool is_ragged, const subgrid& grid,
                                      cuda::std::index_sequence<K...>, T* out, T identity, Op& op, F& f,
                                      In*... in) {
  constexpr int along = Width / Outputs, bytes = Width * (sizeof(In) + ...);
  constexpr int most = threshold::line_loads /
                       (!loops<T>::has_all && Rank > 2   ? 4
                        : !loops<T>::has_all || Rank > 4 ? 2
                                                         : 1) /
                       sizeof...(In),
                fitting = threshold::line_bytes / bytes;
  constexpr int size = most < 1 || fitting < 1 ? 1 : most < fitting ? most : fitting;
  const auto convert = [&](const In&... values) { return static_cast<T>(f(values...)); };
  const int step_in_pack = kept.strides[Count - 1][0];
  kept.count_in_packs(Outputs);
  reduced_axis<Count> line(kept), second(kept);
  if (along == 1 && line.length < size && second.length > line.length) {
    cuda::std::swap(line, second);
  }
  const unsigned outputs = kept.count(), length = line.length, batches = divide_up(length / along, size);
  const strip_shape strip(along > 1 || (Outputs == 1 && line.is_first), batches, second.length, outputs,
                          kept.extents[0] > 1 ? kept.extents[0] : outputs,
                          greater(threshold::strip_bytes / bytes, 8));

  // A piece is one batch for each thread. Where blocks outnumber strips, each takes some of a strip's pieces.
  const unsigned rounds = divide_up(second.length, strip.groups),
                 pieces = divide_up(batches, strip.lanes) * rounds;
  const unsigned strips = divide_up(outputs, strip.columns), turn = divide_small(grid.block, strips);
  const unsigned share = divide_up(pieces, greater(divide_small(grid.blocks, strips), 1u)),
                 first = turn * share;
  if (first >= pieces) {
    return;
  }
  const unsigned first_i = first / rounds * size * strip.lanes + strip.lane,
                 first_j = first % rounds * strip.groups;
  const unsigned taken = lesser(share, pieces - first);
#pragma unroll 1
  for (unsigned number = grid.block - turn * strips; number < strips; number += grid.blocks) {
    const auto at = kept.position_of(number * strip.columns + strip.column);
    const bool exists = at.index[Rank - 1] < unsigned(kept.extents[Rank - 1]) && strip.group < strip.groups;
    const int target = kept.offset(Count - 1, at.index);
    const unsigned offsets[]{kept.offset(K, at.index) + strip.group * second.strides[K]...};
    auto totals = repeat(identity, cuda::std::make_index_sequence<Outputs>{});

    // Takes a batch from the `i`th pack of a line on.
    const auto reduce_piece = [&](unsigned i, In*... from) {
      const unsigned head = is_ragged ? lesser((head_length<along>(from) | ...), length) : 0,
                     packs = (length - head) / along;
      const auto reduce = [&](int count) {
        reduce_steps<Width, size>(totals, count, op, convert,
                                  load_steps<Width>(from + head + int(i * along * line.strides[K]),
                                                    unforeseen(strip.lanes * along * line.strides[K]), count,
                                                    cuda::std::make_index_sequence<size>{})...);
      };
      if (Width == 1 && i + (size - 1) * strip.lanes < packs) { // Single loads feel the cost of a count.
        reduce(size);
      } else if (i < packs) {
        reduce(divide_small_up(lesser(packs - i, size * strip.lanes), strip.lanes));
      }
#pragma unroll 1
      for (unsigned end = i; is_ragged && i == strip.lane && end < length - packs * along;
           end += strip.lanes) {
        totals.at[0] = op(totals.at[0], convert(from[end < head ? end : end + packs * along]...));
      }
    };
#pragma unroll 1
    for (unsigned left = exists ? taken : 0, i = first_i, j = first_j; left > 0; --left) {
      if (j + strip.group < unsigned(second.length)) {
        reduce_piece(i, in + int(offsets[K] + j * second.strides[K])...);
      }
      if ((j += strip.groups) >= unsigned(second.length)) {
        j = 0, i += size * strip.lanes;
      }
    }
    fold_strip(strip, exists, totals, out, target, step_in_pack, identity, op);
  }
}

} // namespace cuda_mdspan::detail
