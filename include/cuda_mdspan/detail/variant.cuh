// Comes just before a source that is compiled for a variant, and turns its kernels into device functions.
//
// A generated kernel then calls one of them. It has the same parameters, and first replaces fields of theirs
// with equal values of which the compiler knows more. cuda_mdspan/_catalog/variant_code.py writes it.
#pragma once

#include <cuda_mdspan/detail/narrow.cuh>

#undef __global__
#undef __launch_bounds__
#undef __maxnreg__
#undef __cluster_dims__
#undef __grid_constant__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __cluster_dims__(...)
#define __grid_constant__

#ifdef CUDA_MDSPAN_CPU
#define __global__
#define CUDA_MDSPAN_KERNEL __attribute__((__used__, __retain__, __aligned__(256)))
#define CUDA_MDSPAN_UNCHANGED
// Here each assumption is checked, even with NDEBUG.
#define CUDA_MDSPAN_ASSUME(fact) ((fact) ? void() : __assert_fail("a variant's " #fact, "", 0, ""))
#else
// __forceinline__ holds `inline`, which the source may say too, and which an explicit instantiation may not.
#define __global__ __device__ __inline_hint__
#define CUDA_MDSPAN_KERNEL __attribute__((global))
#define CUDA_MDSPAN_UNCHANGED const __attribute__((grid_constant))
// The variable keeps a call in `fact` from being taken for a side effect, and dropped.
#define CUDA_MDSPAN_ASSUME(fact)                                                                             \
  do {                                                                                                       \
    const bool holds_ = (fact);                                                                              \
    __builtin_assume(holds_);                                                                                \
  } while (false)
#endif

namespace cuda_mdspan::detail {
namespace variant {

// The generated code defines these.
__device__ __forceinline__ bool may_pack_();
__device__ __forceinline__ bool only_adds_();

} // namespace variant

template <class, class>
struct loops;

// What a variant knows lets the optimiser drop most of the algorithms' loops, so it can afford them all.
template <class T>
struct loops<T, void> {
  static constexpr bool has_all = true;
  static __device__ __forceinline__ bool may_pack() { return variant::may_pack_(); }
  static __device__ __forceinline__ bool only_add() { return variant::only_adds_(); }
};

namespace variant {

// The generated kernel follows the source, where `int` may be a macro.
using int8_ = signed char;
using int16_ = short;
using int32_ = int;
using int64_ = long long;

template <class Field, class Parameter>
__device__ __forceinline__ Field get(const Parameter& parameter, int offset) {
  Field value;
  memcpy(&value, reinterpret_cast<const char*>(__builtin_addressof(parameter)) + offset, sizeof value);
  return value;
}

template <class Field, class Parameter>
__device__ __forceinline__ void set(Parameter& parameter, int offset, Field value) {
#ifdef CUDA_MDSPAN_CPU
  CUDA_MDSPAN_ASSUME(value == variant::get<Field>(parameter, offset));
#endif
  memcpy(reinterpret_cast<char*>(__builtin_addressof(parameter)) + offset, &value, sizeof value);
}

// A loop whose bound is seen to come from an int gets a 32-bit counter, and only those are unrolled.
__device__ __forceinline__ int positive_int(int value, int multiple) {
  value &= -multiple;
  CUDA_MDSPAN_ASSUME(value > 0);
  return value;
}

// This takes 64 bits, as views hold them. Of an int, the optimiser would forget it when it widens that.
__device__ __forceinline__ long long above(long long value, int limit) {
  CUDA_MDSPAN_ASSUME(value > limit);
  return value;
}

// The first of these removes tests of the address, and the second widens loads. In one function, the
// optimiser would drop the first.
__device__ __forceinline__ char* multiple_of_16(char* address) {
  CUDA_MDSPAN_ASSUME(reinterpret_cast<unsigned long long>(address) % 16 == 0);
  return address;
}

__device__ __forceinline__ char* aligned(char* address) {
#if !defined(CUDA_MDSPAN_CPU) && __CUDACC_VER_MAJOR__ < 13
  // That NVRTC ignores the assumption, but sees bits that are cleared.
  address = static_cast<char*>(__cvta_global_to_generic(__cvta_generic_to_global(address) & ~15ull));
#endif
  return static_cast<char*>(__builtin_assume_aligned(address, 16));
}

} // namespace variant
} // namespace cuda_mdspan::detail
