"""Costs that must grow no faster than the work: the kernels in a module, and unpickled copies of one."""

import gc
import os
import pickle
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from cuda.core import Program, ProgramOptions

import cuda_mdspan as cm
from benchmarks.harness import Result, report

NEEDS_GPU = False

KERNELS, COPIES = 100, 200
KERNEL = "__global__ void k{0}(float* y, int n, float a) {{ if (n) y[threadIdx.x] = a + {0}; }}\n"


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def kernels(count: int) -> Result:
    source = "".join(map(KERNEL.format, range(count)))

    def ours() -> None:
        module = cm.Module(source, {"arch": "sm_90"}, target="cuda")
        for number in range(count):
            module.get_kernel(f"k{number}")

    theirs = seconds(
        lambda: Program(source, "c++", ProgramOptions(arch="sm_90", no_cache=True)).compile("cubin")
    )
    with mock.patch.dict(os.environ, CUDA_MDSPAN_CACHE="0"):
        own = seconds(ours)
    return Result(
        "Growth", f"compile and fetch {count} kernels", own, "s", own / theirs, "cuda.core", at_most=2
    )


def copies(target: str) -> Iterator[Result]:
    source = "constexpr int unused = 0;\n" + KERNEL.format(0)
    data = pickle.dumps(cm.Module(source, {"disable_warnings": True}, target=target).get_kernel("k0"))
    y = np.zeros(1, np.float32)

    def footprint_after(count: int) -> tuple[int, float]:
        for _ in range(count):
            pickle.loads(data)[1, 1](y, 1, 0)
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return Path("/proc/self/maps").read_text().count("\n"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    usual, tenfold = footprint_after(COPIES), footprint_after(9 * COPIES)
    for what, unit, before, after in zip(("mappings", "memory"), ("", "MiB"), usual, tenfold, strict=True):
        case = f"{what} after {10 * COPIES} unpickled kernels, {target}"
        yield Result("Growth", case, after, unit, after / before, f"after {COPIES}", at_most=1.1)


def run() -> Iterator[Result]:
    kernels(1)  # Loads the compiler.
    yield from map(kernels, (KERNELS, 10 * KERNELS))
    for target in ["cpu", *["cuda"] * cm.gpu_available()]:
        yield from copies(target)


if __name__ == "__main__":
    report(run())
