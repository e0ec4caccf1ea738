// The compiler does not announce what memcpy and its kin touch, so a sanitized kernel gets its own.
#pragma once

#include <string.h>

#include <cuda_mdspan/detail/cpu/sanitizer/hooks.cuh>

#ifndef __SANITIZE_THREAD__
#error The CPU target cannot run the sanitizer with this compiler.
#endif

// A copy that only changes a number's type should still end up in a register.
#define CUDA_MDSPAN_COPY_AS(T)                                                                               \
  if (__builtin_constant_p(size) && size == sizeof(T)) {                                                     \
    typedef T word [[gnu::aligned(1)]];                                                                      \
    return *static_cast<word*>(to) = *static_cast<const word*>(from), to;                                    \
  }

extern "C" {
[[gnu::gnu_inline, gnu::always_inline]] inline void* memmove(void* to, const void* from,
                                                             size_t size) noexcept {
  CUDA_MDSPAN_COPY_AS(unsigned char)
  CUDA_MDSPAN_COPY_AS(unsigned short)
  CUDA_MDSPAN_COPY_AS(unsigned)
  CUDA_MDSPAN_COPY_AS(unsigned long long)
  return cuda_mdspan::detail::cpu::cuda_mdspan_move(to, from, size);
}
[[gnu::gnu_inline, gnu::always_inline]] inline void* memcpy(void* to, const void* from,
                                                            size_t size) noexcept {
  return memmove(to, from, size);
}
[[gnu::gnu_inline, gnu::always_inline]] inline void* memset(void* to, int value, size_t size) noexcept {
  return cuda_mdspan::detail::cpu::cuda_mdspan_fill(to, value, size);
}
}

#undef CUDA_MDSPAN_COPY_AS
#define __builtin_memcpy(...) memcpy(__VA_ARGS__)
#define __builtin_memmove(...) memmove(__VA_ARGS__)
#define __builtin_memset(...) memset(__VA_ARGS__)
