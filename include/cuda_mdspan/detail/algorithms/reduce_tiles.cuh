// A reduction by way of tiles. Each thread keeps one output's total while its block moves along the reduced
// axes.
#pragma once

#include <cuda_mdspan/detail/algorithms/fold.cuh>
#include <cuda_mdspan/detail/algorithms/tiles.cuh>
#include <cuda_mdspan/detail/algorithms/traversal.cuh>

namespace cuda_mdspan::detail {

// The output is the last array, and has a stride of zero along the reduced axes.
template <int Rank, int Count>
struct reduction_plan : tiling<Rank, Count, Count - 1> {
  axis_list<Rank, Count> kept, reduced; // Within a tile. `reduced` lacks the longest,
  int longest;                          // which has a loop of its own.
  int parts, lanes;                     // How many threads share an output, and how many of them that loop.
  unsigned first, end;                  // This block's tiles.
  unsigned depth;                       // So many tiles in a row have the same outputs.
};

template <class Lead, class... In, int Rank, int Count>
CUDA_MDSPAN_INLINE void plan_reduction(reduction_plan<Rank, Count>& plan, const axes<Rank, Count>& order) {
  constexpr int out = Count - 1, granule = sector_length<Lead>;
  const int threads = threads_in_block();
  plan.start(order);
  // This has the axes along which the first input is broadcast too.
  auto& all = plan.kept;
  all.clear(), plan.reduced.clear();
#pragma unroll
  for (int r = 0; r < Rank; ++r) {
    all.at[all.count++] = r;
    if (order.strides[out][r] == 0) {
      plan.reduced.at[plan.reduced.count++] = r;
    }
  }
  fit_tile<0, Lead, In...>(plan, [&](int capacity) {
    const int each = capacity / threads;
    plan.reset(capacity, threads);
    // First long runs of memory, then work for each thread, then outputs, and then whatever still fits.
    plan.widen(all, 1536 / sizeof(Lead), granule);
    plan.widen(plan.reduced, each, 1);
    plan.widen(plan.arrays[out].by_stride, plan.all_positions, granule);
    plan.widen(all, plan.all_positions, granule);
  });

  plan.kept.clear(), plan.reduced.clear();
  plan.longest = Rank;
#pragma unroll 1
  for (int r = 0; r < Rank; ++r) {
    if (plan.stride(out, r) == 0) {
      plan.number_along(r);
      plan.longest = plan.axes[r].span > plan.axes[plan.longest].span ? r : plan.longest;
    }
  }
  plan.depth = plan.tile_count;
#pragma unroll 1
  for (int r = 0; r < Rank; ++r) {
    plan.number_along(r);
    if (plan.axes[r].span > 1 && r != plan.longest) {
      plan.append(plan.stride(out, r) != 0 ? plan.kept : plan.reduced, r);
    }
  }
  plan.close(plan.kept), plan.close(plan.reduced);
  plan.arrays[out].run.clear(), plan.arrays[out].rows.clear();
  plan.parts = greater(threads / plan.outputs, 1);
  plan.lanes = greater(plan.parts / plan.positions(plan.reduced), 1);
}

// Folds this thread's share of one output's elements in a tile into `total`.
template <int Rank, int Count, cuda::std::size_t... K, class T, class Op, class F, class... In>
CUDA_MDSPAN_INLINE void reduce_tile(const reduction_plan<Rank, Count>& plan,
                                    const typename reduction_plan<Rank, Count>::tile& tile,
                                    const place<Count>& output, int first_row, int lane, int row_step,
                                    cuda::std::index_sequence<K...>, T& total, Op& op, F& f, In*... in) {
  const tile_walk<Rank, Count, Count - 1> rows{plan, tile, plan.reduced};
  const int length = tile.sizes[plan.longest], lanes = plan.lanes, count = rows.count();
  const place<Count> unit = plan.axes[plan.longest].unit;
#pragma unroll 1
  for (int row = first_row; row < count; row += row_step) {
    place<Count> at{{}, {output.slots[K] + first_slot(plan, tile, K, in)...}};
    if (rows.find(row, at)) {
      at.add(unit, lane);
      const auto value = [&](int i) {
        return static_cast<T>(f(stored<In>(at.slots[K] + i * lanes * unit.slots[K])...));
      };
      int i = lane;
#pragma unroll 1
      for (; i + 3 * lanes < length; i += 4 * lanes, at.add(unit, 4 * lanes)) {
        total = op(total, op(op(value(0), value(1)), op(value(2), value(3))));
      }
#pragma unroll 1
      for (; i < length; i += lanes, at.add(unit, lanes)) {
        total = op(total, value(0));
      }
    }
  }
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class Op, class F, class... In>
CUDA_MDSPAN_INLINE void reduce_tiles(const axes<Rank, Count>& order, const subgrid& grid,
                                     cuda::std::index_sequence<K...> inputs, T* out, T identity, Op& op, F& f,
                                     In*... in) {
  using plan_type = reduction_plan<Rank, Count>;
  static_assert(tile_capacity<plan_type, In...> >= 2 && tile_bytes<plan_type> >= 1024 * sizeof(T),
                "the inputs' elements are too large to reduce along axes");
  plan_type& plan = shared_plan<plan_type>();
  const unsigned block = grid.block, thread = thread_in_block();
  if (thread == 0) {
    plan_reduction<In...>(plan, order);
    const block_share mine(plan.tile_count, grid);
    plan.first = mine.first, plan.end = mine.end;
    plan.locate(plan.tiles[0], plan.first);
  }
  if (!is_block_whole()) {
    return;
  }
  const unsigned end = plan.end;
  const int part = thread / plan.outputs, column = thread - part * plan.outputs;
  const int first_row = part / plan.lanes, lane = part - first_row * plan.lanes,
            row_step = plan.parts / plan.lanes;
#pragma unroll 1
  for (unsigned number = plan.first, turn = 0, left = plan.depth - number % plan.depth; number < end;
       left = plan.depth) {
    const tile_walk<Rank, Count, Count - 1> kept{plan, plan.tiles[turn], plan.kept};
    place<Count> output{};
    output.offsets[Count - 1] = kept.tile.offsets[Count - 1];
    const bool exists = first_row < row_step && column < kept.count() && kept.find(column, output);
    T* target = out + output.offsets[Count - 1];
    T total = identity;
    const T before = exists && part == 0 ? T(*target) : identity;
#pragma unroll 1
    for (; left > 0 && number < end; ++number, --left, turn ^= 1) {
      (start_loading(plan, plan.tiles[turn], K, in), ...);
      if (thread == 0 && number + 1 < end) {
        plan.locate(plan.tiles[turn ^ 1], number + 1);
      }
      await_copies();
      if (exists) {
        reduce_tile(plan, plan.tiles[turn], output, first_row, lane, row_step, inputs, total, op, f, in...);
      }
      if (!is_block_whole()) {
        return;
      }
    }
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
    check_identity(op, identity, total);
#endif
    total = reduce_block(total, op, plan.parts, plan.outputs);
    if (exists && part == 0 && !try_fold(target, before, total, op)) {
      atomic_fold(target, total, identity, op, block);
    }
  }
  __syncthreads();
}

} // namespace cuda_mdspan::detail
