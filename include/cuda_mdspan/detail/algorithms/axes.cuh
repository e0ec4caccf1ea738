// The axes of several arrays of one shape, in the order that suits their strides.
#pragma once

#include <cuda_mdspan/detail/algorithms/for_each_index.cuh>

namespace cuda_mdspan::detail {

// Whether an axis goes on where an inner one ends. A box is too small for two strides to differ by 2^32, so
// the product may wrap.
CUDA_MDSPAN_INLINE bool goes_on(unsigned stride, unsigned inner_stride, unsigned inner_extent) {
  return stride == inner_stride * inner_extent;
}

// The axes of one box of `Count` arrays, the fastest first. Every loop over them is unrolled, which keeps
// all this in registers.
template <int Rank, int Count>
struct axes {
  int extents[Rank], strides[Count][Rank], starts[Count]{};

  // An axis of length 1 gets a stride of zero.
  CUDA_MDSPAN_INLINE axes(const long long (&lengths)[Rank], const long long (&steps)[Count][Rank]) {
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      extents[r] = static_cast<int>(lengths[r]);
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        strides[k][r] = extents[r] == 1 ? 0 : static_cast<int>(steps[k][r]);
      }
    }
  }

  CUDA_MDSPAN_INLINE int count() const {
    int product = 1;
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      product *= extents[r];
    }
    return product;
  }

  // Whether each of the first `Arrays` arrays is one run of memory, in this order of axes. A variant can tell
  // that, though not which of two strides is longer.
  template <int Arrays = Count>
  CUDA_MDSPAN_INLINE bool is_dense() const {
    bool dense = true;
#pragma unroll
    for (int k = 0; k < Arrays; ++k) {
      int stride = 1, extent = 1;
#pragma unroll
      for (int r = 0; r < Rank; ++r) {
        if (extents[r] != 1) {
          dense &= goes_on(strides[k][r], stride, extent);
          stride = strides[k][r], extent = extents[r];
        }
      }
    }
    return dense;
  }

  // Brings the axis along which array k has a stride of 1 to `place`, if it lies beyond that. The others
  // keep their order. Unlike a sort, this asks only what a variant knows, and so keeps the strides constants.
  CUDA_MDSPAN_INLINE void bring_unit_axis(int k, int place) {
#pragma unroll
    for (int r = Rank - 1; r > 0; --r) {
      if (r > place) {
        swap_if(strides[k][r] == 1, r - 1, r);
      }
    }
  }

  // Makes axis r part of `inner`, if it goes on where that ends in every array.
  CUDA_MDSPAN_INLINE void merge(int r, int inner) {
    bool merges = true;
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      merges &= goes_on(strides[k][r], strides[k][inner], extents[inner]);
    }
    if (merges) {
      extents[inner] *= extents[r];
      extents[r] = 1;
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        strides[k][r] = 0;
      }
    }
  }

  // Makes the first array's memory rise with every axis, sorts by its strides, and merges what can merge.
  CUDA_MDSPAN_INLINE void simplify() {
    if (!is_dense<1>()) {
#pragma unroll
      for (int r = 0; r < Rank; ++r) {
        const bool flips = strides[0][r] < 0;
#pragma unroll
        for (int k = 0; k < Count; ++k) {
          starts[k] += flips ? (extents[r] - 1) * strides[k][r] : 0;
          strides[k][r] = flips ? -strides[k][r] : strides[k][r];
        }
      }
      sort();
    }
#pragma unroll
    for (int r = Rank - 1; r > 0; --r) {
      merge(r, r - 1);
    }
#pragma unroll
    for (int pass = 1; pass < Rank; ++pass) { // Axes of length 1 go last.
#pragma unroll
      for (int r = 0; r + pass < Rank; ++r) {
        swap_if(extents[r] == 1, r, r + 1);
      }
    }
  }

  // Makes each pack along axis 0 one position.
  CUDA_MDSPAN_INLINE void count_in_packs(int width) {
    extents[0] = unsigned(extents[0]) / width;
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      strides[k][0] *= width;
    }
  }

  // How many axes come before axis r in the order of array k's strides. Those with no stride come last.
  CUDA_MDSPAN_INLINE int place_by_stride(int k, int r) const {
    const unsigned own = magnitude(strides[k][r]) - 1;
    int before = 0;
#pragma unroll
    for (int q = 0; q < Rank; ++q) {
      const unsigned other = magnitude(strides[k][q]) - 1;
      before += q < r ? other <= own : other < own;
    }
    return before;
  }

  // Whether array k lies in runs of memory of at least `wanted` elements, or is one run.
  CUDA_MDSPAN_INLINE bool has_runs(int k, int wanted) const {
    int run = 1;
    bool has_more = false;
#pragma unroll 1
    for (int before = 0; run != before && run < wanted;) {
      before = run, has_more = false;
#pragma unroll
      for (int r = 0; r < Rank; ++r) {
        run *= magnitude(strides[k][r]) == run ? extents[r] : 1;
        has_more |= magnitude(strides[k][r]) > run;
      }
    }
    return run >= wanted || !has_more;
  }

  CUDA_MDSPAN_INLINE void swap_if(bool condition, int a, int b) {
    detail::swap_if(condition, extents[a], extents[b]);
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      detail::swap_if(condition, strides[k][a], strides[k][b]);
    }
  }

  // The last index is not reduced to its extent.
  CUDA_MDSPAN_INLINE position<unsigned, Rank> position_of(unsigned number) const {
    position<unsigned, Rank> at;
#pragma unroll
    for (int r = 0; r + 1 < Rank; ++r) {
      at.index[r] = number % unsigned(extents[r]), number /= unsigned(extents[r]);
    }
    at.index[Rank - 1] = number;
    return at;
  }

  // The offset of a position in array k. The sum wraps, so a position outside the box does no harm.
  CUDA_MDSPAN_INLINE int offset(int k, const unsigned (&index)[Rank]) const {
    unsigned sum = starts[k];
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      sum += index[r] * strides[k][r];
    }
    return static_cast<int>(sum);
  }

  // Sorts the axes from `First` on by the first array's strides.
  template <int First = 0>
  CUDA_MDSPAN_INLINE void sort() {
    bool sorted = true;
#pragma unroll
    for (int r = First; r + 1 < Rank; ++r) {
      sorted &= !is_misplaced(r);
    }
    if (sorted) {
      return;
    }
#pragma unroll
    for (int pass = 1; First + pass < Rank; ++pass) {
#pragma unroll
      for (int r = First; r + pass < Rank; ++r) {
        swap_if(is_misplaced(r), r, r + 1);
      }
    }
  }

private:
  // A stride of zero, as every axis of length 1 has, sorts last.
  CUDA_MDSPAN_INLINE bool is_misplaced(int r) const {
    return unsigned(strides[0][r] - 1) > unsigned(strides[0][r + 1] - 1);
  }
};

} // namespace cuda_mdspan::detail
