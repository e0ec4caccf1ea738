"""A variant runs only on the arguments that it was compiled for, in every form of launch."""

import random

import numpy as np
import pytest
from cuda.core import LaunchConfig
from variant_kernels import LARGE, PREAMBLE, fresh, ran_variant, variants_of

import cuda_mdspan as cm
from cuda_mdspan._launch.native import Function

CORNERS = (
    PREAMBLE
    + """
__global__ void corners(view<const unsigned char, 2> x, c_view<long long, 1> seen) {
  EACH(at, 4) { seen(at) = x(at / 2 * (x.extent(0) - 1), at % 2 * (x.extent(1) - 1)); }
  EACH(at, 1) { seen(4) = x.extent(0), seen(5) = x.extent(1), seen(6) = is_variant; }
}
"""
)
STRUCTS = (
    PREAMBLE
    + """
struct Job {
  char tag;
  c_view<const float, 2, int> inputs[2];
  f_view<float, 2, unsigned> out;
  using Rows = cuda::std::extents<short, cuda::std::dynamic_extent, 4>;
  cuda::std::mdspan<const float, Rows, cuda::std::layout_stride> w;
};
__global__ void blend(float a, const __grid_constant__ Job job) {
  EACH(at, job.out.size()) {
    const int i = at / job.out.extent(1), j = at % job.out.extent(1);
    job.out(i, j) = a * job.inputs[0](i, j) + job.inputs[1](i, j) * job.w(i, j % 4);
    job.out(i, j) += job.tag + is_variant / 2.f;
  }
}
"""
)


def numbers(xp, *shape):
    return xp.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def random_view(rng, memory, shape, may_repeat):
    """Lay `shape` out in `memory` with some order, padding, steps, signs and offset. Most are plain."""

    def rarely(usual, *others):
        return rng.choice(others) if rng.random() < 0.15 else usual

    order, steps = rarely([0, 1, 2], [2, 0, 1], [0, 2, 1]), [rarely(1, 2, -1, -3) for _ in shape]
    stored = [shape[axis] * abs(steps[axis]) + rarely(0, 1, 4, 16) for axis in order]
    start = rarely(0, 1, 2, 4, 16)
    whole = memory[start : start + np.prod(stored)].reshape(stored).transpose(*np.argsort(order).tolist())
    view = whole[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
    return view[:, :1] if may_repeat and rarely(False, True) else view


@pytest.mark.parametrize(
    ("level", "dtype", "seed"), [("layout", "float32", 0), ("layout", "uint8", 1), ("shapes", "float64", 2)]
)
def test_changing_layouts_give_what_the_general_code_gives(target, xp, level, dtype, seed):
    rng = random.Random(seed)
    source = xp.asarray(np.random.default_rng(seed).integers(1, 250, 1 << 20).astype(dtype))
    shape, block, used = [3, 16, 32], 256, 0
    for call in range(90):
        if call % 30 == 0:  # By then it has all the variants that it may.
            kernels = [fresh(target, specialize=each).get_kernel("copy") for each in (level, False)]
        if rng.random() < 0.3:
            shape[rng.randrange(3)] = rng.choice([0, 1, 3, 8, 9, 16, 16, 17, 32, 32])
        block = rng.choice([256, 288]) if rng.random() < 0.1 else block
        x, state, found = xp.broadcast_to(random_view(rng, source, shape, True), shape), rng.getstate(), []
        for kernel in kernels:
            rng.setstate(state)
            memory, seen = xp.zeros_like(source), xp.zeros(16, np.int64)
            kernel[64, block](x, y := random_view(rng, memory, shape, False), seen)
            assert xp.array_equal(x, y)
            found.append((memory, seen.tolist()))
        assert xp.array_equal(found[0][0], found[1][0])
        assert found[0][1][1:] == found[1][1][1:]
        assert not found[1][1][0]
        used += found[0][1][0]
    assert used > 30


def holds(fact, packed, block):
    """Judge a fact by the bytes of the parameters alone."""

    def value(field):
        if isinstance(field, int):
            return field
        return int.from_bytes(packed[field.position][field.offset :][: field.size], "little", signed=True)

    own, values = fact.field and value(fact.field), [*map(value, fact.values)]
    return {
        "block": lambda: values == [block, 1, 1],
        "narrow": lambda: (
            sum(abs(n * stride) for n, stride in zip(values[::2], values[1::2], strict=True)) < 2**31
            and np.prod(values[::2], dtype=float) < 2**31
        ),
        "aligned": lambda: own % 16 == 0,
        "equals": lambda: own == values[0],
        "product": lambda: own == values[0] * values[1],
        "int": lambda: 0 < own < 2**31,
        "above": lambda: values[0] < own < 2**31,
        "multiple": lambda: 0 < own < 2**31 and own % values[0] == 0,
    }[fact.kind]()


@pytest.mark.parametrize("level", ["layout", "shapes"])
def test_a_class_has_only_calls_of_which_all_its_facts_hold(level):
    """Each class gets a function of its own, none of which runs, so thousands of calls can be tried."""
    rng, kernel = random.Random(3), fresh("cpu", specialize=level).get_kernel("twice", may_overlap=True)
    function, facts_of = kernel._function, {}

    def find(knows_shapes, facts):
        facts_of[new := Function(function.name, kernel.signature)] = facts
        return new

    function.find_variant = find
    sizes = [1, 2, 4, 8, 9, 12, 16, 2**16, 2**31 - 4, 2**31, 2**32 + 4]
    memory, calls = np.zeros(64, np.float32), 4000
    for _ in range(calls):
        m, n, block = rng.choice(sizes[:8]), rng.choice(sizes), rng.choice([256, 256, 512])
        steps = [rng.choice([1, 1, 1, 0, -1, rng.choice(sizes[:7])]) for _ in range(2)]
        x_strides = 4 * rng.choice([n, n, 0, *sizes]) * steps[0], 4 * steps[1]
        x = np.lib.stride_tricks.as_strided(memory[rng.choice([0, 0, 1, 4]) :], (m, n), x_strides)
        y = np.lib.stride_tricks.as_strided(memory, (m, n), (4 * n, 4))
        launcher = kernel[64, block]
        facts = facts_of[launcher.specialize(x, y)._variant]
        packed = kernel.pack(x, y)
        assert [fact for fact in facts if not holds(fact, packed, block)] == []
    assert 100 < len(facts_of) < calls


@pytest.mark.parametrize("level", ["layout", "shapes"])
def test_offsets_and_extents_on_both_sides_of_32_bits(target, xp, level):
    memory, seen = xp.empty(2**32 + 2**20, np.uint8), xp.zeros(7, np.int64)
    launcher = fresh(target, CORNERS, specialize=level).get_kernel("corners")[LARGE]
    for shape, strides in [
        ((1024, 2**20), (2**20, 1)),
        ((2064, 2**20), (2**20, 1)),
        ((4096, 2**20), (2**20, 1)),
        ((16, 2**31 + 16), (16, 1)),
        ((16, 2**32 + 16), (16, 1)),
        ((1024, 2**20), (2**20, 1)),
    ]:
        x = xp.lib.stride_tricks.as_strided(memory, shape, strides)
        x[0, 0], x[0, -1], x[-1, 0], x[-1, -1] = marks = [shape[0] % 200 + at for at in range(4)]
        launcher(x, seen)
        assert seen.tolist() == [*marks, *shape, 1]


@pytest.mark.parametrize("n", [100, 200])
def test_an_unsigned_extent_may_use_its_top_bit(target, xp, n):
    source = """__global__ void k(c_view<const float, 1, unsigned char> a, view<long long, 1> b) {
      b(0) = a.extent(0), b(1) = b.extent(0), b(2) = is_variant;
    }"""
    kernel, b = (
        fresh(target, PREAMBLE + source).get_kernel("k", shapes={"a": "n", "b": "n"}),
        xp.zeros(n, np.int64),
    )
    kernel[LARGE](numbers(xp, n), b)
    assert b[:3].tolist() == [n, n, 1]


def test_a_repeated_call_notices_an_address_that_is_not_aligned(target, xp):
    launcher = fresh(target).get_kernel("copy")[LARGE]
    memory, y, seen = numbers(xp, 2000), xp.zeros((4, 16, 16), np.float32), xp.zeros(16, np.int64)
    for start in (0, 4, 1, 2, 0, 3):
        launcher(x := memory[start:][:1024].reshape(y.shape), y, seen)
        assert seen[:3].tolist() == [1, 256, 4 * start % 16]
        assert xp.array_equal(x, y)


def test_every_form_of_launch_gets_a_variant_and_a_small_one_compiles_nothing(target, xp):
    kernel, x = fresh(target).get_kernel("twice"), numbers(xp, 128, 128)
    noted = variants_of(kernel)
    assert not ran_variant(x, kernel[63, 256](x, cm.output()))
    assert not noted
    for y in (
        kernel[LARGE](x, cm.output()),
        kernel.forall("m*n")(y=cm.output(), x=x),
        cm.launch(None, LaunchConfig(grid=64, block=256), kernel, x, cm.output()),
    ):
        assert ran_variant(x, y)
    assert len(noted) == 1
    x = numbers(xp, 512, 256)
    assert ran_variant(x, kernel[1, 256](x, cm.output()))
    assert ran_variant(x, kernel.grid_stride()(x, cm.output()))


def test_another_block_with_the_same_arrays_gets_its_own_variant(target, xp):
    kernel, x = fresh(target).get_kernel("copy"), numbers(xp, 4, 16, 16)
    y, seen = xp.zeros_like(x), xp.zeros(16, np.int64)
    for block in (256, 512, 256):
        kernel[64, block](x, y, seen)
        assert seen[:2].tolist() == [1, block]


def test_a_kernel_has_at_most_eight_variants(target, xp):
    kernel = fresh(target, specialize="shapes").get_kernel("twice")
    noted = variants_of(kernel)
    for rows in range(9, 30):
        x = numbers(xp, rows, 16)
        assert ran_variant(x, kernel[LARGE](x, cm.output()))
    for each in (x.T, x[::-1], x[:, 1:], x[:, ::3], x[:1], x[:, :1]):
        ran_variant(each, kernel[LARGE](each, cm.output()))
    assert len(noted) == 27
    assert len({found for _, _, found in noted} - {None}) == 8


def test_mdspans_of_every_kind_in_a_struct(target, xp):
    launcher = fresh(target, STRUCTS).get_kernel("blend")[LARGE]
    for m, n, start in [(16, 32, 0), (3, 9, 1), (16, 32, 0)]:
        a, b = numbers(xp, m * n + 1)[start:][: m * n].reshape(m, n), numbers(xp, m, n) % 7
        w, out = numbers(xp, 4, m).T if start else numbers(xp, m, 4), xp.zeros((n, m), np.float32).T
        launcher(3, (1, (a, b), out, w))
        assert xp.array_equal(out, 3 * a + b * w[:, xp.arange(n) % 4] + 1.5)


def test_a_graph_input_whose_layout_changes_gets_code_for_it(target, xp):
    kernel, memory = fresh(target).get_kernel("twice"), numbers(xp, 4096)
    plain, y, z = memory[:1024].reshape(32, 32), *(xp.zeros((32, 32), np.float32) for _ in range(2))
    with cm.Graph() as graph:
        given = graph.input(plain)
        kernel[(*LARGE, graph)](given, y)
        kernel[1, 32, graph](y, z)
        for x in (plain, memory[1:1025].reshape(32, 32), plain.T, memory.reshape(64, 64)[::-2, ::2], plain):
            given.set(x)
            graph.launch()
            assert ran_variant(x, y)
            assert not ran_variant(y, z)
        for start in (1, 0, 1):  # An input that keeps changing settles on the general code.
            given.set(x := memory[start:][:1024].reshape(32, 32))
            graph.launch()
            assert not ran_variant(x, y)


def test_a_tuned_launcher_runs_variants(target, xp):
    kernel, x = fresh(target).get_kernel("twice"), numbers(xp, 64, 64)
    tuned = cm.autotune([kernel[128, block] for block in range(128, 416, 32)])
    for each in (x, x, x[:, 1:], x):  # The trials have left it room for more.
        assert ran_variant(each, tuned(each, cm.output()))
    assert tuned.specialize(x, cm.output()).attributes.max_threads_per_block >= 128


@pytest.mark.gpu
def test_a_variant_is_compiled_and_loaded_within_a_capture(cupy):
    source = PREAMBLE + "__constant__ float c; __global__ void k(view<float, 1> y) { y(0) = c + is_variant; }"
    module, y, stream = fresh("cuda", source), cupy.zeros(4, np.float32), cupy.cuda.Stream(non_blocking=True)
    module.set_global("c", 5)
    cupy.cuda.Device().synchronize()
    with stream:
        stream.begin_capture()
        module.get_kernel("k")[LARGE](y)
        graph = stream.end_capture()
        for value in (5, 7):
            graph.launch()
            assert y[0] == value + 1
            module.set_global("c", 7)


@pytest.mark.gpu
def test_host_arrays_keep_the_general_code_on_a_gpu():
    x = numbers(np, 64, 64)[:, ::2]
    assert not ran_variant(x, fresh("cuda").get_kernel("twice")[LARGE](x, cm.output()))
