// How partial results become one: within a block, and between blocks.
#pragma once

#include <cuda_mdspan/detail/algorithms/storage.cuh>

namespace cuda_mdspan::detail {

// Thread t has a partial result for column t % columns, in `rows` rows. Leaves the totals in the first row.
template <class T, class Op>
CUDA_MDSPAN_INLINE T reduce_block(T total, Op& op, unsigned rows, unsigned columns) {
  constexpr unsigned fan_in = 8;
  T* partials = reinterpret_cast<T*>(shared_storage());
  const unsigned thread = thread_in_block();
  while (rows > 1) {
    const unsigned live = rows * columns;
    rows = (rows + fan_in - 1) / fan_in;
    const unsigned survivors = rows * columns;
    if (thread < live) {
      partials[thread] = total;
    }
    __syncthreads();
    for (unsigned other = thread + survivors; thread < survivors && other < live; other += survivors) {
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

// Leaves the total of each group of `lanes` neighbouring threads in its first. Whole warps take part.
template <class T, class Op>
CUDA_MDSPAN_INLINE T reduce_lanes(T total, Op& op, unsigned lanes) {
#pragma unroll 1
  for (unsigned distance = lanes / 2; distance > 0; distance /= 2) {
    total = op(total, copy_bits<T>(__shfl_xor_sync(~0u, copy_bits<bits_of<T>>(total), distance)));
  }
  return total;
}

// Folds `value` into `*target` if that still holds `before`. One attempt does where nothing else writes
// there.
template <class T, class Op>
CUDA_MDSPAN_INLINE bool try_fold(T* target, T before, T value, Op& op) {
  using word = bits_of<T>;
  const T after = op(before, value);
  const word expected = copy_bits<word>(before);
  return atomicCAS(reinterpret_cast<word*>(target), expected, copy_bits<word>(after)) == expected;
}

// Folds `value` into `*target`. In a compare-and-swap loop only one block at a time would get through.
// Here a block either puts its value in, if the place is vacant, or carries off what is there, so that many
// merges run at once. It tosses a coin for which, since blocks that act in step would get nowhere.
template <class T, class Op>
CUDA_MDSPAN_INLINE void atomic_fold(T* target, T value, T identity, Op& op, unsigned coin) {
  using word = bits_of<T>;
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
