// transform by way of tiles, for short axes and for elements too narrow to load one by one.
#pragma once

#include <cuda_mdspan/detail/algorithms/tiles.cuh>
#include <cuda_mdspan/detail/algorithms/traversal.cuh>

namespace cuda_mdspan::detail {

// The output's run takes a further axis only if it has at most so many positions without.
inline constexpr int longest_period = 160;

template <int Rank, int Count>
struct transform_plan : tiling<Rank, Count> {
  unsigned reciprocal; // Of the period of the output's run.
  int overlap;         // How many positions of that run two tiles share.
  // The inputs' slots for the positions of one period of the output's run, and for the rest of a word.
  short slots[Count - 1][(Rank > 1 ? longest_period : 1) + 3];
};

// Where the output's rows do not start on sectors, tiles overlap, and each row is handed from one tile to the
// next where one of its sectors ends. That does not pay if the overlap is large, or the rows are long.
template <int Rank, int Count, class T>
CUDA_MDSPAN_INLINE void skew_tiles(transform_plan<Rank, Count>& plan, T* out) {
  const auto& run = plan.arrays[0].run;
  auto& x = plan.axes[run.last];
  int starts = place_in_sector(out) | plan.positions(run);
#pragma unroll
  for (int r = 0; r < Rank; ++r) {
    starts |= r > run.last ? plan.stride(0, r) : 0;
  }
  const int overlap = divide_up(sector_length<T>, run.period);
  plan.overlap = 0;
  if (plan.arrays[0].stride == 1 && plan.is_cut(run.last) && starts % sector_length<T> != 0 &&
      4 * overlap <= x.span && plan.positions(run) * sizeof(T) <= 1024) {
    plan.overlap = overlap * run.period;
    x.step = x.span - overlap;
    x.tiles = divide_up(x.extent - overlap, x.step);
  }
}

// Tiles that share sectors should be taken at about the same time, while those are in the cache.
template <int Rank, int Count>
CUDA_MDSPAN_INLINE void order_tiles(transform_plan<Rank, Count>& plan) {
  const int a = plan.arrays[0].run.last, b = plan.arrays[Count - 1].run.last;
  const bool swaps = plan.axes[b].tiles < plan.axes[a].tiles;
  plan.number_along(swaps ? b : a);
  plan.number_along(swaps ? a : b);
#pragma unroll 1
  for (int r = 0; r < Rank; ++r) {
    plan.number_along(r);
  }
}

template <class... In, int Rank, int Count, class T>
CUDA_MDSPAN_INLINE void plan_transform(transform_plan<Rank, Count>& plan, const axes<Rank, Count>& order,
                                       T* out) {
  constexpr int side = sizeof(T) == 1 ? 192 : sizeof(T) == 2 ? 128 : sizeof(T) <= 4 ? 64 : 32;
  plan.start(order);
  fit_tile<In...>(plan, [&](int capacity) {
    plan.reset(capacity);
    plan.widen(plan.arrays[0].by_stride, side, sector_length<T>);
    int k = 0;
    (plan.widen(plan.arrays[++k].by_stride, capacity / side, sector_length<In>), ...);
    plan.widen(plan.arrays[0].by_stride, plan.all_positions, sector_length<T>);
  });
  plan.find_run(0, true, [](int length) { return length > longest_period; });
  plan.close(plan.arrays[0].run), plan.close(plan.arrays[0].rows);
  skew_tiles(plan, out);
  const auto& run = plan.arrays[0].run;
  // Eight threads store a sector, and a row has more only if each still gets eight words.
  const unsigned last_word = (run.period * plan.axes[run.last].step - 1) / word_length<T>;
  plan.arrays[0].lane_shift = lesser(greater(bit_width(last_word / 8), lesser(bit_width(last_word), 3)),
                                     bit_width(threads_in_block()) - 1);
  plan.reciprocal = reciprocal_of(run.period);
  order_tiles(plan);
}

template <class T, int Rank, int Count>
CUDA_MDSPAN_INLINE void fill_slots(transform_plan<Rank, Count>& plan) {
  const tile_walk<Rank, Count> run{plan, plan.tiles[0], plan.arrays[0].run};
#pragma unroll 1
  for (int i = thread_in_block(); i < run.along.period + word_length<T> - 1; i += threads_in_block()) {
    place<Count> at{};
    run.find(i, at);
#pragma unroll
    for (int k = 1; k < Count; ++k) {
      plan.slots[k - 1][i] = at.slots[k];
    }
  }
}

// Stores the whole words at i, i + step, ... of a row, and leaves i after them. result(i, w) is the element
// at position i + w.
template <class T, class Result>
CUDA_MDSPAN_INLINE void store_words(T* row, int& i, int step, int end, Result result) {
  constexpr int width = word_length<T>;
#pragma unroll 1
  for (T* to = row + i; i <= end - width; i += step, to += step) {
    if constexpr (width == 1) {
      *to = result(i, 0);
    } else {
      pack<T, width> word;
#pragma unroll
      for (int w = 0; w < width; ++w) {
        word.at[w] = result(i, w);
      }
      store_pack(to, 0, word);
    }
  }
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void store_tile(const transform_plan<Rank, Count>& plan,
                                   const typename transform_plan<Rank, Count>::tile& tile,
                                   cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  constexpr int width = word_length<T>, sector = sector_length<T>;
  const auto& run = plan.arrays[0].run;
  int length = tile.lengths[0], begin_mask = 0, end_mask = 0;
  if (plan.overlap != 0) {
    const int start = tile.starts[run.last];
    begin_mask = start > 0 ? sector - 1 : 0;
    if (start + tile.sizes[run.last] < plan.axes[run.last].extent) {
      end_mask = sector - 1, length -= plan.overlap;
    }
  }
  const int period = run.period, stride = plan.arrays[0].stride;
  const unsigned reciprocal = plan.reciprocal;
  const place<Count> unit = run.unit, corner{{tile.offsets[0]}, {0, first_slot(plan, tile, K + 1, in)...}};

  visit_tile_rows(plan, tile, 0, corner, [&](const place<Count>& row, int lane, int lanes) {
    const auto along_one_axis = [&](int i, int w) {
      return f(stored<In>(row.slots[K + 1] + (i + w) * unit.slots[K + 1])...);
    };
    const auto along_any = [&](int i, int w) {
      const int periods = quotient(i, reciprocal), rest = i - periods * period;
      return f(stored<In>(row.slots[K + 1] + periods * unit.slots[K + 1] + plan.slots[K][rest + w])...);
    };
    T* to = out + row.offsets[0];
    const int phase = place_in_sector(to), step = lanes * width;
    const int begin = -phase & begin_mask, end = length + (-(phase + length) & end_mask);
    int i = begin - ((phase + begin) & (sector - 1) & (step - 1)) + lane * width;
    const auto store_singly = [&] {
#pragma unroll 1
      for (int j = greater(i, begin); j < lesser(i + width, end); ++j) {
        to[j * stride] = along_any(j, 0);
      }
      i += step;
    };
    if (i < begin) {
      store_singly();
    }
    if (stride == 1 && period == 1) {
      store_words(to, i, step, end, along_one_axis);
    } else if (stride == 1) {
      store_words(to, i, step, end, along_any);
    }
#pragma unroll 1
    while (i < end) {
      store_singly();
    }
  });
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_tiles(const axes<Rank, Count>& order, subgrid grid,
                                        cuda::std::index_sequence<K...> inputs, T* out, F& f, In*... in) {
  using plan_type = transform_plan<Rank, Count>;
  // A block should have several tiles to plan for, as long as enough blocks are left to fill the GPU.
  const unsigned about = order.count() / tile_capacity<plan_type, In...> + 1;
  grid.limit_to(2 * about);
  grid.limit_to(greater(about / threshold::tiles_of_a_block, blocks_of_waves(2)));
  if (!grid.has_this_block()) {
    return;
  }
  plan_type& plan = shared_plan<plan_type>();
  const unsigned block = grid.block, blocks = grid.blocks;
  if (thread_in_block() == 0) {
    plan_transform<In...>(plan, order, out);
    plan.locate(plan.tiles[0], block);
  }
  if (!is_block_whole()) {
    return;
  }
  fill_slots<T>(plan);
  const unsigned count = plan.tile_count;
#pragma unroll 1
  for (unsigned number = block, turn = 0; number < count; number += blocks, turn ^= 1) {
    (start_loading(plan, plan.tiles[turn], K + 1, in), ...);
    if (thread_in_block() == 0 && number + blocks < count) {
      plan.locate(plan.tiles[turn ^ 1], number + blocks);
    }
    await_copies();
    store_tile(plan, plan.tiles[turn], inputs, out, f, in...);
    if (!is_block_whole()) {
      return;
    }
  }
  __syncthreads();
}

} // namespace cuda_mdspan::detail
