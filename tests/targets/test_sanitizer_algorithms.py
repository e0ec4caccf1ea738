"""`transform` and `transform_reduce` pass the sanitizer in each of their loops."""

import numpy as np
import pytest
from sanitized import sanitized
from support import HEADER, all_loops

import cuda_mdspan as cm

SOURCE = (
    HEADER
    + all_loops(only_sums=False)
    + """
__global__ void copy(view<signed char, 2> y, view<const signed char, 2> x) {
  transform(y, [](signed char value) { return value; }, x);
}
__global__ void totals(view<int, 2> y, view<const signed char, 2> x) {
  transform_reduce(y, [](int a, int b) { return a + b; }, 0, [](signed char value) { return int(value); }, x);
}
"""
)
NUMBERS = np.random.default_rng(0).integers(-100, 100, (70, 304), np.int8)


@pytest.fixture(scope="module")
def module():
    return sanitized(SOURCE)


@pytest.mark.parametrize("geometry", [(3, 64), (11, 7)])
@pytest.mark.parametrize("cut", [np.s_[:], np.s_[1:, 1:300], np.s_[18::-1, 301:0:-1], np.s_[..., 3:8]])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_they_pass_on_slices_at_odd_addresses(module, geometry, cut, order):
    x = NUMBERS[cut].transpose(order)
    np.testing.assert_array_equal(module.get_kernel("copy")[geometry](cm.output(x.shape), x), x)
    for axes in [0, 1, (0, 1)]:
        expected = x.sum(axes, keepdims=True)
        totals = module.get_kernel("totals")[geometry](cm.output(expected.shape, fill=0), x)
        np.testing.assert_array_equal(totals, expected)
