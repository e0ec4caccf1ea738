// How partial results become one: within a block, and between blocks.
#pragma once

#include <cuda_mdspan/detail/algorithms/storage.cuh>

namespace cuda_mdspan::detail {

// Each thread has its own place in a table of partial results, row by row, or one beyond it. Leaves the
// totals in the first row.
template <class T, class Op>
CUDA_MDSPAN_INLINE T reduce_block(T total, Op& op, unsigned place, unsigned rows, unsigned columns) {
  constexpr unsigned fan_in = 16;
  T* partials = reinterpret_cast<T*>(shared_storage());
  while (rows > 1) {
    const unsigned live = rows * columns;
    rows = (rows + fan_in - 1) / fan_in;
    const unsigned survivors = rows * columns;
    if (place < live) {
      partials[place] = total;
    }
    __syncthreads();
    for (unsigned other = place + survivors; place < survivors && other < live; other += survivors) {
      total = op(total, partials[other]);
    }
    __syncthreads();
  }
  return total;
}

template <class To, class From>
CUDA_MDSPAN_INLINE To copy_bits(const From& from) {
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

template <class T>
using bits_of = cuda::std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;

// Leaves a comment in the PTX, which a launch reads. It then refuses a result that has no value to start
// from, and tells a variant whether `op` compiled to one addition.
template <class Handle, class T, class Op>
CUDA_MDSPAN_INLINE void mark_fold([[maybe_unused]] Handle out, [[maybe_unused]] T identity,
                                  [[maybe_unused]] Op& op) {
#ifdef __CUDA_ARCH__
#define CUDA_MDSPAN_MARK(kind)                                                                               \
  T a = identity, b = identity;                                                                              \
  asm volatile("" : "+" kind(a), "+" kind(b));                                                               \
  asm volatile("// cuda_mdspan_fold [%0], %1, %2, %3;" ::"l"(out), kind(T(op(a, b))), kind(a), kind(b))
  if constexpr (!cuda::std::is_arithmetic_v<T>) {
    asm volatile("// cuda_mdspan_fold [%0];" ::"l"(out));
  } else if constexpr (cuda::std::is_same_v<T, float>) {
    CUDA_MDSPAN_MARK("f");
  } else if constexpr (cuda::std::is_same_v<T, double>) {
    CUDA_MDSPAN_MARK("d");
  } else if constexpr (sizeof(T) == 4) {
    CUDA_MDSPAN_MARK("r");
  } else {
    CUDA_MDSPAN_MARK("l");
  }
#undef CUDA_MDSPAN_MARK
#endif
}

// Leaves the total of each group of `lanes` neighbouring threads in its first. Whole warps take part.
template <class T, class Op>
CUDA_MDSPAN_INLINE T reduce_lanes(T total, Op& op, unsigned lanes) {
#pragma unroll 1
  for (unsigned distance = lanes / 2; distance > 0; distance /= 2) {
    total = op(total, copy_bits<T>(__shfl_xor_sync(~0u, copy_bits<bits_of<T>>(total), distance)));
  }
  return total;
}

// Folds `value` into `*target` if that still holds `before`, and otherwise leaves there what it does hold.
template <class T, class Op>
CUDA_MDSPAN_INLINE bool try_fold(T* target, T& before, T value, Op& op) {
  using word = bits_of<T>;
  const word expected = copy_bits<word>(before), after = copy_bits<word>(T(op(before, value)));
  const word found = atomicCAS(reinterpret_cast<word*>(target), expected, after);
  before = copy_bits<T>(found);
  return found == expected;
}

// Folds `value` into `*target`. In a compare-and-swap loop only one block at a time would get through.
// Here a block either puts its value in, if the place is vacant, or carries off what is there, so that many
// merges run at once. It tosses a coin for which, since blocks that act in step would get nowhere.
template <class T, class Op>
CUDA_MDSPAN_INLINE void atomic_fold(T* target, T value, T identity, Op& op, unsigned coin) {
  using word = bits_of<T>;
  if constexpr (cuda::std::is_arithmetic_v<T>) {
    // The GPU adds with nothing to wait for. It takes subnormal floats for 0, so tiny ones go the long way.
    using number = cuda::std::conditional_t<cuda::std::is_integral_v<T>, word, T>;
    if (loops<T>::only_add() && !(cuda::std::is_same_v<T, float> && fabsf(value) < 0x1p-100f)) {
      return void(atomicAdd(reinterpret_cast<number*>(target), number(value)));
    }
  }
  word* place = reinterpret_cast<word*>(target);
  const word vacant = copy_bits<word>(identity);
  while (copy_bits<word>(value) != vacant) {
    coin = coin * 2654435761u + 2654435761u; // A generator of full period, so both sides come up.
    if (coin >> 31) {
      value = op(copy_bits<T>(atomicExch(place, vacant)), value);
    } else if (atomicCAS(place, vacant, copy_bits<word>(value)) == vacant) {
      return;
    }
  }
}

} // namespace cuda_mdspan::detail
