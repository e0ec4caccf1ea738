// CUDA's math functions and intrinsics, beyond those of the C library. The fast ones are exact here.
#pragma once

#include <limits>

#include <cuda_mdspan/detail/cpu/keywords.cuh>

// The C library declares these names too, or will, so they take its linkage.
extern "C" {
inline float __expf(float x) noexcept { return expf(x); }
inline float __exp10f(float x) noexcept { return exp10f(x); }
inline float __logf(float x) noexcept { return logf(x); }
inline float __log2f(float x) noexcept { return log2f(x); }
inline float __log10f(float x) noexcept { return log10f(x); }
inline float __sinf(float x) noexcept { return sinf(x); }
inline float __cosf(float x) noexcept { return cosf(x); }
inline float __tanf(float x) noexcept { return tanf(x); }
inline float __tanhf(float x) noexcept { return tanhf(x); }
inline float __powf(float x, float y) noexcept { return exp2(y * log2(double(x))); }
inline void __sincosf(float x, float* sine, float* cosine) noexcept { sincosf(x, sine, cosine); }
inline double rsqrt(double x) noexcept { return 1 / sqrt(x); }
inline float rsqrtf(float x) noexcept { return rsqrt(double(x)); }
// The argument is reduced first, so that whole and half turns give exact zeros.
inline double sinpi(double x) noexcept {
  const double turn = remainder(x, 2.0);
  return sin(M_PI * (fabs(turn) > 0.5 ? copysign(1.0, turn) - turn : turn));
}
inline double cospi(double x) noexcept { return sinpi(0.5 - fabs(remainder(x, 2.0))); }
inline float sinpif(float x) noexcept { return sinpi(double(x)); }
inline float cospif(float x) noexcept { return cospi(double(x)); }
}

namespace cuda_mdspan::detail::cpu {

// The GPU's conversions saturate. A NaN gives 0, or the lone top bit if either side has 64 bits.
template <class To, class From>
To saturate(From whole) {
  using limits = std::numeric_limits<To>;
  if (whole != whole) {
    return sizeof(To) == 8 || sizeof(From) == 8 ? To(To(1) << (8 * sizeof(To) - 1)) : 0;
  }
  return whole <= From(limits::min())   ? limits::min()
         : whole >= From(limits::max()) ? limits::max()
                                        : To(whole);
}

} // namespace cuda_mdspan::detail::cpu

#define CUDA_MDSPAN_MIN_MAX(Result, A, B)                                                                    \
  constexpr Result min(A a, B b) { return (Result)b < (Result)a ? (Result)b : (Result)a; }                   \
  constexpr Result max(A a, B b) { return (Result)b > (Result)a ? (Result)b : (Result)a; }
#define CUDA_MDSPAN_SIGNS(T)                                                                                 \
  CUDA_MDSPAN_MIN_MAX(T, T, T)                                                                               \
  CUDA_MDSPAN_MIN_MAX(unsigned T, unsigned T, unsigned T)                                                    \
  CUDA_MDSPAN_MIN_MAX(unsigned T, T, unsigned T) CUDA_MDSPAN_MIN_MAX(unsigned T, unsigned T, T)
CUDA_MDSPAN_SIGNS(int)
CUDA_MDSPAN_SIGNS(long)
CUDA_MDSPAN_SIGNS(long long)
#undef CUDA_MDSPAN_SIGNS
#undef CUDA_MDSPAN_MIN_MAX

inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
inline double min(float a, double b) { return fmin(double(a), b); }
inline double max(float a, double b) { return fmax(double(a), b); }
inline double min(double a, float b) { return fmin(a, double(b)); }
inline double max(double a, float b) { return fmax(a, double(b)); }
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

// C++ would take this power in double.
inline float pow(float x, int n) { return pow(double(x), double(n)); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline float sinpi(float x) { return sinpif(x); }
inline float cospi(float x) { return cospif(x); }
inline float exp10(float x) { return exp10f(x); }
inline void sincos(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline float fdividef(float x, float y) { return x / y; }
// A GPU multiplies by the reciprocal, and flushes one that is subnormal to zero.
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? x * copysignf(0, y) : x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

#define CUDA_MDSPAN_REAL(T, suffix, letter)                                                                  \
  inline T rcbrt##suffix(T x) { return 1 / cbrt(x); }                                                        \
  inline T rhypot##suffix(T x, T y) { return 1 / hypot(x, y); }                                              \
  inline T norm3d##suffix(T x, T y, T z) { return hypot(hypot(x, y), z); }                                   \
  inline T norm4d##suffix(T x, T y, T z, T w) { return hypot(hypot(x, y), hypot(z, w)); }                    \
  inline T rnorm3d##suffix(T x, T y, T z) { return 1 / norm3d##suffix(x, y, z); }                            \
  inline T rnorm4d##suffix(T x, T y, T z, T w) { return 1 / norm4d##suffix(x, y, z, w); }                    \
  inline T normcdf##suffix(T x) { return erfc(-x * M_SQRT1_2) / 2; }                                         \
  inline void sincospi##suffix(T x, T* sine, T* cosine) { *sine = sinpi(x), *cosine = cospi(x); }            \
  inline T __##letter##add_rn(T x, T y) { return x + y; }                                                    \
  inline T __##letter##sub_rn(T x, T y) { return x - y; }                                                    \
  inline T __##letter##mul_rn(T x, T y) { return x * y; }                                                    \
  inline T __##letter##div_rn(T x, T y) { return x / y; }                                                    \
  inline T __##letter##rcp_rn(T x) { return 1 / x; }                                                         \
  inline T __##letter##sqrt_rn(T x) { return sqrt(x); }
CUDA_MDSPAN_REAL(float, f, f)
CUDA_MDSPAN_REAL(double, , d)
#undef CUDA_MDSPAN_REAL

#define CUDA_MDSPAN_CONVERT(Real, name, Whole)                                                               \
  inline Whole __##Real##2##name##_rn(Real x) { return __cpu::saturate<Whole>(nearbyint(x)); }               \
  inline Whole __##Real##2##name##_rz(Real x) { return __cpu::saturate<Whole>(trunc(x)); }                   \
  inline Whole __##Real##2##name##_ru(Real x) { return __cpu::saturate<Whole>(ceil(x)); }                    \
  inline Whole __##Real##2##name##_rd(Real x) { return __cpu::saturate<Whole>(floor(x)); }                   \
  inline Real __##name##2##Real##_rn(Whole x) { return x; }
CUDA_MDSPAN_CONVERT(float, int, int)
CUDA_MDSPAN_CONVERT(float, uint, unsigned)
CUDA_MDSPAN_CONVERT(float, ll, long long)
CUDA_MDSPAN_CONVERT(float, ull, unsigned long long)
CUDA_MDSPAN_CONVERT(double, int, int)
CUDA_MDSPAN_CONVERT(double, uint, unsigned)
CUDA_MDSPAN_CONVERT(double, ll, long long)
CUDA_MDSPAN_CONVERT(double, ull, unsigned long long)
#undef CUDA_MDSPAN_CONVERT
inline float __double2float_rn(double x) { return x; }

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double((0ull + high) << 32 | unsigned(low));
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit != 64; ++bit) {
    reversed = reversed << 1 | (x >> bit & 1);
  }
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int at = 0; at != 4; ++at) {
    result |= (((0ull + high) << 32 | low) >> 8 * (selector >> 4 * at & 7) & 255) << 8 * at;
  }
  return result;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((0ull + high) << 32 | low) << (shift & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((0ull + high) << 32 | low) >> (shift & 31);
}
inline int __mulhi(int x, int y) { return 1ll * x * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return 1ull * x * y >> 32; }
inline long long __mul64hi(long long x, long long y) { return __int128_t(x) * y >> 64; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return __uint128_t(x) * y >> 64;
}
inline int __mul24(int x, int y) { return 1ll * (int(unsigned(x) << 8) >> 8) * (int(unsigned(y) << 8) >> 8); }
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
inline int __hadd(int x, int y) { return (0ll + x + y) >> 1; }
inline int __rhadd(int x, int y) { return (1ll + x + y) >> 1; }
inline unsigned __uhadd(unsigned x, unsigned y) { return (0ull + x + y) >> 1; }
inline unsigned __urhadd(unsigned x, unsigned y) { return (1ull + x + y) >> 1; }
inline unsigned __sad(int x, int y, unsigned sum) { return sum + unsigned(max(x, y)) - unsigned(min(x, y)); }
inline unsigned __usad(unsigned x, unsigned y, unsigned sum) { return sum + max(x, y) - min(x, y); }

// Cache hints mean nothing here. A source's own template for old GPUs is more specialized than these.
#define CUDA_MDSPAN_LOAD(name)                                                                               \
  template <class Pointer>                                                                                   \
  auto name(Pointer address) {                                                                               \
    return *address;                                                                                         \
  }
#define CUDA_MDSPAN_STORE(name)                                                                              \
  template <class T, class Value>                                                                            \
  void name(T* address, Value value) {                                                                       \
    *address = value;                                                                                        \
  }
CUDA_MDSPAN_LOAD(__ldg)
CUDA_MDSPAN_LOAD(__ldca)
CUDA_MDSPAN_LOAD(__ldcg)
CUDA_MDSPAN_LOAD(__ldcs)
CUDA_MDSPAN_LOAD(__ldcv)
CUDA_MDSPAN_LOAD(__ldlu)
CUDA_MDSPAN_STORE(__stcg)
CUDA_MDSPAN_STORE(__stcs)
CUDA_MDSPAN_STORE(__stwb)
CUDA_MDSPAN_STORE(__stwt)
#undef CUDA_MDSPAN_STORE
#undef CUDA_MDSPAN_LOAD

// It counts nanoseconds.
inline long long clock64() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}
