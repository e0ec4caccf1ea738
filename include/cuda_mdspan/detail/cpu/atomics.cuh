// The atomics, for the types that CUDA has them for. They are truly atomic, since launches from several
// threads of the host may share an array.
#pragma once

#include <cuda_mdspan/detail/cpu/keywords.cuh>

namespace cuda_mdspan::detail::cpu {

// Replaces *address by change(*address), and returns what it was.
template <class T, class Change>
T update(T* address, Change change) {
  T old;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  for (;;) {
    T next = change(old);
    if (__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
      return old;
    }
  }
}

} // namespace cuda_mdspan::detail::cpu

#define CUDA_MDSPAN_UPDATE(name, T, expression)                                                              \
  inline T name(T* address, T value) {                                                                       \
    return __cpu::update(address, [&]([[maybe_unused]] T old) -> T { return expression; });                  \
  }
#define CUDA_MDSPAN_SWAP(name, T, unused)                                                                    \
  inline T name(T* address, T expected, T value) {                                                           \
    return __cpu::update(address, [&](T old) { return old == expected ? value : old; });                     \
  }
#define CUDA_MDSPAN_SCOPES(define, name, T, expression)                                                      \
  define(name, T, expression) define(name##_block, T, expression) define(name##_system, T, expression)
#define CUDA_MDSPAN_ATOMIC(name, T, expression) CUDA_MDSPAN_SCOPES(CUDA_MDSPAN_UPDATE, name, T, expression)
#define CUDA_MDSPAN_INTEGERS(define, name, expression)                                                       \
  CUDA_MDSPAN_SCOPES(define, name, int, expression)                                                          \
  CUDA_MDSPAN_SCOPES(define, name, unsigned, expression)                                                     \
  CUDA_MDSPAN_SCOPES(define, name, unsigned long long, expression)
#define CUDA_MDSPAN_ALL_INTEGERS(name, expression)                                                           \
  CUDA_MDSPAN_INTEGERS(CUDA_MDSPAN_UPDATE, name, expression) CUDA_MDSPAN_ATOMIC(name, long long, expression)

CUDA_MDSPAN_INTEGERS(CUDA_MDSPAN_UPDATE, atomicAdd, 0ull + old + value)
CUDA_MDSPAN_ATOMIC(atomicAdd, float, old + value)
CUDA_MDSPAN_ATOMIC(atomicSub, int, 0u + old - value)
CUDA_MDSPAN_ATOMIC(atomicSub, unsigned, old - value)
CUDA_MDSPAN_INTEGERS(CUDA_MDSPAN_UPDATE, atomicExch, value)
CUDA_MDSPAN_ATOMIC(atomicExch, float, value)
CUDA_MDSPAN_ALL_INTEGERS(atomicMin, value < old ? value : old)
CUDA_MDSPAN_ALL_INTEGERS(atomicMax, value > old ? value : old)
CUDA_MDSPAN_ALL_INTEGERS(atomicAnd, (old & value))
CUDA_MDSPAN_ALL_INTEGERS(atomicOr, old | value)
CUDA_MDSPAN_ALL_INTEGERS(atomicXor, old ^ value)
CUDA_MDSPAN_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
CUDA_MDSPAN_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
CUDA_MDSPAN_INTEGERS(CUDA_MDSPAN_SWAP, atomicCAS, )
CUDA_MDSPAN_SWAP(atomicCAS, unsigned short, )

// A source may define its own for `__CUDA_ARCH__ < 600`, which is true here. A template gives way to that.
#define CUDA_MDSPAN_DEFAULT(...)                                                                             \
  template <class = void>                                                                                    \
  CUDA_MDSPAN_UPDATE(__VA_ARGS__)
CUDA_MDSPAN_SCOPES(CUDA_MDSPAN_DEFAULT, atomicAdd, double, old + value)

#undef CUDA_MDSPAN_DEFAULT
#undef CUDA_MDSPAN_ALL_INTEGERS
#undef CUDA_MDSPAN_INTEGERS
#undef CUDA_MDSPAN_ATOMIC
#undef CUDA_MDSPAN_SCOPES
#undef CUDA_MDSPAN_SWAP
#undef CUDA_MDSPAN_UPDATE
