"""The sanitizer knows what a launch may touch and what has been written, however the launch is made."""

import concurrent.futures
import os
import pickle
import shutil

import numpy as np
import pytest
from sanitized import at, sanitized
from support import HEADER

import cuda_mdspan as cm

SOURCE = (
    HEADER
    + """
#define T threadIdx.x
struct particle { char tag; double mass; float at[2]; };

__global__ void fill(view<float, 2> y, int rows) {
  if (blockIdx.x < rows) y(blockIdx.x, T) = 1;
}
__global__ void halve(const float* x, float* y) { y[T] = x[T] / 2; }
__global__ void peek(view<float, 1> y, int other) {
  y(T) = T < 4 ? 1 : y(other);  // peek
}
__global__ void make(particle* p, bool is_whole) {
  p[T].tag = 1, p[T].mass = 2, p[T].at[0] = 3;
  if (is_whole || T != 2) p[T].at[1] = 4;
}
__global__ void from_libm(float* y, int* e) { y[T] = frexpf(T, e + T); }

__global__ void stale(float* y) {
  __shared__ particle cells[3][5];
  if (T == 0 && blockIdx.x == 0) cells[2][4].at[1] = 1;
  __syncthreads();
  y[blockIdx.x] = cells[2][4].at[1];  // stale
}
__global__ void padded(particle* y) {
  __shared__ particle one;
  if (T == 0) one.tag = 1, one.mass = 2, one.at[0] = one.at[1] = 3;
  __syncthreads();
  y[T] = one;
}
__global__ void dynamic(float* y, int written, int read) {
  extern __shared__ float buffer[];
  buffer[written] = 1;
  __syncthreads();
  *y = buffer[read];
}
__global__ void rarely_counts(const float* x, int n) {
  __shared__ int count;
  for (int i = 0; i < n; ++i) if (x[i] > 0) ++count;
}
__global__ void waits_for_the_reader(int* y) {
  __shared__ int flag, never;
  if (T == 0) flag = 0;
  __syncthreads();
  if (T == 0) atomicExch(&flag, never + 1);
  while (!atomicAdd(&flag, 0)) {}
}

__global__ void poke(float* y, long long i, int how) {
  if (how == 0) y[i] = 1;  // poke
  if (how == 1) y[0] = y[i];
  if (how == 2) atomicAdd(y + i, 1);
  if (how == 3) *(float2*)(y + i) = *(float2*)y;
  if (how == 4) memset(y, 1, 4 * i + 4);
  if (how == 5) memcpy(y + 1, y, 4 * i);
}
__global__ void poke_view(view<float, 2> y, int i) { (&y(0, 0))[i] = 1; }

__constant__ float weights[4];
__device__ float table[2][3];
__device__ float* kept;
struct job { const float* x; float* y; };
__global__ void cheat(job work, int how) {
  if (how == 0) const_cast<float*>(work.x)[2] = 1;  // cheat
  if (how == 1) weights[1] = 1;
  if (how == 2) kept[3] = 1;
}

__global__ void gather(const float* const* xs, const job* jobs, long long i) {
  jobs[T].y[T] = xs[T][i] + jobs[T].x[i];
}

struct shape { __device__ virtual float area() const { return 2; } };
__global__ void ordinary(float* y, cuda_mdspan::sampler<float, 1> texture, int i) {
  float local[20000];
  local[i] = local[19998 + i] = 1;
  const char* text = "text";
  static const float powers[]{1, 2, 4};
  float* heap = (float*)malloc(8);
  shape* made = new shape;
  heap[i] = made->area();
  const dim3 index = threadIdx;
  table[1][i] = weights[i] + powers[i] + text[i] + heap[i] + local[19998 + i] + index.x + texture(0.5f);
  *y = table[1][i];
  free(heap);
  delete made;
}
"""
)
PARTICLE = np.dtype([("tag", "i1"), ("mass", "f8"), ("at", "f4", 2)], align=True)
FIRST = "in block (0, 0, 0), thread (0, 0, 0)"


@pytest.fixture(scope="module")
def module():
    return sanitized(SOURCE)


def failure(kind, launcher, *args):
    with pytest.raises(cm.LaunchError) as caught:
        launcher(*args)
    assert caught.type is kind
    return str(caught.value)


class TestUnwritten:
    def test_a_result_must_be_written_whole_unless_it_has_a_fill(self, module):
        fill = module.get_kernel("fill")[5, 7]
        assert fill(cm.output((5, 7)), 5).all()
        assert fill(cm.output((5, 7), fill=0), 3).any()
        message = failure(cm.LaunchError, fill, cm.output((5, 7)), 3)
        assert "left 14 of the 35 elements of the result y unwritten, starting with y[3, 0]." in message
        assert "output(fill=0)" in message

    def test_a_result_may_not_be_read_first(self, module):
        peek = module.get_kernel("peek")[1, 5]
        peek(cm.output(8, fill=0), 6)
        assert failure(cm.LaunchError, peek, cm.output(8), 6).startswith(
            "peek(): a read of y[6], which nothing has written, in block (0, 0, 0), thread (4, 0, 0)"
            + at(SOURCE, "peek")
        )

    def test_fields_count_and_padding_does_not(self, module):
        make, result = module.get_kernel("make")[1, 4], cm.output(4, dtype=PARTICLE)
        assert (make(result, True)["mass"] == 2).all()
        assert "1 of the 4 elements of the result p unwritten, starting with p[2].at[1]" in failure(
            cm.LaunchError, make, result, False
        )
        assert (module.get_kernel("padded")[1, 4](result)["at"] == 3).all()

    def test_what_the_c_library_writes_counts(self, module):
        _, exponents = module.get_kernel("from_libm")[1, 8](cm.output(8), cm.output(8))
        np.testing.assert_array_equal(exponents, np.frexp(np.arange(8))[1])

    def test_a_block_does_not_inherit_shared_memory(self, module):
        stale, y = module.get_kernel("stale"), np.zeros(2, np.float32)
        stale[1, 1](y)
        assert failure(cm.LaunchError, stale[2, 1], y).startswith(
            "stale(): a read of cells[2][4].at[1] in shared memory, which nothing has written, "
            f"in block (1, 0, 0), thread (0, 0, 0){at(SOURCE, 'stale')}."
        )

    def test_dynamic_shared_memory_starts_unwritten(self, module):
        dynamic, y = module.get_kernel("dynamic")[1, 1, None, 16], np.zeros(1, np.float32)
        dynamic(y, 3, 3)
        assert "buffer[2] in shared memory, which nothing" in failure(cm.LaunchError, dynamic, y, 3, 2)

    def test_the_compiler_adds_no_read(self, module):
        rarely_counts = module.get_kernel("rarely_counts")[1, 1]
        rarely_counts(np.zeros(4, np.float32), 4)
        assert "a read of count in" in failure(cm.LaunchError, rarely_counts, np.ones(4, np.float32), 4)

    def test_threads_that_wait_for_the_reader_do_not_hang(self, module):
        kernel = module.get_kernel("waits_for_the_reader")[1, 2]
        assert "a read of never in" in failure(cm.LaunchError, kernel, np.zeros(1, np.int32))


class TestOutside:
    @pytest.mark.parametrize("how", range(6), ids=["write", "read", "atomic", "vector", "memset", "memcpy"])
    def test_an_access_past_a_slice_is_not_made(self, module, how):
        parent, poke = np.arange(12, dtype=np.float32), module.get_kernel("poke")[1, 1]
        message = failure(cm.BoundsError, poke, parent[2:7], 4 if how == 3 else 5, how)
        assert "is outside y, which has the shape (5,)" in message
        np.testing.assert_array_equal(parent, np.arange(12))
        poke(parent[2:7], 2, how)

    @pytest.mark.parametrize("index", [5, -1])
    def test_the_report_gives_the_index(self, module, index):
        assert failure(
            cm.BoundsError, module.get_kernel("poke")[1, 1], np.zeros(5, "f"), index, 0
        ).startswith(
            f"poke(): a write of 4 bytes at y[{index}] is outside y, which has the shape (5,), "
            f"{FIRST}{at(SOURCE, 'poke')}."
        )

    def test_a_wild_address_and_an_empty_array(self, module):
        poke = module.get_kernel("poke")[1, 1]
        assert "is outside the call's arrays" in failure(cm.BoundsError, poke, np.zeros(5, "f"), 1 << 58, 0)
        assert "which has the shape (0,)" in failure(cm.BoundsError, poke, np.zeros(0, "f"), 0, 0)

    def test_a_bare_address_has_no_known_end_and_is_watched(self, module):
        poke, y = module.get_kernel("poke"), np.zeros(1000, np.float32)
        poke[1, 1](y.ctypes.data, 999, 0)
        assert y[999] == 1
        message = failure(cm.LaunchError, poke[1, 2], y.ctypes.data, 2, 5)
        assert f"a race on the address {y[1:].ctypes.data:#x}:" in message
        assert "a write of 4 bytes through a null pointer" in failure(cm.BoundsError, poke[1, 1], None, 5, 0)

    def test_arrays_and_structs_may_hold_addresses(self, module):
        gather, xs, y = (
            module.get_kernel("gather")[1, 3],
            [np.ones(9, "f") for _ in range(3)],
            np.zeros(3, "f"),
        )
        table = np.array([x.ctypes.data for x in xs], np.uintp)
        jobs = np.array([(x.ctypes.data, y.ctypes.data) for x in xs], [("x", np.uintp), ("y", np.uintp)])
        gather(table, jobs, 8)
        assert y.tolist() == [2, 2, 2]
        assert "is outside the call's arrays" in failure(cm.BoundsError, gather, table, jobs, 1 << 40)

    def test_the_gaps_of_a_view_are_outside_it(self, module):
        parent, poke = np.zeros((4, 10), np.float32), module.get_kernel("poke_view")[1, 1]
        allowed = np.arange(40).reshape(4, 10)[::2, :5:2].ravel()
        for index in allowed:
            poke(parent[::2, :5:2], index)
        for index in [1, 5, 6, 10, 19, 21]:
            assert "It has gaps" in failure(cm.BoundsError, poke, parent[::2, :5:2], index)
        np.testing.assert_array_equal(np.flatnonzero(parent), allowed)

    def test_dynamic_shared_memory_ends_at_its_size(self, module):
        message = failure(
            cm.BoundsError, module.get_kernel("dynamic")[1, 1, None, 16], np.zeros(1, "f"), 3, 4
        )
        assert "at buffer[4] is outside buffer, which has 16 bytes" in message
        assert "shmem_size" in message

    def test_what_is_const_is_not_written(self, module):
        cheat, x = module.get_kernel("cheat")[1, 1], np.zeros(4, np.float32)
        assert failure(cm.BoundsError, cheat, (x, x.copy()), 0).startswith(
            f"cheat(): a write to work.x[2], which was passed as const, {FIRST}{at(SOURCE, 'cheat')}."
        )
        assert "a write to weights[1], which is constant" in failure(cm.BoundsError, cheat, (x, x.copy()), 1)
        assert not x.any()
        cheat((x, x), 0)
        assert x[2] == 1

    def test_a_variable_may_hold_an_array(self, module):
        cheat, x = module.get_kernel("cheat")[1, 1], np.zeros(4, np.float32)
        module.set_global("kept", x[:3])
        assert "at kept[3] is outside kept" in failure(cm.BoundsError, cheat, (None, None), 2)
        module.set_global("kept", x)
        cheat((None, None), 2)
        assert x[3] == 1

    def test_the_stack_constants_textures_and_the_heap_are_inside(self, module):
        texture = cm.Texture(np.full(2, 1000, np.float32))
        assert module.get_kernel("ordinary")[1, 1](cm.output(1), texture, 1) == 2 + ord("e") + 2 + 1 + 1000


class TestWaysIn:
    def test_a_graph_is_watched_in_each_replay(self, module):
        with cm.Graph() as graph:
            rows = graph.input(2)
            module.get_kernel("fill")[2, 3, graph](cm.output((2, 3)), rows)
            graph.launch()
            rows.set(1)
            assert "starting with y[1, 0]" in failure(cm.LaunchError, graph.launch)

    def test_jax_is_watched(self, module, jax):
        def halve(x, count):
            return module.get_kernel("halve")[1, count](x, cm.output(3))

        with jax.default_device(jax.devices("cpu")[0]):
            jitted, x = jax.jit(halve, static_argnums=1), np.float32([2, 4, 2.0**-126])
            np.testing.assert_array_equal(jitted(x, 3), x / 2)
            for count, says in (
                (2, r"LaunchError: .* starting with y\[2\]"),
                (4, r"BoundsError: .* at x\[3\]"),
            ):
                with pytest.raises(Exception, match=says):
                    jitted(x, count).block_until_ready()

    def test_host_threads_are_watched_apart(self, module):
        def launch(read):
            try:
                module.get_kernel("dynamic")[3000, 8, None, 16](np.zeros(1, np.float32), 3, read)
            except cm.LaunchError:
                return False
            return True

        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            assert [*pool.map(launch, [3, 2, 3] * 4)] == [True, False, True] * 4

    def test_the_environment_sets_the_default_and_a_pickle_keeps_it(self, monkeypatch, unchecked):
        source, y = "template <class T> __global__ void add(T* y) { *y += 1; }", np.zeros(1, np.float32)
        monkeypatch.setenv("CUDA_MDSPAN_SANITIZE", "1")
        stored = pickle.dumps(cm.Module(source, target="cpu"))
        cm.Module(source, target="cpu", sanitize=False).get_kernel("add")[1, 2](y)
        monkeypatch.delenv("CUDA_MDSPAN_SANITIZE")
        assert "a race on y[0]" in failure(cm.LaunchError, pickle.loads(stored).get_kernel("add")[1, 2], y)

    def test_debug_code_and_linked_code_are_watched(self):
        source = """
        __device__ float3 make(float a);
        __device__ void bump(float* y);
        __global__ void k(float3* y, float* z) { y[threadIdx.x] = make(dim3(threadIdx).x); bump(z); }"""
        linked = """
        __device__ float3 make(float a) { return {a, a, a}; }
        __device__ void bump(float* y) { *y += 1; }"""
        kernel, z = (
            sanitized(source, options={"debug": True}, link=[linked]).get_kernel("k"),
            np.zeros(1, "f"),
        )
        assert kernel[1, 1](cm.output(1), z).tolist() == [[0, 0, 0]]
        assert "a race on z[0]" in failure(cm.LaunchError, kernel[1, 2], cm.output(2), z)


class TestRefusals:
    def test_the_gpu(self):
        with pytest.raises(cm.ArgumentError, match=r"sanitize .* is for the CPU target"):
            cm.Module("__global__ void k() {}", target="cuda", sanitize=True)

    def test_clang(self, tmp_path, monkeypatch):
        clang = shutil.which("clang++") or tmp_path / "clang++"
        if not os.path.exists(clang):  # This one only has its name.
            clang.write_text('#!/bin/sh\n[ "$1" = -v ] && echo "clang version 18.1" >&2\nexec g++ "$@"\n')
            clang.chmod(0o755)
        monkeypatch.setenv("CXX", str(clang))
        with pytest.raises(
            cm.CompileError, match=r"The sanitizer needs g\+\+ 11 or newer, and .*clang\+\+ is clang"
        ):
            sanitized("__global__ void k() {}")

    def test_too_many_blocks(self, module):
        with pytest.raises(cm.LaunchError, match="the sanitizer takes at most 4294967295 blocks"):
            module.get_kernel("fill")[(1 << 20, 1 << 12), 1](np.zeros((1, 1), np.float32), 1)
