// The functions are built in, so this spares a source the second that <cuda/std/cmath> takes to compile.
#pragma once

#ifndef M_E
#define M_E 2.7182818284590452354
#endif
#ifndef M_LOG2E
#define M_LOG2E 1.4426950408889634074
#endif
#ifndef M_LOG10E
#define M_LOG10E 0.43429448190325182765
#endif
#ifndef M_LN2
#define M_LN2 0.69314718055994530942
#endif
#ifndef M_LN10
#define M_LN10 2.30258509299404568402
#endif
#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
#ifndef M_PI_2
#define M_PI_2 1.57079632679489661923
#endif
#ifndef M_PI_4
#define M_PI_4 0.78539816339744830962
#endif
#ifndef M_1_PI
#define M_1_PI 0.31830988618379067154
#endif
#ifndef M_2_PI
#define M_2_PI 0.63661977236758134308
#endif
#ifndef M_2_SQRTPI
#define M_2_SQRTPI 1.12837916709551257390
#endif
#ifndef M_SQRT2
#define M_SQRT2 1.41421356237309504880
#endif
#ifndef M_SQRT1_2
#define M_SQRT1_2 0.70710678118654752440
#endif
#ifndef INFINITY
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#endif
#ifndef NAN
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#endif
#ifndef HUGE_VALF
#define HUGE_VALF INFINITY
#endif
#ifndef HUGE_VAL
#define HUGE_VAL ((double)INFINITY)
#endif
#ifndef MAXFLOAT
#define MAXFLOAT 3.40282346638528859811704183484516925e+38f
#endif

// C++ computes in double when the arguments are integers or of mixed types. NVRTC finds such a call ambiguous.
template <class _Tp, bool = __is_class(_Tp) || __is_union(_Tp)>
struct __promoted {};
template <class _Tp>
struct __promoted<_Tp, false> {
  using __type = double;
};
#define CUDA_MDSPAN_PROMOTE(name)                                                                            \
  template <class... _Tp>                                                                                    \
  __device__ auto name(_Tp... __x) -> decltype(::name(typename __promoted<_Tp>::__type(__x)...)) {           \
    return ::name(double(__x)...);                                                                           \
  }
// clang-format off
CUDA_MDSPAN_PROMOTE(acos) CUDA_MDSPAN_PROMOTE(acosh) CUDA_MDSPAN_PROMOTE(asin) CUDA_MDSPAN_PROMOTE(asinh)
CUDA_MDSPAN_PROMOTE(atan) CUDA_MDSPAN_PROMOTE(atanh) CUDA_MDSPAN_PROMOTE(cbrt) CUDA_MDSPAN_PROMOTE(ceil)
CUDA_MDSPAN_PROMOTE(cos) CUDA_MDSPAN_PROMOTE(cosh) CUDA_MDSPAN_PROMOTE(erf) CUDA_MDSPAN_PROMOTE(erfc)
CUDA_MDSPAN_PROMOTE(exp) CUDA_MDSPAN_PROMOTE(exp2) CUDA_MDSPAN_PROMOTE(expm1) CUDA_MDSPAN_PROMOTE(fabs)
CUDA_MDSPAN_PROMOTE(floor) CUDA_MDSPAN_PROMOTE(ilogb) CUDA_MDSPAN_PROMOTE(lgamma) CUDA_MDSPAN_PROMOTE(llrint)
CUDA_MDSPAN_PROMOTE(llround) CUDA_MDSPAN_PROMOTE(log) CUDA_MDSPAN_PROMOTE(log10) CUDA_MDSPAN_PROMOTE(log1p)
CUDA_MDSPAN_PROMOTE(log2) CUDA_MDSPAN_PROMOTE(logb) CUDA_MDSPAN_PROMOTE(lrint) CUDA_MDSPAN_PROMOTE(lround)
CUDA_MDSPAN_PROMOTE(nearbyint) CUDA_MDSPAN_PROMOTE(rint) CUDA_MDSPAN_PROMOTE(round) CUDA_MDSPAN_PROMOTE(sin)
CUDA_MDSPAN_PROMOTE(sinh) CUDA_MDSPAN_PROMOTE(sqrt) CUDA_MDSPAN_PROMOTE(tan) CUDA_MDSPAN_PROMOTE(tanh)
CUDA_MDSPAN_PROMOTE(tgamma) CUDA_MDSPAN_PROMOTE(trunc) CUDA_MDSPAN_PROMOTE(atan2)
CUDA_MDSPAN_PROMOTE(copysign) CUDA_MDSPAN_PROMOTE(fdim) CUDA_MDSPAN_PROMOTE(fmax) CUDA_MDSPAN_PROMOTE(fmin)
CUDA_MDSPAN_PROMOTE(fmod) CUDA_MDSPAN_PROMOTE(hypot) CUDA_MDSPAN_PROMOTE(nextafter) CUDA_MDSPAN_PROMOTE(pow)
CUDA_MDSPAN_PROMOTE(remainder) CUDA_MDSPAN_PROMOTE(fma) CUDA_MDSPAN_PROMOTE(isfinite)
CUDA_MDSPAN_PROMOTE(isinf) CUDA_MDSPAN_PROMOTE(isnan) CUDA_MDSPAN_PROMOTE(signbit)
// clang-format on
#undef CUDA_MDSPAN_PROMOTE
