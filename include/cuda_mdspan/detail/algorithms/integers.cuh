// Small arithmetic. The names keep clear of min and max, which sources define as macros.
#pragma once

#include <cuda_mdspan/detail/algorithms/thresholds.cuh>
#include <cuda_mdspan/detail/narrow.cuh>
#include <cuda_mdspan/detail/view.cuh>

namespace cuda_mdspan::detail {

using count_t = unsigned long long;
inline constexpr count_t int_max = 0x7fffffff;

// Which loops are compiled. variant.cuh specializes this.
template <class T, class = void>
struct loops {
  // General code, which runs the small jobs, has only those that make any layout reasonably fast. Code from
  // nvcc has no variants.
#if defined(__NVCC__) && !defined(__CUDACC_RTC__)
  static constexpr bool has_all = true;
#else
  static constexpr bool has_all = false;
#endif
  // Whether the loops that need packs across the arrays' axes are worth their registers.
  static CUDA_MDSPAN_INLINE bool may_pack() { return has_all; }
  // Whether the `op` of every reduction is known to be an addition.
  static CUDA_MDSPAN_INLINE bool only_add() { return false; }
};

template <class Integer>
CUDA_MDSPAN_INLINE Integer lesser(Integer a, Integer b) {
  return a < b ? a : b;
}

template <class Integer>
CUDA_MDSPAN_INLINE Integer greater(Integer a, Integer b) {
  return a > b ? a : b;
}

template <class Integer>
CUDA_MDSPAN_INLINE Integer magnitude(Integer value) {
  return value < 0 ? -value : value;
}

template <class Integer>
CUDA_MDSPAN_INLINE void swap_if(bool condition, Integer& a, Integer& b) {
  const Integer old = a;
  a = condition ? b : a;
  b = condition ? old : b;
}

// Keeps the compiler from working out, ahead of a loop, all that follows from `value`. It would hold each
// result in a register, and at more than 64 of those fewer blocks fit.
template <class Integer>
CUDA_MDSPAN_INLINE Integer unforeseen(Integer value) {
  asm volatile("" : "+r"(value));
  return value;
}

CUDA_MDSPAN_INLINE unsigned divide_up(unsigned a, unsigned b) { return (a + b - 1) / b; }

// a / b for a below 2^20. One thread waits for many of these in turn, and this takes a third as long.
CUDA_MDSPAN_INLINE unsigned divide_small(unsigned a, unsigned b) { return __fdividef(a + 0.5f, b); }
CUDA_MDSPAN_INLINE unsigned divide_small_up(unsigned a, unsigned b) { return divide_small(a + b - 1, b); }

CUDA_MDSPAN_INLINE int bit_width(unsigned value) { return 32 - __clz(value); }

} // namespace cuda_mdspan::detail
