"""Grids that each call works out from its arrays."""

import math

import numpy as np
import pytest
from shaped_kernels import COUNTED, kernel
from support import to_numpy

import cuda_mdspan as cm


@pytest.fixture
def geometry(target):
    return kernel("geometry", target)


@pytest.fixture
def run(xp):
    """The grid and the block that a launcher has for an array of m rows and n columns."""

    def run(launcher, m, n):
        out = xp.zeros(6, np.uint32)
        launcher(xp.broadcast_to(xp.zeros((), np.float32), (m, n)), out)
        numbers = to_numpy(out).tolist()
        return tuple(numbers[:3]), tuple(numbers[3:])

    return run


@pytest.mark.parametrize(
    ("grid", "block", "expected"),
    [
        ("m", 8, lambda m, n: ((m, 1, 1), (8, 1, 1))),
        ("m*n", 1, lambda m, n: ((m * n, 1, 1), (1, 1, 1))),
        (("n", 2, "m"), 1, lambda m, n: ((n, 2, m), (1, 1, 1))),
        (2, ("n", "m"), lambda m, n: ((2, 1, 1), (n, m, 1))),
    ],
    ids=["name", "product", "three axes", "block"],
)
def test_one_launcher_serves_every_shape(geometry, run, grid, block, expected):
    launcher = geometry[grid, block]
    for m, n in ((3, 5), (7, 2), (3, 5)):
        assert run(launcher, m, n) == expected(m, n)


@pytest.mark.parametrize(
    ("count", "block", "grid"),
    [
        ("m*n", 32, (21, 1, 1)),
        (("n", "m"), (16, 8), (3, 3, 1)),
        ((33, 20), (16, 8), (3, 3, 1)),
        (("n", 4, "m"), (8, 4, 2), (5, 1, 10)),
    ],
)
def test_forall_covers_each_axis_with_the_fewest_blocks(geometry, run, count, block, grid):
    assert run(geometry.forall(count, block=block), 20, 33)[0] == grid


@pytest.mark.parametrize("count", [(100, 70), (40, 30, 20)])
def test_forall_chooses_a_block_for_two_and_three_axes(geometry, run, count):
    grid, block = run(geometry.forall(count), 1, 1)
    assert grid == tuple(-(-need // size) for need, size in zip((*count, 1), block, strict=False))
    assert math.prod(block) % 32 == 0
    assert math.prod(grid) * math.prod(block) < 2 * math.prod(count)


@pytest.mark.parametrize("shape", [(2, 4), (300, 200)])
def test_grid_stride_counts_a_product_or_else_the_largest_array(geometry, run, shape):
    expected = run(geometry.grid_stride(math.prod(shape), block=4), *shape)
    assert run(geometry.grid_stride("m*n", block=4), *shape) == expected
    assert run(geometry.grid_stride(block=4), *shape) == expected


def test_an_extent_of_zero_gives_a_grid_of_no_blocks(geometry, run, recwarn):
    for launcher in (geometry["m", 1], geometry.forall(("n", "m")), geometry.grid_stride("m*n")):
        assert run(launcher, 0, 5) == ((0, 0, 0), (0, 0, 0))
    assert not recwarn


def test_a_name_that_no_extent_has_is_refused(geometry, run):
    for grid in ("rows", "m*rows"):
        with pytest.raises(cm.Error, match="rows"):
            run(geometry[grid, 1], 2, 2)


def test_a_name_is_held_to_the_limits_of_a_grid(geometry, run):
    with pytest.raises(cm.LaunchError, match="65535"):
        run(geometry[(1, "m"), 1], 70_000, 1)
    with pytest.raises(cm.LaunchError, match="limit"):
        run(geometry["m*n", 1], 2**20, 2**20)


def test_names_come_from_shapes_and_from_templates_too(target, xp):
    for n in (5, 300):
        x, y = xp.ones(n, np.float32), xp.zeros(n, np.float32)
        kernel("scale", target).forall("n")(x, 3, y)
        kernel("saxpy", target, shapes=COUNTED).forall("n", block=4)(a=2, x=x, y=y)
        assert to_numpy(y).tolist() == [5] * n


def test_a_graph_records_each_launch_with_its_own_grid(geometry, xp):
    out = xp.zeros((2, 6), np.uint32)
    with cm.Graph() as graph:
        launcher, x = geometry[("n", "m"), 1, graph], graph.input(xp.zeros((2, 3), np.float32))
        launcher(x, out[0])
        launcher(xp.zeros((5, 4), np.float32), out[1])
        for _ in range(2):
            graph.launch()
            assert to_numpy(out)[:, :2].tolist() == [[3, 2], [4, 5]]
            x.set(xp.zeros((3, 2), np.float32).T)
            out.fill(0)
