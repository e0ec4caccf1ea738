"""The headers that real sources include, and the names that they take for granted."""

import importlib.util
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cuda.core import Device
from support import module, needs_cuda, to_numpy

import cuda_mdspan as cm

compilers = pytest.mark.parametrize("compiler", ["cpu", "cuda"])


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
static_assert(std::is_same_v<decltype(std::sqrt(1.f)), float>);
static_assert(std::is_same_v<decltype(std::sqrt(1)), double>);
__global__ void library(std::array<double, 2> pair, std::complex<float>* z, double* out) {
  auto [a, b] = pair;
  std::swap(a, b);
  out[0] = std::fmod(a, b) + std::abs(*z) + std::abs(-1.f) + std::memcmp(z, z, sizeof *z);
  *z = std::conj(std::pow(*z, 2.f));
  using namespace std;
  out[1] = sqrt(16.f) + max(a, b) + abs(exp(*z - *z)) + isnan(a);
}
"""
BEFORE_CCCL = C_HEADERS + CXX_HEADERS + CCCL + CONSTANTS + LIBRARY


def results(kernel, xp, *arguments, count=1):
    out = xp.zeros(count)
    kernel[1, 1](*arguments, out)
    return to_numpy(out).tolist()


@compilers
@pytest.mark.parametrize(
    "start",
    ["", C_HEADERS + CUDA],
    ids=["no headers", "headers"],
)
def test_the_c_librarys_names_are_there(compiler, start):
    integer, *others = module(start + CONSTANTS, compiler, False).get_kernel("k").signature
    assert (integer.size, [*map(str, others)]) == (8, ["unsigned int", "unsigned char*", "double*"])


@needs_cuda(12, 8)
def test_nvrtc_compiles_the_cxx_library_before_and_after_cccl():
    for source in (BEFORE_CCCL, CCCL + C_HEADERS + CXX_HEADERS + CONSTANTS + LIBRARY):
        assert str(module(source, "cuda").get_kernel("library").signature[1]) == "cuda::std::complex<float>*"


@needs_cuda(12, 8)
def test_the_cxx_library_computes(target, xp):
    z = xp.array([3 + 4j], np.complex64)
    found = results(module(BEFORE_CCCL, target).get_kernel("library"), xp, (2, 7), z, count=2)
    assert found == pytest.approx([7 % 2 + 5 + 1, 4 + 7 + 1])
    assert to_numpy(z)[0] == pytest.approx(np.conj((3 + 4j) ** 2), rel=1e-5)


def test_integers_and_mixed_types_are_computed_in_double(target, xp):
    source = """__global__ void k(double* out) {
      out[0] = sqrt(2), out[1] = pow(2.f, 0.1), out[2] = -INFINITY, out[3] = isnan(NAN) != 0;
    }"""
    found = results(module(source, target).get_kernel("k"), xp, count=4)
    assert found == pytest.approx([math.sqrt(2), 2**0.1, -math.inf, 1], rel=1e-14)


@compilers
def test_a_source_keeps_the_names_that_it_defines(compiler):
    source = """
    typedef long long int64_t;
    typedef unsigned long long uint64_t;
    typedef unsigned int uint;
    typedef long long ssize_t;
    #ifndef M_PI
    #define M_PI 3.14159
    #endif
    __global__ void k(int64_t, uint64_t, uint) {}
    """
    found = cm.Module(source, target=compiler).get_kernel("k").signature
    assert str(found) == "long long, unsigned long long, unsigned int"


def test_under_nvrtc_a_source_may_give_those_names_any_meaning():
    source = """
    #include <cuda/std/type_traits>
    namespace std { template <class> struct numeric_limits {}; }
    constexpr float M_PI = 3;
    typedef float uint;
    __global__ void k(uint x) { x = M_PI + FLT_EPSILON; }
    """
    assert str(cm.Module(source, ["-w"]).get_kernel("k").signature) == "float"


def test_the_users_own_standard_header_comes_first(tmp_path):
    (tmp_path / "stdint.h").write_text("typedef float int8_t;")
    made = cm.Module("#include <stdint.h>\n__global__ void k(int8_t) {}", ["-I", str(tmp_path)])
    assert str(made.get_kernel("k").signature) == "float"


NVIDIAS = {
    "cuda.h": ("const __grid_constant__ CUtensorMap", "", "CUtensorMap_st"),
    "thrust/complex.h": ("thrust::complex<float>* z", "*z = exp(*z) * 2.0;", "thrust::complex<float>*"),
    "cub/cub.cuh": ("int* x", "*x = cub::BlockReduce<int, 64>().Sum(*x);", "int*"),
    "mma.h": (
        "float* x",
        "using namespace nvcuda::wmma; fragment<accumulator, 16, 16, 16, float> c; fill_fragment(c, 1);"
        "store_matrix_sync(x, c, 16, mem_row_major);",
        "float*",
    ),
    "curand_kernel.h": (
        "float* x",
        "curandStatePhilox4_32_10_t s; curand_init(1, 2, 3, &s); *x = curand_uniform(&s);",
        "float*",
    ),
}


@pytest.mark.parametrize("header", NVIDIAS)
def test_nvidias_headers_need_no_flags(header):
    parameter, body, expected = NVIDIAS[header]
    source = f"#include <{header}>\n__global__ void k({parameter}) {{ {body} }}"
    assert str(cm.Module(source).get_kernel("k").signature) == expected


@pytest.mark.parametrize(
    ("header", "package"),
    [
        ("curand_absent.h", r"cuda-toolkit\[curand\]==1[23]\."),
        ("crt/absent.h", r"cuda-toolkit\[nvcc\]==1[23]\."),
        ("cupy/absent.cuh", "cupy-cuda1[23]x"),
    ],
)
@compilers
def test_a_missing_header_names_its_package(compiler, header, package):
    with pytest.raises(cm.CompileError, match=f"pip install '?{package}"):
        cm.Module(f"#include <{header}>", target=compiler, check_bounds=False)


def tma_example():
    """The manual's, which its own test leaves out, since it needs a recent GPU."""
    text = (Path(__file__).parents[2] / "docs/modules.md").read_text("utf-8")
    return re.search(r"(?s)## TMA descriptors.*?```py\n(.*?)```", text)[1]


def test_the_tma_example_compiles():
    kernel = cm.Module(tma_example().split('"""')[1], ["-arch=sm_90"]).get_kernel("load")
    assert kernel.signature[0].size == 128


@pytest.mark.gpu
@pytest.mark.own_process
def test_the_tma_example_runs(cupy):
    if Device().compute_capability < (9, 0):
        pytest.skip("needs tensor maps")
    exec(tma_example(), {"cm": cm, "np": np})


def test_cupys_headers_are_found_without_importing_it(tmp_path):
    folder = tmp_path / "cupy/_core/include/cupy"
    folder.mkdir(parents=True)
    (tmp_path / "cupy/__init__.py").write_text("raise SystemExit('imported')")
    (folder / "real.cuh").write_text("typedef double real;")
    program = """if True:
        import cuda_mdspan as cm
        for target in ("cuda", "cpu"):
            source = "#include <cupy/real.cuh>\\n__global__ void k(real) {}"
            print(cm.Module(source, target=target, check_bounds=False).get_kernel("k").signature)
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["double", "double"], done.stderr


CUPYS = (
    includes("math.h cupy/complex.cuh cupy/float16.cuh cupy/atomics.cuh cupy/math_constants.h float.h")
    + """
__global__ void k(complex<float>* z, complex<double> w, float16* h, float16 step) {
  *z = conj(*z) * complex<float>(w) + min(abs(*z), CUDART_INF_F);
  atomicAdd(h + 1, max(h[0], step));
}
"""
)


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy's headers")
def test_cupys_number_types_take_the_matching_arrays(target, xp):
    kernel = module(CUPYS, target).get_kernel("k")
    z, h = xp.array([3 + 4j], np.complex64), xp.array([1.5, 2], np.float16)
    kernel[1, 1](z, 2j, h, 0.5)
    assert (to_numpy(z).tolist(), to_numpy(h).tolist()) == ([13 + 6j], [1.5, 3.5])
    with pytest.raises(cm.ArgumentError, match="argument 3"):
        kernel[1, 1](z, 2j, xp.zeros(2, np.int16), 0.5)


def test_a_source_may_define_what_old_gpus_lack(target, xp):
    source = """
    #if __CUDA_ARCH__ < 600
    __device__ double atomicAdd(double* address, double value) {
      auto* bits = (unsigned long long*)address;
      unsigned long long old = *bits, assumed;
      do {
        assumed = old;
        old = atomicCAS(bits, assumed, __double_as_longlong(value + __longlong_as_double(assumed)));
      } while (assumed != old);
      return __longlong_as_double(old);
    }
    #endif
    #if __CUDA_ARCH__ < 350
    template <class T> __device__ T __ldg(const T* address) { return *address; }
    #endif
    __global__ void k(const double* x, double* out) { atomicAdd(out, __ldg(x)); atomicAdd(out, 2); }
    """
    assert results(module(source, target).get_kernel("k"), xp, xp.array([0.5])) == [2.5]


BARRIER = "#include <cuda/barrier>\n__shared__ cuda::barrier<cuda::thread_scope_block> b;\n"


@pytest.mark.parametrize(
    ("source", "feature"),
    [
        (BARRIER + "__global__ void k() { init(&b, 2); b.arrive_and_wait(); }", "cuda::barrier"),
        (
            BARRIER + "__global__ void k() { cuda::device::experimental::cp_async_bulk_commit_group(); }",
            "TMA",
        ),
        ("#include <cuda/ptx>\n__global__ void k() { cuda::ptx::cp_async_bulk_commit_group(); }", "TMA"),
        ("#include <curand_kernel.h>", "cuRAND"),
        ("__global__ void k() { k<<<1, 1>>>(); }", "a kernel that launches kernels"),
    ],
)
def test_the_cpu_target_says_what_it_cannot_run(source, feature):
    with pytest.raises(cm.CompileError, match=f"The CPU target cannot run {feature}.\nUse target='cuda'"):
        cm.Module(source, target="cpu", check_bounds=False)


def test_the_cpu_target_takes_a_header_whose_barrier_goes_unused():
    source = "#include <cuda/barrier>\n__global__ void k(double* out) { int barrier = 1; *out = barrier; }"
    assert results(cm.Module(source, target="cpu", check_bounds=False).get_kernel("k"), np) == [1]
