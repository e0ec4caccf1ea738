// The one piece of shared memory that all calls use in turn, and copies into it.
#pragma once

#include <cuda_mdspan/detail/algorithms/for_each_index.cuh>

namespace cuda_mdspan::detail {

// Kernels count on this size for what is left to them, so it must not grow.
inline constexpr int temp_storage_bytes = 16896;
struct alignas(32) temp_storage {
  unsigned char bytes[temp_storage_bytes];
};

CUDA_MDSPAN_INLINE unsigned char* shared_storage() {
  __shared__ temp_storage space;
  return space.bytes;
}

// Starts to copy the first `bytes` of an aligned word, with no register to hold it on the way.
template <int Word>
CUDA_MDSPAN_INLINE void start_copy(int slot, const unsigned char* from,
                                   [[maybe_unused]] const unsigned char* row, int bytes = Word) {
#ifdef CUDA_MDSPAN_SANITIZER // What precedes the row is never used, and may belong to no array.
  if (from < row) {
    memcpy(shared_storage() + slot + (row - from), row, bytes - (row - from));
    return;
  }
#elif __CUDA_ARCH__ >= 800
  if (__isGlobal(from)) {
    const auto to = static_cast<unsigned>(__cvta_generic_to_shared(shared_storage())) + slot;
    const auto address = __cvta_generic_to_global(from);
    if constexpr (Word == 16) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(address), "r"(bytes));
    } else {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(address), "n"(Word),
                   "r"(bytes));
    }
    return;
  }
#endif
  memcpy(__builtin_assume_aligned(shared_storage() + slot, Word), __builtin_assume_aligned(from, Word),
         bytes);
}

// Waits for the copies that any thread of the block has started.
CUDA_MDSPAN_INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

template <class T>
CUDA_MDSPAN_INLINE const cuda::std::remove_cv_t<T>& stored(int slot) {
#ifndef __CUDA_ARCH__
  asm("" ::: "memory"); // A host compiler holds us to the aliasing rules.
#endif
  return *reinterpret_cast<const cuda::std::remove_cv_t<T>*>(shared_storage() + slot);
}

} // namespace cuda_mdspan::detail
