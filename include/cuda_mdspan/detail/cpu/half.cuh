// What cuda_fp16.h and cuda_bf16.h declare for the device alone. The shims of those headers expand it.
#pragma once

#include <cuda_mdspan/detail/cpu/atomics.cuh>
#include <cuda_mdspan/detail/cpu/math.cuh>

#define CUDA_MDSPAN_HALF_MATH(T, T2, name, expression)                                                       \
  inline T h##name(T value) {                                                                                \
    const double x = float(value);                                                                           \
    return T(expression);                                                                                    \
  }                                                                                                          \
  inline T2 h2##name(T2 value) { return T2(h##name(value.x), h##name(value.y)); }

#define CUDA_MDSPAN_HALF_FMA(T, T2, suffix, expression)                                                      \
  inline T __hfma##suffix(T a, T b, T c) {                                                                   \
    const double x = fma(double(float(a)), double(float(b)), double(float(c)));                              \
    return T(expression);                                                                                    \
  }                                                                                                          \
  inline T2 __hfma2##suffix(T2 a, T2 b, T2 c) {                                                              \
    return T2(__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y));                                 \
  }

// The headers have the conversion that rounds toward zero.
#define CUDA_MDSPAN_HALF_ROUND(T, name)                                                                      \
  inline auto name##_rn(T x) { return name##_rz(hrint(x)); }                                                 \
  inline auto name##_ru(T x) { return name##_rz(hceil(x)); }                                                 \
  inline auto name##_rd(T x) { return name##_rz(hfloor(x)); }

#define CUDA_MDSPAN_HALF(T, T2, prefix)                                                                      \
  CUDA_MDSPAN_HALF_MATH(T, T2, ceil, ceil(x))                                                                \
  CUDA_MDSPAN_HALF_MATH(T, T2, floor, floor(x))                                                              \
  CUDA_MDSPAN_HALF_MATH(T, T2, rint, rint(x))                                                                \
  CUDA_MDSPAN_HALF_MATH(T, T2, trunc, trunc(x))                                                              \
  CUDA_MDSPAN_HALF_MATH(T, T2, rcp, 1 / x)                                                                   \
  CUDA_MDSPAN_HALF_MATH(T, T2, sqrt, sqrt(x))                                                                \
  CUDA_MDSPAN_HALF_MATH(T, T2, rsqrt, rsqrt(x))                                                              \
  CUDA_MDSPAN_HALF_MATH(T, T2, exp, exp(x))                                                                  \
  CUDA_MDSPAN_HALF_MATH(T, T2, exp2, exp2(x))                                                                \
  CUDA_MDSPAN_HALF_MATH(T, T2, exp10, exp10(x))                                                              \
  CUDA_MDSPAN_HALF_MATH(T, T2, log, log(x))                                                                  \
  CUDA_MDSPAN_HALF_MATH(T, T2, log2, log2(x))                                                                \
  CUDA_MDSPAN_HALF_MATH(T, T2, log10, log10(x))                                                              \
  CUDA_MDSPAN_HALF_MATH(T, T2, sin, sin(x))                                                                  \
  CUDA_MDSPAN_HALF_MATH(T, T2, cos, cos(x))                                                                  \
  CUDA_MDSPAN_HALF_MATH(T, T2, tanh, tanh(x))                                                                \
  CUDA_MDSPAN_HALF_MATH(T, T2, tanh_approx, tanh(x))                                                         \
  CUDA_MDSPAN_HALF_FMA(T, T2, , x)                                                                           \
  CUDA_MDSPAN_HALF_FMA(T, T2, _relu, x < 0 ? 0 : x)                                                          \
  CUDA_MDSPAN_HALF_FMA(T, T2, _sat, fmin(fmax(x, 0.0), 1.0))                                                 \
  CUDA_MDSPAN_HALF_ROUND(T, prefix##2short)                                                                  \
  CUDA_MDSPAN_HALF_ROUND(T, prefix##2ushort)                                                                 \
  CUDA_MDSPAN_HALF_ROUND(T, prefix##2int)                                                                    \
  CUDA_MDSPAN_HALF_ROUND(T, prefix##2uint)                                                                   \
  CUDA_MDSPAN_HALF_ROUND(T, prefix##2ll)                                                                     \
  CUDA_MDSPAN_HALF_ROUND(T, prefix##2ull)                                                                    \
  inline T atomicAdd(T* address, T value) {                                                                  \
    return __cpu::update(address, __cpu::combining, [&](T old) { return __hadd(old, value); });              \
  }                                                                                                          \
  inline T2 atomicAdd(T2* address, T2 value) {                                                               \
    return T2(atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y));                             \
  }
