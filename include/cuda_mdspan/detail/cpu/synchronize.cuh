// Barriers, fences, and what the lanes of a warp do together.
#pragma once

#include <type_traits>

#include <cuda_mdspan/detail/cpu/keywords.cuh>
#include <cuda_mdspan/detail/cpu/runtime.cuh>

// These are macros so that each place in the source has a number, however the compiler copies or merges it.
#define __syncthreads() __cuda_mdspan_sync(__COUNTER__, __LINE__)
#define __syncthreads_count(...) __cuda_mdspan_count(__COUNTER__, __LINE__, (__VA_ARGS__))
#define __syncthreads_and(...) __cuda_mdspan_all(__COUNTER__, __LINE__, (__VA_ARGS__))
#define __syncthreads_or(...) __cuda_mdspan_any(__COUNTER__, __LINE__, (__VA_ARGS__))
#define __activemask() __cuda_mdspan_active(__COUNTER__)

inline void __cuda_mdspan_sync(int site, int line) { __cpu::cuda_mdspan_barrier(site, line, 0); }
inline int __cuda_mdspan_count(int site, int line, int vote) {
  return __cpu::cuda_mdspan_barrier(site, line, vote).in_favour;
}
inline int __cuda_mdspan_any(int site, int line, int vote) {
  return __cuda_mdspan_count(site, line, vote) > 0;
}
inline int __cuda_mdspan_all(int site, int line, int vote) { return !__cuda_mdspan_any(site, line, !vote); }
inline unsigned __cuda_mdspan_active(int site) {
  return __cpu::cuda_mdspan_warp(__cpu::warp_operation::active, ~0u, 0, site);
}

inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }
inline void __nanosleep(unsigned) {}
[[noreturn]] inline void __trap() { __cpu::cuda_mdspan_fail(__cpu::failure::trap); }

struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;

namespace cuda_mdspan::detail::cpu {

template <class T, class... Ts>
inline constexpr bool is_one_of = (std::is_same_v<T, Ts> || ...);

// The type that CUDA's overloads of a shuffle would choose.
template <class T>
using shuffled = typename std::conditional_t<is_one_of<T, __half, __half2, __nv_bfloat16, __nv_bfloat162>,
                                             std::enable_if<true, T>, std::common_type<T, int>>::type;

template <class T>
unsigned long long to_word(const T& value) {
  static_assert(sizeof(T) <= 8, "lanes exchange at most 8 bytes");
  unsigned long long word = 0;
  __builtin_memcpy(&word, &value, sizeof(T));
  return word;
}

inline unsigned rank_in_block() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}
inline int lane() { return rank_in_block() % warpSize; }

template <class T>
T read_lane(unsigned mask, T value, int source) {
  const unsigned long long word = cuda_mdspan_warp(warp_operation::shuffle, mask, to_word(value), source);
  __builtin_memcpy(static_cast<void*>(&value), &word, sizeof(T));
  return value;
}

inline unsigned ballot(unsigned mask, bool vote) {
  return cuda_mdspan_warp(warp_operation::ballot, mask, vote, 0);
}

template <class T, class Op>
T reduce_lanes(unsigned mask, T value, Op op) {
  unsigned lanes = ballot(mask, true);
  T total = read_lane(mask, value, __builtin_ctz(lanes));
  while ((lanes &= lanes - 1) != 0) {
    total = op(total, read_lane(mask, value, __builtin_ctz(lanes)));
  }
  return total;
}

} // namespace cuda_mdspan::detail::cpu

inline void __syncwarp(unsigned mask = ~0u) {
  __cpu::cuda_mdspan_warp(__cpu::warp_operation::sync, mask, 0, 0);
}
inline unsigned __ballot_sync(unsigned mask, int vote) { return __cpu::ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return __cpu::ballot(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __cpu::ballot(mask, !vote) == 0; }
inline int __uni_sync(unsigned mask, int vote) { return !__any_sync(mask, vote) | __all_sync(mask, vote); }

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  return __cpu::cuda_mdspan_warp(__cpu::warp_operation::match, mask, __cpu::to_word(+value), 0);
}
template <class T>
unsigned __match_all_sync(unsigned mask, T value, int* all) {
  const unsigned present = __cpu::ballot(mask, true);
  *all = __match_any_sync(mask, value) == present;
  return *all ? present : 0;
}

// As in PTX, only five bits of a lane's number or distance count. `width` cuts the warp into segments.
template <class T>
__cpu::shuffled<T> __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return __cpu::read_lane<__cpu::shuffled<T>>(mask, value,
                                              (__cpu::lane() & -width) | (source & (width - 1) & 31));
}
template <class T>
__cpu::shuffled<T> __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = warpSize) {
  const int own = __cpu::lane(), source = own - int(distance & 31);
  return __cpu::read_lane<__cpu::shuffled<T>>(mask, value, source < (own & -width) ? own : source);
}
template <class T>
__cpu::shuffled<T> __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = warpSize) {
  const int own = __cpu::lane(), source = own + int(distance & 31);
  return __cpu::read_lane<__cpu::shuffled<T>>(mask, value,
                                              source > ((own | (width - 1)) & 31) ? own : source);
}
template <class T>
__cpu::shuffled<T> __shfl_xor_sync(unsigned mask, T value, int flips, int width = warpSize) {
  const int own = __cpu::lane(), source = own ^ (flips & 31);
  return __cpu::read_lane<__cpu::shuffled<T>>(mask, value, source > (own | (width - 1)) ? own : source);
}

#define CUDA_MDSPAN_REDUCE(name, T, expression)                                                              \
  inline T __reduce_##name##_sync(unsigned mask, T value) {                                                  \
    return __cpu::reduce_lanes(mask, value, [](T a, T b) -> T { return expression; });                       \
  }
CUDA_MDSPAN_REDUCE(add, int, unsigned(a) + b)
CUDA_MDSPAN_REDUCE(min, int, b < a ? b : a)
CUDA_MDSPAN_REDUCE(max, int, b > a ? b : a)
CUDA_MDSPAN_REDUCE(add, unsigned, a + b)
CUDA_MDSPAN_REDUCE(min, unsigned, b < a ? b : a)
CUDA_MDSPAN_REDUCE(max, unsigned, b > a ? b : a)
CUDA_MDSPAN_REDUCE(and, unsigned, (a & b))
CUDA_MDSPAN_REDUCE(or, unsigned, a | b)
CUDA_MDSPAN_REDUCE(xor, unsigned, a ^ b)
#undef CUDA_MDSPAN_REDUCE
