"""Narrow floats, complex numbers and vectors. Run on a GPU too, these show that the targets agree."""

import numpy as np
import pytest
from support import HEADER, module, to_numpy

TYPES = (
    HEADER
    + """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda/std/complex>

template <class T, class Pair>
__device__ void narrow(float* out) {
  __shared__ T total;
  const T x = float(threadIdx.x), four = 4.0f;
  if (threadIdx.x == 0) total = T(0.0f);
  __syncthreads();
  atomicAdd(&total, T(1.0f));
  const T next = __shfl_down_sync(~0u, x, 1);
  __syncthreads();
  if (threadIdx.x == 3) {
    const Pair pair = __hfma2(Pair(x, next), Pair(four, four), Pair(x, x));
    out[0] = total, out[1] = next, out[2] = x * four + x, out[3] = hsqrt(x * x);
    out[4] = pair.x, out[5] = pair.y, out[6] = hrint(T(2.5f)), out[7] = T(2049.0f);
  }
}
__global__ void with_half(float* out) { narrow<__half, __half2>(out); }
__global__ void with_bfloat16(float* out) { narrow<__nv_bfloat16, __nv_bfloat162>(out); }

__global__ void scale_half(view<__half, 1> x, __half a, __half2 b) {
  x(threadIdx.x) = x(threadIdx.x) * a + b.y;
}
__global__ void through_fp8(float* x) { x[threadIdx.x] = float(__nv_fp8_e4m3(x[threadIdx.x])); }
__global__ void rotate(view<cuda::std::complex<float>, 1> z, cuda::std::complex<float> w) {
  z(threadIdx.x) = conj(z(threadIdx.x)) * w + abs(w);
}
__global__ void swizzle(view<float4, 1> v, char tag, float3 a, double2 b) {
  const float4 old = v(threadIdx.x);
  v(threadIdx.x) = make_float4(old.w + a.x, old.z + a.z, old.y + b.y, old.x + tag);
}
"""
)


def test_these_kernels_are_valid_cuda_and_take_the_same_bytes_on_both_targets():
    arguments = (np.zeros((2, 4), "f4"), 1, (2, 3, 4), (5, 6))
    on_gpu, on_cpu = (module(TYPES, target).get_kernel("swizzle") for target in ("cuda", "cpu"))
    assert on_cpu.pack(*arguments) == on_gpu.pack(*arguments)


@pytest.mark.parametrize("name", ["with_half", "with_bfloat16"])
def test_16_bit_floats_have_arithmetic_math_shuffles_and_atomics(target, xp, name):
    out = xp.zeros(8, "f4")
    module(TYPES, target).get_kernel(name)[1, 32](out)
    assert out.tolist() == [32, 4, 15, 3, 15, 19, 2, 2048]


def test_half_arrays_and_scalars(target, xp):
    x = xp.arange(4, dtype="f2")
    module(TYPES, target).get_kernel("scale_half")[1, 4](x, 0.5, (7, 1))
    assert x.tolist() == [1, 1.5, 2, 2.5]


def test_fp8_rounds_and_saturates(target, xp):
    x = xp.asarray([1.1, 17, 1000], "f4")
    module(TYPES, target).get_kernel("through_fp8")[1, 3](x)
    assert x.tolist() == [1.125, 16, 448]


def test_complex_arrays_and_scalars(target, xp):
    values = np.array([1 + 2j, -3j], "c8")
    z = xp.array(values)
    module(TYPES, target).get_kernel("rotate")[1, 2](z, 3 + 4j)
    np.testing.assert_allclose(to_numpy(z), values.conj() * (3 + 4j) + 5, rtol=1e-6)


def test_vector_arrays_and_scalars(target, xp):
    v = xp.arange(8, dtype="f4").reshape(2, 4)
    module(TYPES, target).get_kernel("swizzle")[1, 2](v, 40, (10, 0, 20), (0, 30))
    assert v.tolist() == [[13, 22, 31, 40], [17, 26, 35, 44]]
