"""Arrays in random layouts, for the tests of the algorithms."""

import numpy as np
from hypothesis import strategies as st

GEOMETRIES = st.tuples(
    st.sampled_from([1, 3, (2, 2), (1, 2, 3), 40]), st.sampled_from([1, 7, 32, (5, 3, 2), (16, 16), 300])
)
# Long enough for several tiles with ragged edges, and for batches of wide accesses.
EXTENTS = {
    0: [],
    1: [0, 1, 5, 1000, 20_011],
    2: [1, 3, 17, 64, 288, 515],
    3: [0, 1, 2, 3, 19, 32, 70, 131],
    4: [1, 3, 4, 18, 33],
    6: [1, 2, 3, 5, 8, 11],
}


@st.composite
def layouts(draw, rank, count):
    """A shape, and `count` ways to lay it out. They are often alike, as real arrays are."""
    extents = st.tuples(*[st.sampled_from(EXTENTS[rank])] * rank)
    shape = draw(extents.filter(lambda shape: np.prod(shape) < 400_000))
    steps = st.just((1,) * rank) | st.tuples(*[st.sampled_from([1, 1, 1, -1, 2])] * rank)
    one = st.tuples(st.permutations(range(rank)), steps, st.sampled_from([0, 0, 1]), st.integers(0, 3))
    first = draw(one)
    return shape, [first, *(draw(st.just(first) | one) for _ in range(count - 1))]


@st.composite
def permutations(draw, rank, count):
    """As `layouts`, but large and without gaps, and each in an order of its own. That is what tiles take."""
    extents = st.tuples(*[st.sampled_from([extent for extent in EXTENTS[rank] if extent > 1])] * rank)
    shape = draw(extents.filter(lambda shape: 10_000 < np.prod(shape) < 400_000))
    steps = st.just((1,) * rank) | st.tuples(*[st.sampled_from([1, 1, -1])] * rank)
    one = st.tuples(st.permutations(range(rank)), steps, st.just(0), st.integers(0, 3))
    return shape, draw(st.lists(one, min_size=count, max_size=count, unique_by=lambda way: tuple(way[0])))


def lay_out(xp, shape, layout, dtype, seed=0):
    """Small random integers in that layout, and the whole allocation around them."""
    order, steps, margin, offset = layout
    stored = [shape[axis] * abs(steps[axis]) + 2 * margin for axis in order]
    values = np.random.default_rng(seed).integers(0, 30, int(np.prod(stored)) + offset, np.uint8)
    memory = xp.asarray(values.astype(dtype))
    array = memory[offset:].reshape(stored).transpose(np.argsort(order).tolist())
    inner = array[(*(slice(margin, extent - margin) for extent in array.shape), ...)]
    return inner[(*(slice(None, None, step) for step in steps), ...)], memory
