"""Launches that run as asked, and are probably not what was meant."""

import numpy as np
import pytest
from kernels import kernel
from support import HEADER, module, to_numpy

SOURCE = (
    HEADER
    + """
using strided = cuda::std::mdspan<const float, cuda::std::dextents<int, 2>, cuda::std::layout_stride>;
__global__ void corner(strided x, float* out) { *out = x(x.extent(0) - 1, x.extent(1) - 1); }
"""
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def windows(xp):
    return xp.lib.stride_tricks.as_strided(xp.arange(6, dtype=np.float32), (4, 3), (4, 4))


def test_a_sliding_window_for_layout_stride_runs_with_a_warning_that_points_to_view(target, xp):
    out = xp.zeros(1, np.float32)
    with pytest.warns(RuntimeWarning, match="view"):
        module(SOURCE, target).get_kernel("corner")[1, 1](windows(xp), out)
    assert to_numpy(out)[0] == 5


def test_a_sliding_window_for_a_view_needs_no_warning(target, xp):
    y = xp.zeros((4, 3), np.float32)
    kernel("axpy", target)[1, 32](1, windows(xp), y)
    assert to_numpy(y)[3].tolist() == [3, 4, 5]


@pytest.mark.parametrize("cut", [np.s_[:], np.s_[::2, ::3], np.s_[:1, 1:], np.s_[:, 2:3]])
def test_distinct_elements_for_layout_stride_need_no_warning(target, xp, cut):
    x, out = xp.arange(28, dtype=np.float32).reshape(4, 7)[cut].T, xp.zeros(1, np.float32)
    module(SOURCE, target).get_kernel("corner")[1, 1](x, out)
    assert out[0] == x[-1, -1]


@pytest.mark.parametrize("grid", [(4, 0, 0), (4, 1, 0)])
def test_a_grid_with_zeros_where_cupy_reads_ones_runs_nothing_and_says_so(target, xp, grid):
    y = xp.zeros(4, np.float32)
    with pytest.warns(RuntimeWarning, match="grid"):
        kernel("fill", target)[grid, 1](y, 1)
    assert not to_numpy(y).any()


def test_an_empty_grid_for_an_empty_array_needs_no_warning(target, xp):
    y = xp.zeros((0, 4), np.float32)
    assert kernel("axpy", target)[(4, 0), 1](1, y, y) is None
