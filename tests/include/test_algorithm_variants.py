"""Which of the algorithms' loops general code and variants keep, and what those give on the GPU."""

import gzip
import re
import struct

import numpy as np
import pytest
from support import HEADER, needs_cuda

import cuda_mdspan as cm
from cuda_mdspan._reflect.outline import read_outline
from cuda_mdspan._targets.gpu.target import GpuTarget

SOURCE = f"""#include <cuda_fp16.h>
{HEADER}
template <class T, size_t N> __global__ void twice(view<T, N> y, view<const T, N> x) {{
  transform(y, [](T v) {{ return T(v + v); }}, x);
}}
template <class T, size_t N> __global__ void add(view<T, N> y, view<const T, N> x, view<const T, N> z) {{
  transform(y, [](T v, T w) {{ return T(v + w); }}, x, z);
}}
template <class T, class In, size_t N> __global__ void sum(view<T, N> y, view<const In, N> x) {{
  transform_reduce(y, [](T a, T b) {{ return a + b; }}, 0, [](In v) {{ return T(v); }}, x);
}}
template <size_t N> __global__ void visit(view<float, N> y) {{
  for_each_index(y, [&](auto... i) {{ y(i...) = 1; }});
}}
"""
REDUCTION = """
__global__ void k(view<T, 2> y, view<const T, 2> x, T most) {
  const auto fold = [&](auto op) { transform_reduce(y, op, 0, [](T v) { return v; }, x); };
  FOLDS;
}
"""


@pytest.fixture
def last(monkeypatch):
    """Returns the registers and the PTX of the code that was made last."""
    made, load = [], GpuTarget.load
    monkeypatch.setattr(GpuTarget, "load", lambda self, *args: (made.append(args[0]), load(self, *args))[1])

    def describe():
        counts = re.findall(rb"(?s)\x04\x2f\x08\x00.{4}(.{4})", made[-1].code)  # EIATTR_REGCOUNT
        return max(struct.unpack("<I", each)[0] for each in counts), gzip.decompress(made[-1].ptx).decode()

    return describe


@needs_cuda(12, 8)
@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_100"])
def test_general_code_has_the_registers_for_a_block_of_1024(last, arch):
    module = cm.Module(SOURCE, {"arch": arch})
    for name in ["twice<float, 2>", "twice<double, 3>", "add<__half, 4>", "sum<float, __half, 4>"]:
        module.get_kernel(name)
        assert 16 < last()[0] <= 64, name


@pytest.mark.parametrize(
    ("name", "shape", "cut", "registers"),
    [
        ("twice", (1001, 1003), lambda x: x, 40),
        ("twice", (1024, 1024), lambda x: x.T, 48),
        ("twice", (1024, 1024, 3), lambda x: x.transpose(2, 0, 1), 48),
        ("twice", (9, 1024, 16, 64), lambda x: x.swapaxes(1, 2), 40),
        ("twice", (1001, 1003), lambda x: x[3:, 3:], 48),
    ],
    ids=["dense", "transposed", "pixels", "packed rows", "odd rows"],
)
def test_a_variant_drops_the_loops_that_its_layout_rules_out(last, name, shape, cut, registers):
    x = cut(np.empty(shape, np.float32))
    cm.Module(SOURCE, {"arch": "sm_90"}).get_kernel(name).grid_stride().specialize(
        np.empty(x.shape, x.dtype), x
    )
    used, ptx = last()
    assert "cuda_mdspan_variant" in ptx
    assert "bar.sync" not in ptx
    assert used <= registers


def test_the_ptx_tells_a_launch_how_much_each_thread_should_get(last):
    module, x, shares = cm.Module(SOURCE, {"arch": "sm_90"}), np.empty((1024, 1024), np.float32), {}
    for name, arrays in {"visit": [x], "twice": [x.copy(), x], "sum": [x[:1].copy(), x]}.items():
        module.get_kernel(name).grid_stride().specialize(*arrays)
        shares[name] = read_outline(ptx := last()[1], re.search(r"\.entry (\w+)", ptx)[1]).shares
    assert shares["visit"] == (0, 0, 0)
    assert 0 < shares["twice"][1] <= shares["twice"][2] < shares["sum"][2]


def test_a_variant_of_for_each_index_counts_in_32_bits_alone(last):
    kernel = cm.Module(SOURCE, {"arch": "sm_90"}).get_kernel("visit<3>")
    assert re.search(r"(div|rem)\.u64", last()[1])
    kernel.grid_stride().specialize(np.empty((101, 103, 107), np.float32))
    assert not re.search(r"(div|rem)\.u64", last()[1])


@pytest.mark.parametrize(
    ("dtype", "folds", "is_sum"),
    [
        ("float", "fold(cuda::std::plus<>{})", True),
        ("long long", "fold([](T a, T b) { return b + a; })", True),
        ("float", "fold([](T a, T b) { return a + b + a * b; })", False),
        ("float", "fold([&](T a, T b) { return a > most ? a : a + b; })", False),
        ("long long", "fold([&](T a, T b) { return min(a + b, most); })", False),
        ("float", "fold([](T a, T b) { return a + b; }), fold([](T a, T b) { return max(a, b); })", False),
    ],
)
def test_only_a_proven_sum_is_left_to_the_atomic_addition(last, dtype, folds, is_sum):
    source = (
        f"#include <cuda/std/functional>\n{HEADER}\nusing T = {dtype};\n{REDUCTION.replace('FOLDS', folds)}"
    )
    x = np.empty((1024, 1024), np.float32 if dtype == "float" else np.int64)
    cm.Module(source, {"arch": "sm_90"}).get_kernel("k").grid_stride().specialize(x[:1].copy(), x, 9)
    assert "cuda_mdspan_variant" in last()[1]
    assert bool(re.search(r"(atom|red)[.\w]*\.add", last()[1])) == is_sum


@pytest.mark.gpu
@pytest.mark.parametrize("level", ["layout", "shapes"])
@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [((1040, 1072), (1, 0), "u1"), ((7, 28, 28, 72), (0, 3, 1, 2), "f4"), ((520, 528, 3), (2, 0, 1), "f2")],
)
def test_variants_transform(cupy, level, shape, order, dtype):
    x = cupy.asarray(np.random.default_rng(0).integers(0, 99, shape), dtype).transpose(order)
    y = cupy.zeros(x.shape, dtype)
    cm.Module(SOURCE, specialize=level).get_kernel("twice").grid_stride()(y, x)
    assert (y == x + x).all()


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(24, 64, 520), (23, 67, 521), (3, 70_001, 3)])
def test_variants_sum_along_any_axes(cupy, shape):
    x = cupy.asarray(np.random.default_rng(0).integers(0, 9, shape), np.float16)
    kernel = cm.Module(SOURCE).get_kernel("sum")
    for axes in [(0,), (1,), (2,), (0, 2)]:
        expected = x.sum(axes, np.float32, keepdims=True)
        y = cupy.ones_like(expected)
        kernel.grid_stride()(y, x)
        assert (y == expected + 1).all(), axes


@pytest.mark.gpu
def test_a_grid_with_a_thread_for_each_element_keeps_them_all(cupy):
    source = f"""{HEADER}__global__ void k(view<float, 1> y, view<int, 1> seen) {{
      transform(y, [] {{ return 1; }});
      if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < seen.extent(0)) seen(i) = 1;
    }}"""
    y, seen = cupy.zeros(20_000, np.float32), cupy.zeros(20_000, np.int32)
    cm.Module(source).get_kernel("k").grid_stride()(y, seen)
    assert (y == 1).all()
    assert (seen == 1).all()


@pytest.mark.gpu
def test_a_grid_may_have_more_threads_or_blocks_than_32_bits_count(cupy):
    x, y, module = cupy.zeros((64, 1024), np.float32), cupy.zeros((1, 1024), np.float32), cm.Module(SOURCE)
    module.get_kernel("visit")[1 << 22, 1024](x)
    module.get_kernel("twice")[1 << 22, 1024](x, x)
    module.get_kernel("sum")[(65_538, 65_535), 32](y, x)
    assert (y == 128).all()


@pytest.mark.gpu
def test_a_sum_keeps_subnormal_numbers(cupy):
    x, y = np.full((1024, 1024), 2.0**-145, np.float32), cupy.zeros((1, 1024), np.float32)
    cm.Module(SOURCE).get_kernel("sum").grid_stride()(y, cupy.asarray(x))
    assert (y.get() == np.float32(2.0**-135)).all()


@pytest.mark.gpu
def test_a_graph_follows_its_input_to_a_variant_with_another_grid(cupy):
    x = cupy.arange(1 << 22, dtype=np.float32).reshape(2048, 2048)
    y, kernel = cupy.zeros_like(x), cm.Module(SOURCE).get_kernel("twice")
    graph = cm.Graph()
    kernel.grid_stride(stream=graph)(y, given := graph.input(x))
    for value in (x.T, x[::-1, ::-1], x):
        given.set(x[::-1, ::-1])  # No replay sees this one.
        given.set(value)
        graph.launch()
        assert (y == 2 * value).all()
