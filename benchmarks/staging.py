"""A NumPy array updated in place by a kernel, beside the same job with CuPy's and torch's own copies."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import cuda_mdspan as cm
from benchmarks.harness import Result, interleave, optional, report

NEEDS_GPU = True

SOURCE = """
#include <cuda_mdspan/mdspan.cuh>
__global__ void bump(cuda_mdspan::view<float, 1> x) {
  cuda_mdspan::transform(x, [](float v) { return v + 1; }, x);
}
"""
#: Each size with its rounds, and how many times as fast as the better peer we must be.
SIZES = {"4 KB": (4 << 10, 500, 1.0), "4 MB": (4 << 20, 50, 1.0), "256 MB": (256 << 20, 7, 2.5)}


def jobs(bump: cm.Kernel, x: Any, cupy: Any, torch: Any) -> dict[str, Callable[[], object]]:
    launcher = bump.grid_stride(x.size)

    def with_cupy() -> None:
        on_device = cupy.asarray(x)
        launcher(on_device)
        on_device.get(out=x)

    def with_torch() -> None:
        on_host = torch.from_numpy(x)
        on_device = on_host.cuda()
        launcher(on_device)
        on_host.copy_(on_device)

    return {"ours": lambda: launcher(x), "CuPy": with_cupy} | ({"torch": with_torch} if torch else {})


def run() -> Iterator[Result]:
    import cupy

    torch, bump = optional("torch"), cm.Module(SOURCE).get_kernel("bump")
    for label, (size, rounds, target) in SIZES.items():
        start = np.random.default_rng(0).integers(0, 1000, size // 4).astype(np.float32)
        x = start.copy()
        cases = jobs(bump, x, cupy, torch)
        seconds = interleave(cases, rounds)
        assert np.array_equal(x, start + len(cases) * (rounds + 1)), "a wrong result"
        best = min(value for name, value in seconds.items() if name != "ours")
        for name, value in seconds.items():
            at_least = target if name == "ours" else None
            case = f"{label}: {name}"
            yield Result(
                "A NumPy array, there and back",
                case,
                value * 1e3,
                "ms",
                best / value,
                "best peer's speed",
                at_least=at_least,
            )


if __name__ == "__main__":
    report(run())
