"""How long it takes to get from source to a loaded kernel, beside CuPy's RawModule on the same source.

Each timing has a fresh process and an empty cache. Imports and the CUDA context are not part of it.
"""

import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Result, optional, report

NEEDS_GPU = True
ROUNDS = 3
EDITS = 2

PREAMBLE = """\
#include <cuda/std/mdspan>
template <class T>
using matrix = cuda::std::mdspan<T, cuda::std::dextents<int, 2>>;
"""
KERNEL = """
extern "C" __global__ void axpy{number}(matrix<const float> x, matrix<float> y, float a) {{
  int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < y.extent(0) && j < y.extent(1)) y(i, j) += a * x(i, j) + {constant};
}}
"""


def source(kernels: int, edit: int) -> str:
    return PREAMBLE + "".join(KERNEL.format(number=n, constant=100 * edit + n) for n in range(kernels))


def ours():
    from cuda.core import Device

    import cuda_mdspan as cm

    Device().set_current()

    def build(text, names):
        module = cm.Module(text, target="cuda")
        return [module.get_kernel(name).attributes.num_regs for name in names]

    return build


def cupys():
    import cupy

    cupy.cuda.runtime.free(0)

    def build(text, names):
        module = cupy.RawModule(code=text, options=("--std=c++17",))
        return [module.get_function(name).num_regs for name in names]

    return build


def child(side: str, kernels: int, edits: int) -> None:
    """Prints the seconds for the source and then for each edit of it, and how many compiles we logged."""
    build = {"ours": ours, "cupy": cupys}[side]()
    messages, seconds = [], []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("cuda_mdspan").addHandler(handler)
    logging.getLogger("cuda_mdspan").setLevel(logging.INFO)
    for edit in range(edits + 1):
        text, names = source(kernels, edit), [f"axpy{number}" for number in range(kernels)]
        started = time.perf_counter()
        build(text, names)  # Asking for its registers makes the driver load each kernel.
        seconds.append(time.perf_counter() - started)
    print(json.dumps([seconds, sum(message.startswith("compiled") for message in messages)]))


def in_child(side: str, cache: str, kernels: int = 1, edits: int = 0) -> tuple[list[float], int]:
    settings = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_MDSPAN_")}
    settings |= {"CUDA_CACHE_DISABLE": "1", "CUDA_MDSPAN_CACHE_DIR": cache, "CUPY_CACHE_DIR": cache}
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.compile_time", side, str(kernels), str(edits)],
        cwd=Path(__file__).resolve().parents[1],
        env=settings,
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def measure(sides: list[str]) -> dict[tuple[str, str], float]:
    """The median seconds of each side and case. The sides take turns, so that drift hits both alike."""
    times = defaultdict(list)
    for turn in range(ROUNDS):
        for side in sides:
            with tempfile.TemporaryDirectory() as cache:
                (first, edited, *later), compiles = in_child(side, cache, edits=EDITS)
                assert compiles or side != "ours", "the first process logged no compile"
                (again,), compiles = in_child(side, cache)
                assert compiles == 0, "the second process ran the compiler"
            for case, seconds in {
                "first": first,
                "edited": edited,
                "later": later[-1],
                "again": again,
            }.items():
                times[side, case].append(seconds)
            if turn == 0 or side == "ours":
                with tempfile.TemporaryDirectory() as cache:
                    times[side, "ten"] += in_child(side, cache, kernels=10)[0]
    return {key: statistics.median(seconds) for key, seconds in times.items()}


def run() -> Iterator[Result]:
    has_peer = optional("cupy") is not None
    times = measure(["ours", "cupy"] if has_peer else ["ours"])

    def result(side: str, case: str, title: str, against: tuple[str, str], at_most: float | None) -> Result:
        names = {"ours": "cuda_mdspan", "cupy": "CuPy RawModule"}
        basis = "CuPy's" if against[0] != side else "its first kernel"
        seconds = times[side, case]
        label = f"{names[side]}: {title}"
        return Result("From source to kernel", label, seconds, "s", seconds / times[against], basis, at_most)

    for case, title, at_most in (
        ("first", "first kernel", 1.5),
        ("edited", "after an edit", 0.5),
        ("later", "after another edit", 0.5),
    ):
        if has_peer:
            yield result("cupy", case, title, ("cupy", "first"), None)
            yield result("ours", case, title, ("cupy", case), at_most)
        else:
            yield result("ours", case, title, ("ours", "first"), None)
    for case, title, at_most in (("ten", "ten kernels", 3.0), ("again", "in a second process", 0.05)):
        if has_peer:
            yield result("cupy", case, title, ("cupy", "first"), None)
        yield result("ours", case, title, ("ours", "first"), at_most)


if __name__ == "__main__":
    if sys.argv[1:]:
        child(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    else:
        report(run())
