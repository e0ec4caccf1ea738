#pragma once

#include <cuda_mdspan/detail/algorithms/integers.cuh>

namespace cuda_mdspan {
namespace detail {

CUDA_MDSPAN_INLINE unsigned thread_in_block() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}
CUDA_MDSPAN_INLINE unsigned threads_in_block() { return blockDim.x * blockDim.y * blockDim.z; }
CUDA_MDSPAN_INLINE count_t block_in_grid() {
  return blockIdx.x + count_t{gridDim.x} * (blockIdx.y + gridDim.y * blockIdx.z);
}
CUDA_MDSPAN_INLINE count_t blocks_in_grid() { return count_t{gridDim.x} * (gridDim.y * gridDim.z); }
CUDA_MDSPAN_INLINE count_t thread_in_grid() {
  return block_in_grid() * threads_in_block() + thread_in_block();
}
CUDA_MDSPAN_INLINE count_t threads_in_grid() { return blocks_in_grid() * threads_in_block(); }

// One index for each axis, the fastest first. Lambdas in these headers spell out such types, because
// NVRTC 13.0 takes a generic lambda for host code.
template <class Index, int Rank>
struct position {
  Index index[Rank];
};

// Steps through positions. A step is unravelled once, so that moving on takes additions and no division.
// Index is unsigned, and has room for twice the count.
template <class Index, int Rank>
struct index_space {
  using position_type = position<Index, Rank>;
  Index extents[Rank], count;

  template <class Extent>
  CUDA_MDSPAN_INLINE explicit index_space(const Extent (&sizes)[Rank]) : count{1} {
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      count *= extents[r] = static_cast<Index>(sizes[r]);
    }
  }

  CUDA_MDSPAN_INLINE position_type unravel(Index number) const {
    Index rest = lesser(number, count);
    position_type at;
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      at.index[r] = r + 1 < Rank ? rest % extents[r] : rest;
      rest /= extents[r];
    }
    return at;
  }

  CUDA_MDSPAN_INLINE void advance(position_type& at, const position_type& step) const {
    bool carry = false;
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      at.index[r] += step.index[r] + carry;
      carry = r + 1 < Rank && at.index[r] >= extents[r];
      at.index[r] -= carry ? extents[r] : 0;
    }
  }

  CUDA_MDSPAN_INLINE bool is_inside(const position_type& at) const {
    return at.index[Rank - 1] < extents[Rank - 1];
  }

  // Calls visit(position) for the positions first, first + step, ...
  template <class Visit>
  CUDA_MDSPAN_INLINE void visit(Index first, Index step, Visit visit) const {
    const position_type stride = unravel(step);
    for (position_type at = unravel(first); is_inside(at); advance(at, stride)) {
      visit(at);
    }
  }
};

template <class Array, class = void>
inline constexpr bool has_relaxed_strides = false;
template <class Array>
inline constexpr bool has_relaxed_strides<Array, cuda::std::void_t<decltype(&Array::mapping_type::strides)>> =
    true;

template <class Array, class = void>
inline constexpr bool has_strides = false;
template <class Array>
inline constexpr bool has_strides<Array, cuda::std::void_t<typename Array::mapping_type>> =
    Array::is_always_strided() || has_relaxed_strides<Array>;

// A bubble sort of axes by their strides that can be undone. It is unrolled, so all this stays in registers.
template <int Rank>
struct axis_order {
  bool swaps[Rank][Rank]{};

  // Takes the axes fastest first, as C order has them. A stride of zero sorts last.
  template <class Index>
  CUDA_MDSPAN_INLINE void sort(count_t (&strides)[Rank], Index (&extents)[Rank]) {
#pragma unroll
    for (int pass = 1; pass < Rank; ++pass) {
#pragma unroll
      for (int r = 0; r + pass < Rank; ++r) {
        swaps[pass][r] = strides[r] - 1 > strides[r + 1] - 1;
        swap_if(swaps[pass][r], strides[r], strides[r + 1]);
        swap_if(swaps[pass][r], extents[r], extents[r + 1]);
      }
    }
  }

  template <class Index>
  CUDA_MDSPAN_INLINE void undo(Index (&index)[Rank]) const {
#pragma unroll
    for (int pass = Rank - 1; pass > 0; --pass) {
#pragma unroll
      for (int r = Rank - 1 - pass; r >= 0; --r) {
        swap_if(swaps[pass][r], index[r], index[r + 1]);
      }
    }
  }
};

template <class Index, class Space, class F, cuda::std::size_t... Axes>
CUDA_MDSPAN_INLINE void visit_indices(const Space& space, F& f, cuda::std::index_sequence<Axes...>) {
  using index_type = typename Space::index_type;
  constexpr int rank = sizeof...(Axes);
  Index sizes[]{static_cast<Index>(space.extent(rank - 1 - Axes))...};
  axis_order<rank> order;
  if constexpr (rank > 1 && has_strides<Space>) {
    count_t strides[]{static_cast<count_t>(magnitude(stride_of(space, rank - 1 - Axes)))...};
    order.sort(strides, sizes);
  }
  const Index step = lesser<count_t>(threads_in_grid(), ~Index{});
  index_space<Index, rank>(sizes).visit(thread_in_grid(), step, [&](position<Index, rank> at) {
    order.undo(at.index);
    f(static_cast<index_type>(at.index[rank - 1 - Axes])...);
  });
}

template <class Extents>
CUDA_MDSPAN_INLINE count_t count_indices(const Extents& extents) {
  count_t count = 1;
#pragma unroll
  for (int r = 0; r < static_cast<int>(Extents::rank()); ++r) {
    count *= extents.extent(r);
  }
  return count;
}

// Whether 32 bits are enough to count the indices. A variant knows that of its parameters.
template <class Extents>
CUDA_MDSPAN_INLINE bool has_few_indices(const Extents& extents) {
  float count = 1;
#pragma unroll
  for (int r = 0; r < static_cast<int>(Extents::rank()); ++r) {
    count = detail::count_axis(count, extents.extent(r));
  }
  return fits_box(count);
}

} // namespace detail

/// Calls f(i, j, ...) once for each index, shared out over the whole grid. Every thread must call it.
///
/// `space` is extents or an array. Neighbouring threads get neighbouring indices along the last axis of
/// extents, and along the axis of an array that has the shortest stride.
template <class Space, class F>
CUDA_MDSPAN_INLINE void for_each_index(const Space& space, F f) {
  const detail::count_t count = detail::count_indices(space);
  if (detail::thread_in_grid() >= count) {
    return;
  }
  if constexpr (Space::rank() == 0) {
    f();
  } else if (detail::has_few_indices(space)) {
    detail::visit_indices<unsigned>(space, f, cuda::std::make_index_sequence<Space::rank()>{});
  } else {
    detail::visit_indices<detail::count_t>(space, f, cuda::std::make_index_sequence<Space::rank()>{});
  }
}

} // namespace cuda_mdspan
