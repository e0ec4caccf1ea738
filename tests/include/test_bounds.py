"""check_bounds=True, on both targets."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cuda.core import Program, ProgramOptions
from support import HEADER, module, to_numpy

import cuda_mdspan as cm
from cuda_mdspan._compile.headers import find_headers, system_folders
from cuda_mdspan._compile.options import read_options
from cuda_mdspan._compile.source import Source
from cuda_mdspan._reflect import elf
from cuda_mdspan._targets.gpu.target import GpuTarget

SOURCE = (
    HEADER
    + """
namespace cs = cuda::std;
template <int Rank> using strided = cs::mdspan<float, cs::dextents<int, Rank>, cs::layout_stride>;
#define AT(name, type) __global__ void name(type x, int i, int j) \\
  { if (blockIdx.x == 1 && threadIdx.x == 2) x(i, j) = 1; }
#define ITEM(name, type) __global__ void name(type x, int i) { x[i] = 1; }
using signed2 = view<float, 2>; using right2 = c_view<float, 2, unsigned char>;
using left2 = f_view<float, 2>;
using signed1 = view<float, 1>; using right1 = c_view<float, 1, unsigned>;
AT(at_view, signed2) AT(at_right, right2) AT(at_left, left2) AT(at_stride, strided<2>)
ITEM(item_view, signed1) ITEM(item_right, right1) ITEM(item_stride, strided<1>)

__global__ void slices(strided<2> x, view<float, 2> y, int end) {
  auto part = cs::submdspan(x, cs::pair{1, 4}, cs::strided_slice<int, int, int>{0, 3, 2});
  subview(y, 0, cs::pair{0, end})(1) = part(2, 1);
}
__global__ void copy(view<const float, 2> x, view<float, 2> y) { transform(y, [](float v) { return v; }, x); }
__global__ void dot(view<const float, 2> x, view<const float, 2> y, view<float, 0> out) {
  transform_reduce(out, [](float a, float b) { return a + b; }, 0.f,
                   [](float a, float b) { return a * b; }, x, y);
}
__global__ void then_barrier(view<float, 1> x) { x(threadIdx.x) = 1; __syncthreads(); x(threadIdx.x) += 1; }
"""
)


@pytest.fixture
def get(target):
    return module(SOURCE, target, check_bounds=True).get_kernel


@pytest.mark.parametrize("index", [(3, 0), (0, 4), (-1, 0), (256, 0)])
@pytest.mark.parametrize("name", ["at_view", "at_right", "at_left", "at_stride"])
def test_a_bad_index_writes_nothing_and_is_named(get, xp, name, index):
    memory = xp.zeros(36, np.float32)
    x = memory[12:24].reshape((3, 4), order="F" if name == "at_left" else "C")
    with pytest.raises(cm.BoundsError) as error:
        get(name)[2, 4](x, *index)
    assert str(error.value).startswith(
        f"{name}(): index {index} is outside the extents (3, 4), in block (1, 0, 0), thread (2, 0, 0)"
    )
    assert not to_numpy(memory).any()
    get(name)[2, 4](x, 2, 3)
    assert to_numpy(memory).nonzero()[0].tolist() == [23]


@pytest.mark.parametrize("index", [4, -1])
@pytest.mark.parametrize(("name", "step"), [("item_view", -2), ("item_right", 1), ("item_stride", 3)])
def test_square_brackets_are_checked_too(get, xp, name, step, index):
    memory = xp.zeros(40, np.float32)
    x = memory[20::step][:4]
    with pytest.raises(cm.BoundsError, match=r"outside the extents \(4,\)"):
        get(name)[1, 1](x, index)
    get(name)[1, 1](x, 3)
    assert to_numpy(memory).nonzero()[0].tolist() == [20 + 3 * step]


def test_slicing_an_ordinary_slice_raises_nothing(get, xp):
    x, y = xp.arange(35, dtype=np.float32).reshape(5, 7), xp.zeros((1, 2), np.float32)
    get("slices")[1, 1](x[:, ::3], y, 2)
    assert to_numpy(y)[0, 1] == 27
    with pytest.raises(cm.BoundsError, match=r"index \(0, 2\) is outside the extents \(1, 2\)"):
        get("slices")[1, 1](x[:, ::3], y, 3)


def test_the_algorithms_refuse_mismatched_extents(get, xp):
    x, y = xp.ones((2, 3), np.float32), xp.zeros((3, 2), np.float32)
    with pytest.raises(cm.BoundsError, match=r"extents \(2, 3\) where \(3, 2\) are needed"):
        get("copy")[2, 32](x, y)
    with pytest.raises(cm.BoundsError, match=r"extents \(3, 2\) where \(2, 3\) are needed"):
        get("dot")[2, 32](x, y, xp.zeros((), np.float32))
    assert not to_numpy(y).any()


def test_a_failed_thread_does_not_hang_its_blocks_barrier(get, xp):
    with pytest.raises(cm.BoundsError):
        get("then_barrier")[1, 128](xp.zeros(40, np.float32))


def test_each_launch_reports_its_own_failure(get, xp):
    def attempt(index):
        try:
            get("item_right")[1, 1](xp.zeros(4, np.float32), index)
        except cm.BoundsError as error:
            return f"index ({index},)" in str(error)
        return None

    indices = [1, 5, 2, 6, 3, 7] * 20
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(attempt, indices)) == [index > 3 or None for index in indices]


def test_a_pre_include_of_mdspan_is_checked_too(target, xp, tmp_path):
    (first := tmp_path / "first.h").write_text("#include <cuda_mdspan/mdspan.cuh>\n")
    options = {"pre_include": str(first), "define_macro": "STEP=1"}
    kernel = cm.Module(SOURCE, target=target, options=options, check_bounds=True).get_kernel("item_right")
    with pytest.raises(cm.BoundsError):
        kernel[1, 1](xp.zeros(8, np.float32)[:4], 4)


def test_the_environment_switches_checks_on(target, xp, monkeypatch):
    monkeypatch.setenv("CUDA_MDSPAN_CHECK_BOUNDS", "1")
    with pytest.raises(cm.BoundsError):
        cm.Module(SOURCE, target=target).get_kernel("item_right")[1, 1](xp.zeros(8, np.float32)[:4], 4)


@pytest.mark.gpu
def test_a_failed_launch_leaves_a_host_array_as_it_was():
    x = np.zeros(40, np.float32)
    with pytest.raises(cm.BoundsError):
        module(SOURCE, check_bounds=True).get_kernel("then_barrier")[1, 128](x)
    assert not x.any()


def test_with_checks_off_the_code_is_what_nvrtc_alone_makes():
    def machine_code(code):
        return [code[part.offset :][: part.size] for part in elf.sections(code) if part.name == ".text.k"]

    source = HEADER + 'extern "C" __global__ void k(view<float, 2> x, int i) { x(i, i) = 1; }'
    options = {"arch": "sm_90", "std": "c++17"}
    plain = Program(source, "c++", ProgramOptions(**options, include_path=system_folders())).compile("cubin")
    off, on = (
        GpuTarget(Source(source), read_options(options), checks, ()).compile().code
        for checks in (False, True)
    )
    assert machine_code(off) == machine_code(bytes(plain.code)) != machine_code(on)


@pytest.mark.parametrize(
    ("target", "header", "old", "new", "message"),
    [
        ("cuda", "__mdspan/mdspan.h", "accessor().access(", "(accessor().access)(", "could not be added"),
        ("cpu", "__mdspan/mdspan.h", "_CCCL_ASSERT(", "_CCCL_VERIFY(true ||", "could not be added"),
        ("cuda", "__cccl/version.h", "define CCCL_VERSION 3", "define CCCL_VERSION 4", "workings of CCCL 3"),
    ],
    ids=["accessor", "index test", "version"],
)
def test_a_cccl_that_escapes_the_checks_does_not_compile(target, tmp_path, header, old, new, message):
    changed = tmp_path / "cuda/std" / header
    changed.parent.mkdir(parents=True)
    changed.write_text(Path(find_headers("cccl"), "cuda/std", header).read_text().replace(old, new))
    with pytest.raises(cm.CompileError, match=message):
        cm.Module("", {"include_path": [str(tmp_path)]}, target=target, check_bounds=True)
