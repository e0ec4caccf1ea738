"""CUDA's execution model and built-in functions. Run on a GPU too, these show that the targets agree."""

import ctypes
import math

import numpy as np
import pytest
from support import HEADER, module, to_numpy

import cuda_mdspan as cm
from cuda_mdspan._cpu.compiler import host_compiler

THREADS = (
    HEADER
    + """
__global__ void coordinates(view<int, 7> out) {
  const auto put = [&](int at, int value) {
    out(blockIdx.z, blockIdx.y, blockIdx.x, threadIdx.z, threadIdx.y, threadIdx.x, at) += value;
  };
  put(0, 1);
  put(1, gridDim.x * 100 + gridDim.y * 10 + gridDim.z);
  put(2, blockDim.x * 100 + blockDim.y * 10 + blockDim.z);
}

struct Plan { int blockDim, threadIdx; };
__global__ void members(int* out) {
  const Plan plan{3, 4};
  *out = plan.blockDim * plan.threadIdx + blockDim.x;
}

__global__ void transpose(view<float, 2> out, view<const float, 2> in) {
  __shared__ float tile[32][33];
  const int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * 32, top = blockIdx.y * 32;
  if (top + y < in.extent(0) && left + x < in.extent(1)) tile[y][x] = in(top + y, left + x);
  __syncthreads();
  if (left + y < out.extent(0) && top + x < out.extent(1)) out(left + y, top + x) = tile[x][y];
}

template <class T>
__device__ T* dynamic() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}

template <class T>
__global__ void block_sums(view<T, 1> sums, view<const T, 2> rows) {
  T* partial = dynamic<T>();
  partial[threadIdx.x] = rows(blockIdx.x, threadIdx.x);
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) sums(blockIdx.x) = partial[0];
}
template __global__ void block_sums(view<double, 1>, view<const double, 2>);

__global__ void aliases(int* out) {
  extern __shared__ int first[];
  extern __shared__ int second[];
  __shared__ int fixed;
  if (threadIdx.x == 0) first[0] = 7, fixed = 8;
  __syncthreads();
  if (threadIdx.x == 1) out[0] = second[0], out[1] = fixed;
}

static __global__ void overwrite(int* __restrict__ out, int* place) {
  __shared__ int value;
  if (threadIdx.x == 0) value = *place = 1;
  __syncthreads();
  const int first = value + *place;
  __syncthreads();
  if (threadIdx.x == 1) value = *place = 20;
  __syncthreads();
  out[threadIdx.x] = first + value + *place;
}

__global__ void early_exit(int* out, int first, int end) {
  __shared__ int values[96];
  const int t = threadIdx.x;
  if (t < first || t >= end) return;
  values[t] = t;
  __syncthreads();
  out[t] = values[first + end - 1 - t];
}

__global__ void counts(view<int, 2> out, int below) {
  const int t = threadIdx.x;
  out(0, t) = __syncthreads_count(t < below);
  out(1, t) = __syncthreads_and(t < below) != 0;
  out(2, t) = __syncthreads_or(t < below) != 0;
}

__global__ void shuffles(view<double, 2> out, int width) {
  const int t = threadIdx.y * blockDim.x + threadIdx.x;
  out(0, t) = __shfl_sync(~0u, t, 35, width);
  out(1, t) = __shfl_up_sync(~0u, float(t), 3, width);
  out(2, t) = __shfl_down_sync(~0u, double(t), 3, width);
  out(3, t) = __shfl_xor_sync(~0u, (long long)t << 32, 9, width) >> 32;
}

__global__ void votes(view<unsigned, 2> out) {
  const int t = threadIdx.x;
  const unsigned mask = t < 32 ? ~0u : 0xff;
  int same;
  out(0, t) = __ballot_sync(mask, t % 3 == 0);
  out(1, t) = __any_sync(mask, t == 35) != 0;
  out(2, t) = __all_sync(mask, t < 35) != 0;
  out(3, t) = __match_any_sync(mask, t / 4);
  out(4, t) = __match_all_sync(mask, t / 36, &same);
  out(5, t) = __reduce_add_sync(mask, t);
  out(6, t) = __reduce_max_sync(mask, t);
}

__global__ void halves(int* out) {
  __shared__ int values[32];
  const int t = threadIdx.x;
  if (t % 2 == 0) {
    out[t] = __shfl_sync(0x55555555, t, 30);
  } else {
    values[t] = t;
    __syncwarp(0xaaaaaaaa);
    out[t] = values[32 - t];
  }
}

__global__ void aggregate(int* total) {
  if (threadIdx.x % 3 == 0) {
    const unsigned active = __activemask();
    if (threadIdx.x % warpSize == __ffs(active) - 1) atomicAdd(total, __popc(active));
  }
}

__global__ void atomics(int* i, unsigned* u, unsigned long long* l, float* f, double* d) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(i, t), atomicSub(i + 1, 2), atomicMin(i + 2, 5 - t), atomicMax(i + 3, t);
  atomicAdd(i + 5, atomicExch(i + 4, t + 1));
  for (int seen = 0, old; (old = atomicCAS(i + 6, seen, seen + 3)) != seen;) seen = old;
  atomicOr(u, 1u << t % 20), atomicAnd(u + 1, ~(1u << t % 4)), atomicXor(u + 2, t + 1);
  atomicInc(u + 3, 6), atomicDec(u + 4, 6);
  atomicAdd(l, 1ull << 33), atomicAdd(f, 0.5f), atomicAdd_system(d, 0.25);
  __threadfence();
}

__global__ void tickets(int* next, int* owners) { owners[atomicAdd(next, 1)] += 1; }

__constant__ float weights[3];
static __device__ int offset = 1;
__device__ unsigned calls;
__global__ void weigh(float* out) {
  out[threadIdx.x] = weights[threadIdx.x] + offset;
  atomicAdd(&calls, 1);
}

__global__ void greet(float x) {
  if (threadIdx.x == 2) printf("thread %d has %.2f\\n", threadIdx.x, x);
}

__global__ void __launch_bounds__(96, 2) bounded(int* out) { atomicMax(out, (int)blockDim.x); }
"""
)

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


@pytest.fixture(params=["forward", "reverse"])
def kernel(request, target, monkeypatch):
    """Fetches from THREADS. A kernel with no race gives the same results in any order of its threads."""
    monkeypatch.setenv("CUDA_MDSPAN_THREAD_ORDER", request.param)
    return module(THREADS, target).get_kernel


@pytest.mark.parametrize(
    ("source", "name", "arguments"),
    [
        (THREADS, "transpose", (np.zeros((2, 3), "f4"), np.zeros((2, 3), "f4").T)),
        (FUNCTIONS, "integers", (None, -1, 2, 0.5)),
        (TYPES, "swizzle", (np.zeros((2, 4), "f4"), 1, (2, 3, 4), (5, 6))),
    ],
    ids=["threads", "functions", "types"],
)
def test_these_kernels_are_valid_cuda_and_take_the_same_bytes_on_both_targets(source, name, arguments):
    on_gpu, on_cpu = (module(source, target).get_kernel(name) for target in ("cuda", "cpu"))
    assert on_cpu.pack(*arguments) == on_gpu.pack(*arguments)


def test_each_thread_of_a_3d_grid_of_3d_blocks_runs_once(kernel, xp):
    out = xp.zeros((4, 3, 2, 7, 6, 5, 3), "i4")
    kernel("coordinates")[(2, 3, 4), (5, 6, 7)](out)
    assert (to_numpy(out) == [1, 234, 567]).all()


def test_members_may_be_named_like_the_built_in_variables(kernel, xp):
    out = xp.zeros(1, "i4")
    kernel("members")[1, 1](out)
    assert out.tolist() == [13]


def test_a_tile_of_shared_memory_transposes(kernel, xp):
    matrix = np.arange(50 * 70, dtype="f4").reshape(50, 70)
    out = xp.zeros((70, 50), "f4")
    kernel("transpose")[(3, 2), (32, 32)](out, xp.asarray(matrix))
    np.testing.assert_array_equal(to_numpy(out), matrix.T)


@pytest.mark.parametrize("threads", [1, 64, 1024])
def test_barriers_in_a_loop_reduce_through_dynamic_shared_memory(kernel, xp, threads):
    rows = np.arange(3.0 * threads).reshape(3, threads)
    sums = xp.zeros(3)
    kernel("block_sums<double>")[3, threads, None, 8 * threads](sums, xp.asarray(rows))
    np.testing.assert_array_equal(to_numpy(sums), rows.sum(axis=1))


def test_dynamic_shared_arrays_are_one_memory_apart_from_the_static(kernel, xp):
    out = xp.zeros(2, "i4")
    kernel("aliases")[1, 2, None, 4](out)
    assert out.tolist() == [7, 8]


def test_memory_is_read_afresh_after_a_barrier(kernel, xp):
    out = xp.zeros(3, "i4")
    kernel("overwrite")[1, 3](out, xp.zeros(1, "i4"))
    assert out.tolist() == [42] * 3


@pytest.mark.parametrize(("first", "end"), [(0, 40), (40, 96), (10, 11)])
def test_a_barrier_does_not_wait_for_threads_that_have_exited(kernel, xp, first, end):
    out = xp.full(96, -1, "i4")
    kernel("early_exit")[1, 96](out, first, end)
    assert out.tolist() == [-1] * first + list(reversed(range(first, end))) + [-1] * (96 - end)


@pytest.mark.parametrize(("below", "expected"), [(0, [0, 0, 0]), (33, [33, 0, 1]), (70, [70, 1, 1])])
def test_counting_barriers_tell_every_thread_the_tally(kernel, xp, below, expected):
    out = xp.zeros((3, 70), "i4")
    kernel("counts")[1, 70](out, below)
    assert to_numpy(out).T.tolist() == [expected] * 70


@pytest.mark.parametrize("width", [32, 8])
def test_shuffles_stay_within_segments_of_warps_of_consecutive_threads(kernel, xp, width):
    out = xp.zeros((4, 64))
    kernel("shuffles")[1, (16, 4)](out, width)
    t = np.arange(64)
    start = t - t % width
    assert out[0].tolist() == (start + 3).tolist()
    assert out[1].tolist() == np.where(t - 3 >= start, t - 3, t).tolist()
    assert out[2].tolist() == np.where(t + 3 < start + width, t + 3, t).tolist()
    assert out[3].tolist() == np.where(t ^ 9 < start + width, t ^ 9, t).tolist()


def test_votes_matches_and_reductions_cover_a_full_and_a_partial_warp(kernel, xp):
    out = xp.zeros((7, 40), "u4")
    kernel("votes")[1, 40](out)
    full = [[0x49249249, 0, 1, 0xF << t // 4 * 4, 0xFFFFFFFF, sum(range(32)), 31] for t in range(32)]
    partial = [[0b10010010, 1, 0, 0xF << t // 4 * 4, 0, sum(range(32, 40)), 39] for t in range(8)]
    assert to_numpy(out).T.tolist() == full + partial


def test_parts_of_a_warp_meet_separately_by_their_masks(kernel, xp):
    out = xp.zeros(32, "i4")
    kernel("halves")[1, 32](out)
    assert out.tolist() == [32 - t if t % 2 else 30 for t in range(32)]


def test_the_active_mask_aggregates_an_atomic(kernel, xp):
    total = xp.zeros(1, "i4")
    kernel("aggregate")[2, 100](total)
    assert total.tolist() == [68]


def test_atomics_combine_the_values_of_all_threads(kernel, xp):
    i, u = xp.zeros(7, "i4"), xp.asarray([0, 0xFF, 0, 0, 0], "u4")
    wide, single, double = xp.zeros(1, "u8"), xp.zeros(1, "f4"), xp.zeros(1)
    kernel("atomics")[4, 25](i, u, wide, single, double)
    added, subtracted, least, most, last, displaced, swapped = i.tolist()
    assert (added, subtracted, least, most, last + displaced, swapped) == (4950, -200, -94, 99, 5050, 300)
    assert u.tolist() == [0xFFFFF, 0xF0, 100, 100 % 7, -100 % 7]
    assert (wide.tolist(), single.tolist(), double.tolist()) == ([100 << 33], [50], [25])


def test_an_atomic_returns_the_old_value(kernel, xp):
    owners = xp.zeros(300, "i4")
    kernel("tickets")[3, 100](xp.zeros(1, "i4"), owners)
    assert owners.tolist() == [1] * 300


def test_kernels_and_the_host_share_the_variables(target, xp):
    own = module(THREADS, target)
    own.set_global("weights", [1, 2, 3])
    own.set_global("offset", 10)
    own.set_global("calls", 5)
    out = xp.zeros(3, "f4")
    own.get_kernel("weigh")[1, 3](out)
    assert out.tolist() == [11, 12, 13]
    assert own.get_global("calls") == 8


def test_printf_reaches_standard_output(target, capfd):
    own = module(THREADS, target)
    own.get_kernel("greet")[1, 4](1.5)
    own.get_global("offset")  # This waits for the kernel.
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == "thread 2 has 1.50\n"


def test_launch_bounds_limit_the_block_and_size_the_default_one(kernel, target, xp):
    if target == "cpu" and host_compiler().is_clang:
        pytest.skip("clang++ does not record __launch_bounds__")
    out = xp.zeros(1, "i4")
    kernel("bounded").forall(1000)(out)
    assert out.tolist() == [96]
    with pytest.raises(cm.LaunchError, match="97 threads exceeds the limit of 96"):
        kernel("bounded")[1, 97](out)


def test_real_functions_and_intrinsics(target, xp):
    out = xp.zeros(len(REAL_FUNCTIONS))
    module(FUNCTIONS, target).get_kernel("reals")[1, 1](out, 0.75, 2.5)
    assert dict(zip(REAL_FUNCTIONS, out.tolist(), strict=True)) == pytest.approx(REAL_FUNCTIONS, rel=1e-5)


def test_integer_intrinsics_and_conversions(target, xp):
    out = xp.full(100, 5, "i8")
    module(FUNCTIONS, target).get_kernel("integers")[1, 1](out, -20, 0x12345678, 2.5)
    assert dict(zip(INTEGER_FUNCTIONS, out.tolist(), strict=False)) == INTEGER_FUNCTIONS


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
