// The atomics, for the types that CUDA has them for. They are truly atomic, since launches from several
// threads of the host may share an array.
#pragma once

#include <cuda_mdspan/detail/cpu/keywords.cuh>
#include <cuda_mdspan/detail/cpu/sanitizer/hooks.cuh>

namespace cuda_mdspan::detail::cpu {

// Replaces *address by change(*address), and returns what it was.
template <class T, class Change>
CUDA_MDSPAN_UNWATCHED T replace(T* address, Change change) {
  T old;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  for (;;) {
    T next = change(old);
    if (__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
      return old;
    }
  }
}

// The same, with the `access` traits that the sanitizer is told.
template <class T, class Change>
T update(T* address, [[maybe_unused]] unsigned traits, Change change) {
#ifdef CUDA_MDSPAN_SANITIZER
  cuda_mdspan_update(address, sizeof(T), traits | writes);
  const T old = replace(address, change);
  return cuda_mdspan_observe(address, sizeof(T)) ? old : T{};
#else
  return replace(address, change);
#endif
}

// The traits of each operation.
inline constexpr unsigned combining = reads, exchanging = 0, comparing = reads | compares,
                          swapping = reads | swaps;

} // namespace cuda_mdspan::detail::cpu

#define CUDA_MDSPAN_UPDATE(name, T, traits, expression)                                                      \
  inline T name(T* address, T value) {                                                                       \
    return __cpu::update(address, __cpu::traits, [&]([[maybe_unused]] T old) -> T { return expression; });   \
  }
#define CUDA_MDSPAN_SWAP(name, T, traits, unused)                                                            \
  inline T name(T* address, T expected, T value) {                                                           \
    return __cpu::update(address, __cpu::traits, [&](T old) { return old == expected ? value : old; });      \
  }
#define CUDA_MDSPAN_SCOPES(define, name, T, traits, expression)                                              \
  define(name, T, traits, expression) define(name##_system, T, traits, expression)                           \
      define(name##_block, T, traits | __cpu::is_for_block, expression)
#define CUDA_MDSPAN_ATOMIC(...) CUDA_MDSPAN_SCOPES(CUDA_MDSPAN_UPDATE, __VA_ARGS__)
#define CUDA_MDSPAN_INTEGERS(define, name, ...)                                                              \
  CUDA_MDSPAN_SCOPES(define, name, int, __VA_ARGS__)                                                         \
  CUDA_MDSPAN_SCOPES(define, name, unsigned, __VA_ARGS__)                                                    \
  CUDA_MDSPAN_SCOPES(define, name, unsigned long long, __VA_ARGS__)
#define CUDA_MDSPAN_ALL_INTEGERS(name, ...)                                                                  \
  CUDA_MDSPAN_INTEGERS(CUDA_MDSPAN_UPDATE, name, __VA_ARGS__) CUDA_MDSPAN_ATOMIC(name, long long, __VA_ARGS__)

CUDA_MDSPAN_INTEGERS(CUDA_MDSPAN_UPDATE, atomicAdd, combining, 0ull + old + value)
CUDA_MDSPAN_ATOMIC(atomicAdd, float, combining, old + value)
CUDA_MDSPAN_ATOMIC(atomicSub, int, combining, 0u + old - value)
CUDA_MDSPAN_ATOMIC(atomicSub, unsigned, combining, old - value)
CUDA_MDSPAN_INTEGERS(CUDA_MDSPAN_UPDATE, atomicExch, exchanging, value)
CUDA_MDSPAN_ATOMIC(atomicExch, float, exchanging, value)
CUDA_MDSPAN_ALL_INTEGERS(atomicMin, comparing, value < old ? value : old)
CUDA_MDSPAN_ALL_INTEGERS(atomicMax, comparing, value > old ? value : old)
CUDA_MDSPAN_ALL_INTEGERS(atomicAnd, combining, (old & value))
CUDA_MDSPAN_ALL_INTEGERS(atomicOr, combining, old | value)
CUDA_MDSPAN_ALL_INTEGERS(atomicXor, combining, old ^ value)
CUDA_MDSPAN_ATOMIC(atomicInc, unsigned, combining, old >= value ? 0 : old + 1)
CUDA_MDSPAN_ATOMIC(atomicDec, unsigned, combining, old == 0 || old > value ? value : old - 1)
CUDA_MDSPAN_INTEGERS(CUDA_MDSPAN_SWAP, atomicCAS, swapping, )
CUDA_MDSPAN_SWAP(atomicCAS, unsigned short, swapping, )

// A source may define its own for `__CUDA_ARCH__ < 600`, which is true here. A template gives way to that.
#define CUDA_MDSPAN_DEFAULT(...)                                                                             \
  template <class = void>                                                                                    \
  CUDA_MDSPAN_UPDATE(__VA_ARGS__)
CUDA_MDSPAN_SCOPES(CUDA_MDSPAN_DEFAULT, atomicAdd, double, combining, old + value)

#undef CUDA_MDSPAN_DEFAULT
#undef CUDA_MDSPAN_ALL_INTEGERS
#undef CUDA_MDSPAN_INTEGERS
#undef CUDA_MDSPAN_ATOMIC
#undef CUDA_MDSPAN_SCOPES
#undef CUDA_MDSPAN_SWAP
#undef CUDA_MDSPAN_UPDATE
