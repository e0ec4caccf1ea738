// Fits a tile into shared memory, walks through it, and brings its inputs there, each in its own order.
#pragma once

#include <cuda_mdspan/detail/algorithms/tiling.cuh>

namespace cuda_mdspan::detail {

// A plan lies at the end of the shared storage, and leaves the rest to the inputs.
template <class Plan>
inline constexpr int tile_bytes = (temp_storage_bytes - int{sizeof(Plan)}) & -int{alignof(temp_storage)};

template <class Plan>
CUDA_MDSPAN_INLINE Plan& shared_plan() {
  return *reinterpret_cast<Plan*>(shared_storage() + tile_bytes<Plan>);
}

// About as many positions as fit in a tile, with the usual padding.
template <class Plan, class... In>
inline constexpr int tile_capacity =
    ((alignof(In) <= alignof(temp_storage)) && ...)
        ? (tile_bytes<Plan> - 96 * int{sizeof...(In)}) * 15 / 16 / (int{sizeof(In)} + ... + !sizeof...(In))
        : 0;

// A barrier. A thread that fails a bounds check leaves the kernel, and what it was to put into the plan is
// then missing, so the others must not go on.
CUDA_MDSPAN_INLINE bool is_block_whole() { return unsigned(__syncthreads_count(1)) == threads_in_block(); }

// Calls shape(capacity) with less and less, until the inputs fit.
template <class... In, class Plan, class Shape>
CUDA_MDSPAN_INLINE void fit_tile(Plan& plan, Shape shape) {
#pragma unroll 1
  for (int capacity = tile_capacity<Plan, In...>;;) {
    shape(capacity);
    int k = 1, end = 0;
    ((end = plan.lay_out(k++, sizeof(In), alignof(In), end)), ...);
    if (end <= tile_bytes<Plan>) {
      return plan.finish();
    }
    capacity = greater(plan.volume * (tile_bytes<Plan> - 128) / end, 1);
  }
}

// Numbers a tile's positions along some of its axes, the first fastest.
template <int Rank, int Count>
struct tile_walk {
  using plan_type = tiling<Rank, Count>;
  const plan_type& plan;
  const typename plan_type::tile& tile;
  const axis_list<Rank, Count>& along;
  int inner = along.count - 1;
  place<Count> last = along.unit;

  CUDA_MDSPAN_INLINE int count() const { return along.period * tile.sizes[along.last]; }

  // Moves `at` to that position. Returns false if it lies beyond the array's edge.
  CUDA_MDSPAN_INLINE bool find(int number, place<Count>& at) const {
    if constexpr (Rank > 1) {
#pragma unroll 1
      for (int i = 0; i < inner; ++i) {
        const auto x = plan.axes[along.at[i]];
        const int rest = quotient(number, x.reciprocal), index = number - rest * x.span;
        if (index >= tile.sizes[along.at[i]]) {
          return false;
        }
        at.add(x.unit, index);
        number = rest;
      }
    }
    at.add(last, number);
    return true;
  }
};

// Calls visit(place, lane, lanes) for the rows of array k of which this thread has a share.
template <int Rank, int Count, class Visit>
CUDA_MDSPAN_INLINE void visit_tile_rows(const tiling<Rank, Count>& plan,
                                        const typename tiling<Rank, Count>::tile& tile, int k,
                                        const place<Count>& corner, Visit visit) {
  const tile_walk<Rank, Count> rows{plan, tile, plan.arrays[k].rows};
  const int shift = plan.arrays[k].lane_shift, lanes = 1 << shift, lane = thread_in_block() & (lanes - 1);
  const int group = thread_in_block() >> shift, groups = threads_in_block() >> shift, count = tile.rows[k];
#pragma unroll 1
  for (int row = group < groups ? group : count; row < count; row += groups) {
    place<Count> at = corner;
    if (rows.find(row, at)) {
      visit(at, lane, lanes);
    }
  }
}

// The slot of the first element of a tile of input k.
template <class Plan, class T>
CUDA_MDSPAN_INLINE int first_slot(const Plan& plan, const typename Plan::tile& tile, int k, T* in) {
  const auto address = reinterpret_cast<cuda::std::uintptr_t>(in + tile.offsets[k]);
  return plan.arrays[k].origin + (address & (plan.arrays[k].word - 1));
}

// Starts to copy one lane's share of a row. The first word may begin before the row, though never before the
// allocation, which is aligned. Nothing is read beyond the row's end.
template <int Word, int Alignment>
CUDA_MDSPAN_INLINE void start_row(int slot, const unsigned char* from, int bytes, int lane, int lanes) {
  constexpr int size = Word < 16 ? 4 : 2;
  const int first = lane * Word - (Alignment < Word ? slot & (Word - 1) : 0), step = lanes * Word;
  int left = bytes - first;
  const unsigned char* const row = from;
  slot += first, from += first;
  if (const int rest = left & (step - 1); Alignment < Word && left > 0 && rest > 0 && rest < Word) {
    start_copy<Word>(slot + left - rest, from + left - rest, row, rest);
  }
#pragma unroll 1
  for (; left >= Word; left -= size * step, slot += size * step, from += size * step) {
#pragma unroll
    for (int b = 0; b < size; ++b) {
      if (b == 0 || left >= b * step + Word) {
        start_copy<Word>(slot + b * step, from + b * step, row);
      }
    }
  }
}

template <int Rank, int Count, class T>
CUDA_MDSPAN_INLINE void start_loading(const tiling<Rank, Count>& plan,
                                      const typename tiling<Rank, Count>::tile& tile, int k, T* in) {
  constexpr int size = sizeof(T), alignment = alignof(T);
  const int length = tile.lengths[k], lowest = plan.arrays[k].stride < 0 ? 1 - length : 0;
  const bool has_small_words = alignment < 16 && plan.arrays[k].word < 16;
  place<Count> corner{};
  corner.offsets[k] = tile.offsets[k] + lowest;
  corner.slots[k] = first_slot(plan, tile, k, in) + lowest * size;
  visit_tile_rows(plan, tile, k, corner, [&](const place<Count>& row, int lane, int lanes) {
    if constexpr (cuda::std::is_trivially_copyable_v<T> && !cuda::std::is_volatile_v<T>) {
      const auto from = reinterpret_cast<const unsigned char*>(in + row.offsets[k]);
      if (has_small_words) {
        // A fixed number of lanes makes the steps constants. In a tiny block, one thread plays them all.
#pragma unroll 1
        for (; lane < small_word_lanes; lane += lanes) {
          start_row<alignment == 8 ? 8 : 4, alignment>(row.slots[k], from, length * size, lane,
                                                       small_word_lanes);
        }
      } else {
        start_row<16, alignment>(row.slots[k], from, length * size, lane, lanes);
      }
    } else {
      for (int i = lane; i < length; i += lanes) {
        ::new (static_cast<void*>(shared_storage() + row.slots[k] + i * size))
            cuda::std::remove_cv_t<T>(in[row.offsets[k] + i]);
      }
    }
  });
}

} // namespace cuda_mdspan::detail
