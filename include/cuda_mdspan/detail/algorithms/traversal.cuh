// How transform and transform_reduce share their arrays out over the grid.
#pragma once

#include <cuda_mdspan/detail/algorithms/boxes.cuh>
#include <cuda_mdspan/detail/algorithms/packs.cuh>
#include <cuda_mdspan/detail/algorithms/preconditions.cuh>

namespace cuda_mdspan::detail {

inline constexpr unsigned warp = 32;

// How many elements each thread has in flight, where they are loaded one by one. More axes leave fewer
// registers, and general code must keep to 64 for a block of 1,024.
template <int Rank, class... T>
inline constexpr int batch_size = !loops<position<int, Rank>>::has_all && Rank > 1 ? (Rank > 3 ? 2 : 4)
                                  : (sizeof(T) + ... + 0) > 8 || Rank > 4          ? 4
                                  : Rank > 3                                       ? 6
                                                                                   : 8;

// Whether array k's rows along that axis are whole, aligned packs.
template <int Width, int Rank, int Count, class T>
CUDA_MDSPAN_INLINE bool has_packed_rows(const axes<Rank, Count>& order, int k, int axis, T* base) {
  int starts = 0;
  bool is_run = false;
#pragma unroll
  for (int r = 0; r < Rank; ++r) {
    starts |= r == axis ? order.extents[r] : order.strides[k][r];
    is_run |= r == axis && order.strides[k][r] == 1;
  }
  return is_run && starts % Width == 0 && is_aligned<Width>(base + order.starts[k]);
}

// Returns `at` and moves it on. Addresses that are worked out from an index take more registers.
template <class T>
CUDA_MDSPAN_INLINE T* step_on(T*& at, int stride) {
  T* const old = at;
  at += stride;
  return old;
}

// Where one thread's next elements lie in each of `Count` arrays. All are loaded before any is used, so
// that the loads are in flight together.
template <int Count, int Size>
struct batch {
  int offsets[Count][Size];
  bool exists[Size];

  // An input's elements need no default constructor, and no assignment.
  template <class T>
  union values {
    T at[Size];

    template <class Load>
    CUDA_MDSPAN_INLINE values(const batch& places, int k, Load load) {
#pragma unroll
      for (int b = 0; b < Size; ++b) {
        if (places.exists[b]) {
          ::new (static_cast<void*>(at + b)) T(load(places.offsets[k][b]));
        }
      }
    }
  };

  template <int Rank>
  CUDA_MDSPAN_INLINE void add(int b, const axes<Rank, Count>& order, const unsigned (&at)[Rank],
                              bool is_inside) {
    exists[b] = is_inside;
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      offsets[k][b] = order.offset(k, at);
    }
  }

  template <class T, class Load>
  CUDA_MDSPAN_INLINE values<T> gather(int k, Load load) const {
    return {*this, k, load};
  }

  template <class T>
  CUDA_MDSPAN_INLINE values<cuda::std::remove_cv_t<T>> load(T* base, int k) const {
    return gather<cuda::std::remove_cv_t<T>>(k, [&](int offset) -> T& { return base[offset]; });
  }

  // For a batch whose offsets are steps along a row. Bytes cost most in arithmetic, and at a stride of 1
  // they need none.
  template <class T>
  CUDA_MDSPAN_INLINE values<cuda::std::remove_cv_t<T>> load_row(T* base, unsigned first, int stride) const {
    if (sizeof(T) == 1 && stride == 1) {
      return load(base + int(first), 0);
    }
    stride = unforeseen(stride);
    return gather<cuda::std::remove_cv_t<T>>(
        0, [&](unsigned steps) -> T& { return base[int(first + steps * stride)]; });
  }

  template <int Width, class T>
  CUDA_MDSPAN_INLINE values<pack<T, Width>> load_packs(T* base, int k, bool repeats) const {
    if (repeats) {
      return {*this, k,
              [&](int offset) { return repeat(base[offset], cuda::std::make_index_sequence<Width>{}); }};
    }
    return {*this, k, [&](int offset) { return load_pack<Width>(base + offset, 0); }};
  }

  // Calls use(b, value...) for each element.
  template <class Use, class... Values>
  CUDA_MDSPAN_INLINE void each(Use use, const Values&... loaded) const {
#pragma unroll
    for (int b = 0; b < Size; ++b) {
      if (exists[b]) {
        use(b, loaded.at[b]...);
      }
    }
  }
};

// Calls visit(batch) for this thread's share of all elements. A warp's batches together are one run of
// positions, so that a cache line that two of its loads share is fetched once.
template <int Size, int Rank, int Count, class Visit>
CUDA_MDSPAN_INLINE void visit_batches(const axes<Rank, Count>& order, const subgrid& grid, Visit visit) {
  const index_space<unsigned, Rank> space(order.extents);
  const bool has_whole_warps = threads_in_block() % warp == 0;
  const unsigned lane = has_whole_warps ? thread_in_block() % warp : 0;
  const auto step = space.unravel(has_whole_warps ? warp : 1);
  space.visit((grid.thread() - lane) * Size + lane, grid.threads() * Size, [&](position<unsigned, Rank> at) {
    batch<Count, Size> found;
#pragma unroll
    for (int b = 0; b < Size; ++b, space.advance(at, step)) {
      found.add(b, order, at.index, space.is_inside(at));
    }
    visit(found);
  });
}

// Calls whole(i, step) for each `Size` packs i, i + step, ... of this thread's share, and single(i) for
// each of the rest. A block's packs are one run of memory.
template <int Size, class Whole, class Single>
CUDA_MDSPAN_INLINE void visit_packs(unsigned packs, const subgrid& grid, Whole whole, Single single) {
  const unsigned step = threads_in_block();
  unsigned i = grid.block * step * Size + thread_in_block();
#pragma unroll 1
  for (; i + (Size - 1) * step < packs; i += grid.threads() * Size) {
    whole(i, step);
  }
#pragma unroll 1
  for (; i < packs; i += step) {
    single(i);
  }
}

// Calls visit(i) for this thread's share of the elements before and after the packs.
template <class Visit>
CUDA_MDSPAN_INLINE void visit_ends(unsigned head, unsigned packed, unsigned count, const subgrid& grid,
                                   Visit visit) {
#pragma unroll 1
  for (unsigned i = grid.thread(); i < count - packed; i += grid.threads()) {
    visit(i < head ? i : i + packed);
  }
}

} // namespace cuda_mdspan::detail
