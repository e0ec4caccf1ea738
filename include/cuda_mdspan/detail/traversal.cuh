// The order in which transform and transform_reduce go through their arrays.
#pragma once

#include <cuda_mdspan/detail/for_each_index.cuh>

namespace cuda_mdspan::detail {

// The one piece of shared memory that all calls use in turn: a tile, or a block's partial results.
inline constexpr int scratch_bytes = 64 * 66 * 4;
struct alignas(16) scratch_space {
  unsigned char bytes[scratch_bytes];
};

CUDA_MDSPAN_INLINE void* scratch() {
  __shared__ scratch_space space;
  return &space;
}

template <class Array>
CUDA_MDSPAN_INLINE typename Array::element_type* first_element(const Array& x) {
  static_assert(cuda::std::is_same_v<typename Array::reference, typename Array::element_type&>,
                "the array's accessor must give plain references");
  return &x.accessor().access(x.data_handle(), origin_of(x));
}

CUDA_MDSPAN_INLINE long long magnitude(long long stride) { return stride < 0 ? -stride : stride; }

// The axes of `Count` arrays of one shape, the fastest first. Every loop over them is unrolled, which
// keeps all this in registers.
template <int Rank, int Count>
struct axes {
  long long extents[Rank], strides[Count][Rank], starts[Count];

  template <class Lead, class... Others>
  CUDA_MDSPAN_INLINE explicit axes(const Lead& lead, const Others&... others) : starts{} {
    static_assert(((Others::rank() == Lead::rank()) && ...), "all arrays must have the same rank");
    extents[0] = 1;
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      if constexpr (Lead::rank() > 0) {
        const long long found[]{stride_of(lead, Rank - 1 - r), stride_of(others, Rank - 1 - r)...};
        extents[r] = lead.extent(Rank - 1 - r);
#pragma unroll
        for (int k = 0; k < Count; ++k) {
          strides[k][r] = found[k];
        }
      } else {
#pragma unroll
        for (int k = 0; k < Count; ++k) {
          strides[k][r] = 1;
        }
      }
    }
  }

  // Whether every array is one run of memory, in this order of axes.
  CUDA_MDSPAN_INLINE bool is_dense() const {
    long long expected = 1;
    bool dense = true;
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        dense &= extents[r] == 1 || strides[k][r] == expected;
      }
      expected *= extents[r];
    }
    return dense;
  }

  // Makes the first array's memory rise with every axis, sorts by its strides, and merges what can merge.
  CUDA_MDSPAN_INLINE void simplify() {
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      const bool flips = strides[0][r] < 0;
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        starts[k] += flips ? (extents[r] - 1) * strides[k][r] : 0;
        strides[k][r] = extents[r] == 1 ? 0 : flips ? -strides[k][r] : strides[k][r];
      }
    }
    sort();
#pragma unroll
    for (int r = Rank - 1; r > 0; --r) {
      bool merges = true;
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        merges &= strides[k][r] == strides[k][r - 1] * extents[r - 1];
      }
      if (merges) {
        extents[r - 1] *= extents[r];
        extents[r] = 1;
#pragma unroll
        for (int k = 0; k < Count; ++k) {
          strides[k][r] = 0;
        }
      }
    }
    sort();
  }

  // Whether positions and offsets can be 32-bit numbers.
  CUDA_MDSPAN_INLINE bool is_small(count_t count) const {
    bool small = count <= int_max;
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      count_t reach = 0;
#pragma unroll
      for (int r = 0; r < Rank; ++r) {
        reach += (extents[r] - 1) * magnitude(strides[k][r]);
      }
      small &= reach <= int_max;
    }
    return small;
  }

  CUDA_MDSPAN_INLINE void swap_if(bool condition, int a, int b) {
    const auto swap = [condition](long long& x, long long& y) {
      const long long old = x;
      x = condition ? y : x;
      y = condition ? old : y;
    };
    swap(extents[a], extents[b]);
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      swap(strides[k][a], strides[k][b]);
    }
  }

  // The offset of a position in array k. Digits wrap, so a negative stride needs no care.
  template <class Digit>
  CUDA_MDSPAN_INLINE cuda::std::make_signed_t<Digit> offset(int k, const Digit (&digits)[Rank]) const {
    Digit sum = 0;
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      sum += digits[r] * static_cast<Digit>(strides[k][r]);
    }
    return static_cast<cuda::std::make_signed_t<Digit>>(sum);
  }

private:
  // A stride of zero, as every axis of length 1 now has, sorts last.
  CUDA_MDSPAN_INLINE void sort() {
#pragma unroll
    for (int pass = 1; pass < Rank; ++pass) {
#pragma unroll
      for (int r = 0; r + pass < Rank; ++r) {
        swap_if(count_t(strides[0][r] - 1) > count_t(strides[0][r + 1] - 1), r, r + 1);
      }
    }
  }
};

template <class Lead, class... Others>
using axes_of = axes<(Lead::rank() > 0 ? Lead::rank() : 1), 1 + sizeof...(Others)>;

// How many elements each thread has in flight, where they are loaded one by one.
template <class Digit, class... T>
inline constexpr int batch_size = sizeof(Digit) > 4           ? 2
                                  : (sizeof(T) + ... + 0) > 8 ? 4
                                                              : 8;

// --- Wide accesses, for arrays that are dense and aligned ---

template <class T>
inline constexpr bool is_packable = (sizeof(T) & (sizeof(T) - 1)) == 0 && sizeof(T) <= 16 &&
                                    cuda::std::is_trivially_copyable_v<T> && !cuda::std::is_volatile_v<T>;

// As many elements as make 16 bytes of the widest type.
template <class... T>
CUDA_MDSPAN_INLINE constexpr int pack_width() {
  int width = (is_packable<T> && ...) ? 16 : 1;
  ((width = width * sizeof(T) > 16 && width > 1 ? 16 / sizeof(T) : width), ...);
  return width;
}

template <class T, int Width>
struct alignas(Width > 1 ? Width * sizeof(T) : alignof(T)) pack {
  cuda::std::remove_cv_t<T> at[Width];
};

template <int Width, class T>
CUDA_MDSPAN_INLINE bool is_aligned(T* address) {
  return reinterpret_cast<cuda::std::uintptr_t>(address) % alignof(pack<T, Width>) == 0;
}

// How many elements come before the first aligned pack.
template <int Width, class T>
CUDA_MDSPAN_INLINE count_t head_length(T* address, count_t count) {
  const count_t length = (0 - reinterpret_cast<cuda::std::uintptr_t>(address) / sizeof(T)) % Width;
  return length < count ? length : count;
}

template <int Width, class T>
CUDA_MDSPAN_INLINE pack<T, Width> load_pack(T* base, count_t index) {
#ifdef __CUDA_ARCH__
  return reinterpret_cast<const pack<T, Width>*>(const_cast<cuda::std::remove_cv_t<T>*>(base))[index];
#else
  pack<T, Width> loaded; // A host compiler holds us to the aliasing rules.
  __builtin_memcpy(static_cast<void*>(&loaded), const_cast<cuda::std::remove_cv_t<T>*>(base) + index * Width,
                   sizeof(loaded));
  return loaded;
#endif
}

template <int Width, class T>
CUDA_MDSPAN_INLINE void store_pack(T* base, count_t index, const pack<T, Width>& value) {
#ifdef __CUDA_ARCH__
  reinterpret_cast<pack<T, Width>*>(const_cast<cuda::std::remove_cv_t<T>*>(base))[index] = value;
#else
  __builtin_memcpy(const_cast<cuda::std::remove_cv_t<T>*>(base) + index * Width, &value, sizeof(value));
#endif
}

// Calls visit(i) for this thread's share of the elements before and after the packs.
template <class Visit>
CUDA_MDSPAN_INLINE void visit_ends(count_t head, count_t packed, count_t count, Visit visit) {
  for (count_t i = thread_in_grid(); i < count - packed; i += threads_in_grid()) {
    visit(i < head ? i : i + packed);
  }
}

template <class Lead, class... Others>
CUDA_MDSPAN_INLINE void require_same_extents([[maybe_unused]] const Lead& lead,
                                             [[maybe_unused]] const Others&... others) {
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
  (check_same_extents(lead.extents(), others.extents()), ...);
#endif
}

} // namespace cuda_mdspan::detail
