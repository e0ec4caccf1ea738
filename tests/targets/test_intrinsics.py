"""CUDA's math functions and intrinsics. Run on a GPU too, these show that the targets agree."""

import math

import pytest
from support import module

REAL_FUNCTIONS = {
    "min(x, y)": min(0.75, 2.5),
    "max(x, double(y))": 2.5,
    'min(nanf(""), y)': 2.5,
    "abs(-x)": 0.75,
    "rsqrtf(y)": 2.5**-0.5,
    "rsqrt(double(y))": 2.5**-0.5,
    "rcbrtf(y)": 2.5 ** (-1 / 3),
    "__expf(x)": math.exp(0.75),
    "__exp10f(x)": 10**0.75,
    "__logf(y)": math.log(2.5),
    "__log2f(y)": math.log2(2.5),
    "__sinf(x)": math.sin(0.75),
    "__cosf(x)": math.cos(0.75),
    "__powf(y, x)": 2.5**0.75,
    "__fdividef(x, y)": 0.3,
    "__fdividef(x * 2e38f, y * 1e38f)": 0,
    "__saturatef(y)": 1,
    "__fmaf_rn(x, y, x)": 2.625,
    "__fmul_rn(x, y)": 1.875,
    "sinpif(x)": 0.5**0.5,
    "cospif(x)": -(0.5**0.5),
    "cospif(y)": 0,
    "norm3df(x, y, y)": math.hypot(0.75, 2.5, 2.5),
    "normcdff(x)": (1 + math.erf(0.75 / 2**0.5)) / 2,
    "erff(x)": math.erf(0.75),
    "sizeof(sqrt(x))": 4,
    "sizeof(pow(x, 2))": 4,
    "pow(-y, 3)": -15.625,
    "isnan(sqrtf(-x)) + isinf(y / (x - x))": 2,
    "__int_as_float(__float_as_int(y) + (1 << 23))": 5,
}

INTEGER_FUNCTIONS = {
    "min(n, 3)": -20,
    "min(n, 3u)": 3,
    "max((long long)n, 1ll << 40)": 2**40,
    "__popc(u)": 13,
    "__popcll(n)": 61,
    "__clz(u)": 3,
    "__clz(u - u)": 32,
    "__ffs(u)": 4,
    "__brev(u)": 0x1E6A2C48,
    "__byte_perm(u, n, 0x4012)": 0xEC785634,
    "__funnelshift_l(u, u, 8)": 0x34567812,
    "__funnelshift_r(u, u, 8)": 0x78123456,
    "__mulhi(n, u)": -20 * 0x12345678 >> 32,
    "__umulhi(u, u)": 0x12345678**2 >> 32,
    "__umul64hi(n, u)": (2**64 - 20) * 0x12345678 >> 64,
    "__mul24(n, 3)": -60,
    "__sad(n, 5, 1)": 26,
    "__rhadd(n, 5)": -7,
    "__float2int_rn(y)": 2,
    "__float2int_ru(y)": 3,
    "__float2int_rd(-y)": -3,
    "__float2int_rz(y * 1e20f)": 2**31 - 1,
    "__float2uint_rn(-y)": 0,
    "__float2int_rn(sqrtf(-y))": 0,
    "__double2hiint(y)": 0x40040000,
    "__ldg(out + 99)": 5,
}


def assignments(expressions):
    return "".join(f"  out[{at}] = {text};\n" for at, text in enumerate(expressions))


FUNCTIONS = f"""
__global__ void reals(double* out, float x, float y) {{\n{assignments(REAL_FUNCTIONS)}}}
__global__ void integers(long long* out, int n, unsigned u, float y) {{\n{assignments(INTEGER_FUNCTIONS)}}}
"""


def test_these_kernels_are_valid_cuda_and_take_the_same_bytes_on_both_targets():
    arguments = (None, -1, 2, 0.5)
    on_gpu, on_cpu = (module(FUNCTIONS, target).get_kernel("integers") for target in ("cuda", "cpu"))
    assert on_cpu.pack(*arguments) == on_gpu.pack(*arguments)


def test_real_functions_and_intrinsics(target, xp):
    out = xp.zeros(len(REAL_FUNCTIONS))
    module(FUNCTIONS, target).get_kernel("reals")[1, 1](out, 0.75, 2.5)
    assert dict(zip(REAL_FUNCTIONS, out.tolist(), strict=True)) == pytest.approx(REAL_FUNCTIONS, rel=1e-5)


def test_integer_intrinsics_and_conversions(target, xp):
    out = xp.full(100, 5, "i8")
    module(FUNCTIONS, target).get_kernel("integers")[1, 1](out, -20, 0x12345678, 2.5)
    assert dict(zip(INTEGER_FUNCTIONS, out.tolist(), strict=False)) == INTEGER_FUNCTIONS
