"""Expressions, enumerators and template keywords under torch.compile and jax.jit."""

import enum

import numpy as np
import pytest
from computed_kernels import PARTIAL, kernel
from support import to_numpy
from torch_kernels import compile_whole

import cuda_mdspan as cm

Mode = enum.Enum("Mode", "wrap")
Numbered = enum.IntEnum("Numbered", "clamp")


def launches(target):
    """Return a function with an expression in each place that takes one."""
    pool, correlate, thin, tiles = (
        kernel(each, target) for each in ("pool", "correlate", "thin", "tile_sums")
    )
    sums = kernel("partial_sums", target, shapes=PARTIAL).forall("cdiv(n, by)")

    def run(image, x, f, by):
        return [
            pool["cdiv(h*w, 128)", 32](image, cm.output()) + 1,
            correlate.forall("n-p+1")(x, f, cm.output("1-(p - n)")),
            sums(x, cm.output(), by=by),
            sums(x, cm.output(["cdiv(0-n, 0-by)"]), by=by),
            thin[1, 32]({"x": x, "y": cm.output(), "k": by}),
            tiles["cdiv(n, Tile)", 1](x, cm.output("cdiv(n, Tile)"), Tile=3, Sum=np.float32),
        ]

    return run


def check(run, convert, h, w, n, p, by):
    image, x, f = (np.random.default_rng(n).integers(9, size=each).astype("f4") for each in ((h, w), n, p))
    pooled = image[: h // 2 * 2, : w // 2 * 2].reshape(h // 2, 2, w // 2, 2).sum(axis=(1, 3))
    sums, tiles = (np.add.reduceat(x, range(0, n, step)) for step in (by, 3))
    expected = [pooled + 1, np.correlate(x, f), sums, sums, x[::by], tiles]
    results = run(*map(convert, (image, x, f)), by)
    assert [to_numpy(each).tolist() for each in results] == [each.tolist() for each in expected]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_compile_of_torch_serves_every_shape_and_integer(torch, target, backend):
    compiled, counter = compile_whole(launches(target), backend, dynamic=True)
    for sizes in (10, 13, 23, 5, 4), (7, 16, 40, 9, 7), (21, 6, 12, 3, 6):
        check(compiled, lambda x: torch.from_numpy(x).to(target), *sizes)
    assert counter.frame_count == 1


def test_a_later_call_of_a_compiled_function_is_refused_as_an_eager_one_is(torch, target):
    correlate, sums = kernel("correlate", target), kernel("partial_sums", target, shapes=PARTIAL)

    @torch.compile(backend="aot_eager", dynamic=True)
    def run(x, f, by):
        return correlate[1, 32](x, f, cm.output()), sums[1, 32](x, cm.output(), by=by)

    long, short = torch.ones(9, device=target), torch.ones(4, device=target)
    run(long, short, 3)
    with pytest.raises(cm.ArgumentError, match="divides by zero"):
        run(long, short, 0)
    with pytest.raises(cm.ArgumentError, match="n-p\\+1, which is -4"):
        run(short, long, 3)


def test_torch_compiles_again_for_another_template_argument(torch, target):
    tiles, x = kernel("tile_sums", target)[1, 4], torch.arange(7.0, device=target)
    compiled, _ = compile_whole(lambda x, tile: tiles(x, cm.output(), Tile=tile, Sum=x.dtype), dynamic=True)
    assert [compiled(x, tile).tolist() for tile in (3, 4, 3)] == [[3, 12, 6], [6, 15], [3, 12, 6]]


def test_a_graph_of_torch_keeps_an_enumerators_name(torch, target):
    modes, fixed = kernel("edges::modes", target)[1, 1], kernel("edges::fixed", target)[1, 1]

    def run(out):
        for at, mode in enumerate(("wrap", Mode.wrap, Numbered.clamp)):
            modes(out[at], mode, "bit")
        fixed(out[3], M=Numbered.clamp)

    compile_whole(run)[0](out := torch.zeros(4, 2, dtype=torch.int64, device=target))
    assert out.tolist() == [[5, 2**40], [5, 2**40], [-3, 2**40], [-3, 0]]


def test_jax_computes_each_shape_as_it_traces(jax, target):
    if target == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("needs JAX's CUDA plugin")
    device = jax.devices(target)[0]
    jitted = jax.jit(launches(target), static_argnums=3)
    check(jitted, lambda x: jax.device_put(x, device), 10, 13, 23, 5, 4)
    with pytest.raises(cm.ArgumentError, match="divides by zero"):
        jitted(*(jax.device_put(np.ones(shape, "f4"), device) for shape in ((2, 2), 3, 2)), 0)
