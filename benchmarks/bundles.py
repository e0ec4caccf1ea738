"""How long a library of 15 kernels takes to import and to launch each, from bundles and from source.

Each timing has a fresh process, with the cache off. It leaves out importing cuda_mdspan and starting CUDA.
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from cuda.core import Device

import cuda_mdspan as cm
from benchmarks.harness import Result, report

NEEDS_GPU = True
ROUNDS = 3

PREAMBLE = "#include <cuda_mdspan/mdspan.cuh>\nusing namespace cuda_mdspan;\n"
#: Each adds its number to `x`, in another style.
STYLES = [
    """__global__ void k{0}(shaped<const float, 'm', 'n'> x, shaped<float, 'm', 'n'> y) {{
      for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < x.extent(0); i += gridDim.x * blockDim.x)
        for (int j = 0; j < x.extent(1); ++j) y(i, j) = x(i, j) + {0};
    }}""",
    """__global__ void k{0}(shaped<const float, 'm', 'n'> x, shaped<float, 'm', 'n'> y) {{
      transform(y, [](float a) {{ return a + {0}; }}, x);
    }}""",
    """template <class T> __global__ void k{0}(shaped<const T, 'm', 'n'> x, shaped<T, 'm', 'n'> y) {{
      transform(y, [](T a) {{ return a + {0}; }}, x);
    }}""",
]
COUNT = 15
X = np.ones((32, 32), np.float32)
#: How many kernels share a file, and their styles. One file with no template is the quickest from source.
LAYOUTS = {"a file for each kernel": (1, STYLES), "one file, no templates": (COUNT, STYLES[:2])}


def build(source: Path, numbers: range, styles: list[str]) -> None:
    source.write_text(PREAMBLE + "\n".join(styles[number % len(styles)].format(number) for number in numbers))
    module = cm.Module.from_file(source)
    for number in numbers:
        module.get_kernel(f"k{number}").specialize(X, cm.output())
    module.save(source.with_suffix(".zip"))


def use(folder: Path, suffix: str, each: int) -> None:
    """Do as the library's import would, and launch each kernel."""
    make = cm.Module.load if suffix == "zip" else cm.Module.from_file
    modules = [make(folder / f"{first}.{suffix}") for first in range(0, COUNT, each)]
    for number in range(COUNT):
        y = modules[number // each].get_kernel(f"k{number}").grid_stride()(X, cm.output())
        assert (y == 1 + number).all()


def time_process(folder: str, suffix: str, each: int) -> float:
    command = [sys.executable, "-m", "benchmarks.bundles", folder, suffix, str(each)]
    return float(subprocess.check_output(command, env=os.environ | {"CUDA_MDSPAN_CACHE": "0"}))


def run() -> Iterator[Result]:
    for case, (each, styles) in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            groups = [range(first, first + each) for first in range(0, COUNT, each)]
            with multiprocessing.get_context("spawn").Pool(min(len(groups), os.cpu_count() or 1)) as pool:
                pool.starmap(build, [(Path(folder, f"{group[0]}.cu"), group, styles) for group in groups])
            source = time_process(folder, "cu", each)
            bundled = statistics.median(time_process(folder, "zip", each) for _ in range(ROUNDS))
        yield Result("15 kernels", f"from source, {case}", source, "s", 1, "source")
        yield Result("15 kernels", f"bundled, {case}", bundled, "s", bundled / source, "source", at_most=0.1)


if __name__ == "__main__":
    if sys.argv[1:]:
        Device().set_current()
        started = time.perf_counter()
        use(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
        print(time.perf_counter() - started)
    else:
        report(run())
