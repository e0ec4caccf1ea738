// CUDA's keywords and built-in variables, for a host compiler.
#pragma once

#define CUDA_MDSPAN_CPU 1

// The sanitizer keeps one address of each access, which gives the user's line only if all calls are inlined.
// And the compiler does not announce the struct that a call takes or returns.
#ifdef CUDA_MDSPAN_SANITIZER
#define CUDA_MDSPAN_FLATTEN __attribute__((__flatten__))
#else
#define CUDA_MDSPAN_FLATTEN
#endif
#define CUDA_MDSPAN_UNWATCHED __attribute__((__no_sanitize_thread__))

// Kernels and constants are marked as retained. Unlike a section or a visibility, that holds for templates
// and for static names. A compiler that was built without it ignores it, and leaves the alignments to tell.
// cuda_mdspan/_targets/cpu/objects.py looks for these marks.
#define __global__ __attribute__((__used__, __retain__, __aligned__(256))) CUDA_MDSPAN_FLATTEN
#define __constant__ __attribute__((__used__, __retain__, __aligned__(2048)))
#define __host__
#define __device__
#define __managed__
#define __grid_constant__
// One thread of the host runs one block at a time.
#define __shared__ thread_local

#define __forceinline__ inline
// It must be empty, since the C++ library writes __attribute__((__noinline__)).
#define __noinline__
#define __inline_hint__
#define __align__(bytes) __attribute__((__aligned__(bytes)))
#define __maxnreg__(count)
#ifdef __clang__
#define __launch_bounds__(...)
#else
// The bound becomes that many unreached instructions before the kernel, where it can be read off.
#define CUDA_MDSPAN_PAD(count, ...) __attribute__((patchable_function_entry((count), (count))))
#define __launch_bounds__(...) CUDA_MDSPAN_PAD(__VA_ARGS__, )
#define __builtin_assume(condition) ((void)0)
#endif
#define __cluster_dims__(...) _Pragma("GCC error \"The CPU target cannot run clusters.\"")

// What the runtime's headers expect of crt/host_defines.h, which its wheel lacks.
#define __HOST_DEFINES_H__
#define __builtin_align__(bytes) __align__(bytes)
#define __device_builtin__
#define __cudart_builtin__
#define CUDARTAPI
#define CUDARTAPI_CDECL

// Thrust's default would bring in CUB.
#ifndef THRUST_DEVICE_SYSTEM
#define THRUST_DEVICE_SYSTEM THRUST_DEVICE_SYSTEM_CPP
#endif

#define __assert_fail cuda_mdspan_assert_fail

// NVRTC has what these headers declare built in, except for a few old names that kernels like to use.
#define gamma __host_gamma
#define index __host_index
#define random __host_random
#define select __host_select
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#undef gamma
#undef index
#undef random
#undef select

#ifdef CUDA_MDSPAN_SANITIZER
#include <cuda_mdspan/detail/cpu/sanitizer/copies.cuh>
#endif

#include <new>
#include <vector_functions.h>
#include <vector_types.h>

#include <cuda_mdspan/detail/cpu/runtime.cuh>

// CUDA's functions are global, and reach their helpers through this reserved name.
namespace __cpu = cuda_mdspan::detail::cpu;

#pragma GCC visibility push(default)
extern __thread const uint3 threadIdx;
extern __thread const uint3 blockIdx;
extern __thread const dim3 blockDim;
extern __thread const dim3 gridDim;
#pragma GCC visibility pop
inline constexpr int warpSize = 32;

// The linker makes every `extern __shared__` array a name for this. It has room for the most that a GPU
// gives a block, and for the margin that the runner watches. Linked sources all define it, so it is weak.
extern "C" {
[[gnu::weak]] alignas(1024) __thread char cuda_mdspan_dynamic_shared[228 << 10];
[[gnu::visibility("default"), gnu::used, gnu::retain, gnu::weak]] char* cuda_mdspan_find_dynamic_shared() {
  return cuda_mdspan_dynamic_shared;
}
}
