"""Kernels that index c_views, beside their twins that index pointers by hand."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import cuda_mdspan as cm
from benchmarks.bandwidth import per_call
from benchmarks.harness import Result, report

NEEDS_GPU = True


def run() -> Iterator[Result]:
    import cupy

    module = cm.Module.from_file(Path(__file__).with_name("indexing.cu"))
    random = cupy.random.default_rng(0).random
    x, a, b = random((512,) * 3, np.float32), random((4096,) * 2, np.float32), random((4096,) * 2, np.float32)
    laplacian = cupy.zeros_like(x)
    laplacian[1:-1, 1:-1, 1:-1] = sum(cupy.roll(x, step, axis) - x for step in (1, -1) for axis in range(3))[
        1:-1, 1:-1, 1:-1
    ]
    for name, geometry, inputs, sizes, expected in (
        ("stencil", ((4, 256, 512), (128, 2)), [x], x.shape, laplacian),
        ("product", ((128, 128), (32, 32)), [a, b], (4096,) * 3, a @ b),
    ):
        out = cupy.zeros_like(expected)
        views, pointers = (module.get_kernel(f"{name}_{form}")[geometry] for form in ("views", "pointers"))
        cases = {
            "views": lambda k=views, args=(*inputs, out): k(*args),
            "pointers": lambda k=pointers, args=(*inputs, out, *sizes): k(*args),
        }
        for form, case in cases.items():
            out.fill(0)
            case()
            assert bool(cupy.allclose(out, expected, rtol=1e-3, atol=1e-5)), (
                f"{name}_{form} gave a wrong result"
            )
        seconds = per_call(cupy, cases, 5)
        ratio = seconds["views"] / seconds["pointers"]
        yield Result("Indexing c_views", name, seconds["views"] * 1e3, "ms", ratio, "pointers", at_most=1.03)


if __name__ == "__main__":
    report(run())
