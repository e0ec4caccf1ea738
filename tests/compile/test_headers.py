"""The headers that real sources include, and the names that they take for granted."""

import importlib.util
import math
import subprocess
import sys

import numpy as np
import pytest
from support import module, to_numpy

import cuda_mdspan as cm

pytestmark = pytest.mark.parametrize("compiler", ["cpu", "cuda"])


def includes(names):
    return "".join(f"#include <{name}>\n" for name in names.split())


C_HEADERS = includes("stdio.h stdlib.h string.h assert.h math.h stdint.h stddef.h limits.h float.h")
CXX_HEADERS = includes(
    "cstdio cstdlib cstring cassert cmath cstdint cstddef climits cfloat limits type_traits utility "
    "algorithm array complex tuple functional numeric optional initializer_list"
)
CCCL = includes("cuda/std/cmath cuda/std/cfloat cuda/std/cstdint cuda/std/complex cuda_mdspan/mdspan.cuh")
CUDA = includes("cuda.h cuda_runtime.h device_launch_parameters.h")

CONSTANTS = """
static_assert(M_PI == 3.141592653589793 && M_SQRT1_2 == 0.7071067811865476 && M_LN2 == 0.6931471805599453);
static_assert(FLT_MAX == 0x1.fffffep127f && DBL_EPSILON == 0x1p-52 && INT_MAX == 2147483647);
static_assert(INFINITY > FLT_MAX && sizeof(NAN) == 4 && UINT16_MAX == 65535);
__global__ void k(int64_t, uint, uint8_t*, double* out) { *out = NAN + sqrt(2) + pow(2.f, 0.5); }
"""
LIBRARY = """
static_assert(std::is_same_v<std::make_signed_t<std::uint16_t>, short>);
static_assert(std::numeric_limits<std::int8_t>::max() == 127 && std::clamp(9, 1, std::min(4, 5)) == 4);
static_assert(std::is_same_v<decltype(std::sqrt(1.f)), float> && std::is_same_v<decltype(std::sqrt(1)), double>);
__global__ void library(std::array<double, 2> pair, std::complex<float>* z, double* out) {
  auto [a, b] = pair;
  std::swap(a, b);
  out[0] = std::fmod(a, b) + std::abs(*z) + std::abs(-1.f) + std::memcmp(z, z, sizeof *z);
  *z = std::conj(std::pow(*z, 2.f));
  using namespace std;
  out[1] = sqrt(16.f) + max(a, b) + abs(exp(*z - *z)) + isnan(a);
}
"""
