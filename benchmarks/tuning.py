"""What a tuned call adds to its launcher's, and how near the tiled product's choice is to the best."""

import functools
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import cuda_mdspan as cm
from benchmarks import contract
from benchmarks.harness import Result, interleave, optional, report
from benchmarks.launching import BATCH, module, repeated

NEEDS_GPU = True
ROUNDS = 100
MATMUL = Path(__file__).parents[1] / "examples" / "tiled_matmul.cu"
TILES = (8, 16, 32)

# Each case's candidates, and one or two calls of `launch`. The second has another kind of arguments.
CASES = {
    "three views": ("axpy", "launch(x, y, z, 2.0)"),
    "two kinds in turn": ("axpy", "launch(x, y, z, 2.0); launch(by_columns, y, z, 2.0)"),
    "a template": ("inferred", "launch(x, y, z, 2.0)"),
    "a struct from a dict": ("bundled", "launch(as_dict, 2.0)"),
    "named extents, cm.output()": ("named", "results[0] = launch(x, y, output(), 2.0)"),
}


def candidates(name: str) -> list[cm.Launcher]:
    """One launcher twice, so that the case that it is set against is the same whichever wins."""
    return [contract.launchers().get(name) or module().get_kernel(name)[1, 32]] * 2


def overhead(library: str, full: Callable[..., Any], settle: Callable[[], object]) -> Iterator[Result]:
    arrays, results = (
        {name: full((4, 8), value) for name, value in zip("xyz", (1.0, 2.0, 0.0), strict=True)},
        [None],
    )
    names = arrays | {"as_dict": arrays, "by_columns": full((8, 4), 1.0).T, "output": cm.output}
    for case, (kernel, statement) in CASES.items():
        launchers = candidates(kernel)
        both = {"plain": launchers[0], "tuned": cm.autotune(launchers)}
        batches = {
            key: repeated(statement, launch=each, results=results, **names) for key, each in both.items()
        }
        arrays["y"] += 1
        results[0] = arrays["z"]
        batches["tuned"]()
        assert bool((results[0] == 2 + arrays["y"]).all()), f"{library}, {case}: a wrong result"
        seconds = interleave(batches, ROUNDS, settle)
        micros = seconds["tuned"] / BATCH / statement.count("launch") * 1e6
        ratio = seconds["tuned"] / seconds["plain"]
        yield Result(f"A tuned call, {library}", case, micros, "us", ratio, "its launcher", 1.05)


def choice(cupy: Any) -> Iterator[Result]:
    """The candidates are timed anew, back to back and by CuPy's events, which is not how tuning does it."""
    get_kernel = cm.Module.from_file(MATMUL).get_kernel
    launchers = [get_kernel(f"matmul<auto, {t}>").forall(("n", "m"), block=(t, t)) for t in TILES]
    # The tolerance is part of a choice's key, so with a new one no earlier run's choice is found.
    fast = cm.autotune(launchers, rtol=1e-4 + 1e-9 * np.random.default_rng().random())
    for size, repeats in ((250, 50), (1000, 10), (2048, 2)):
        a = cupy.asarray(np.random.default_rng(0).random((size, size), np.float32))
        for layout, b in (("", a.copy()), (", transposed", a.T)):
            c = fast(a, b, cm.output())
            row = a[-1].get().astype(np.float64) @ b.get().astype(np.float64)
            np.testing.assert_allclose(c[-1].get(), row, rtol=1e-4)
            times = [[] for _ in launchers]
            for _ in range(9):
                for launcher, own in zip(launchers, times, strict=True):
                    start, end = cupy.cuda.Event(), cupy.cuda.Event()
                    launcher(a, b, c)
                    start.record()
                    for _ in range(repeats):
                        launcher(a, b, c)
                    end.record()
                    end.synchronize()
                    own.append(cupy.cuda.get_elapsed_time(start, end) * 1e3 / repeats)
            micros, best = [statistics.median(own) for own in times], fast.choices[-1].best
            case = f"float32, {size} x {size}{layout}: tile {TILES[best]}"
            ratio = micros[best] / min(micros)
            yield Result("The tiled product's choice", case, micros[best], "us", ratio, "the best tile", 1.03)


def run() -> Iterator[Result]:
    import cupy

    settle = cupy.cuda.Device().synchronize
    with cupy.cuda.Stream(non_blocking=True):
        yield from overhead("CuPy", functools.partial(cupy.full, dtype=np.float32), settle)
    if torch := optional("torch"):
        with torch.cuda.stream(torch.cuda.Stream()):
            yield from overhead("torch", functools.partial(torch.full, device="cuda"), settle)
    yield from choice(cupy)


if __name__ == "__main__":
    report(run())
