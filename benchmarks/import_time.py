"""What `import cuda_mdspan` adds to importing cuda.core."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.harness import Result, report

NEEDS_GPU = False

CHILD = """
import time
started = time.perf_counter()
import cuda.core
middle = time.perf_counter()
import cuda_mdspan
print(middle - started, time.perf_counter() - middle)
"""


def run() -> Iterator[Result]:
    # The first run may have to write the bytecode files.
    settings = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-c", CHILD]
    outputs = [subprocess.check_output(command, env=settings).split() for _ in range(8)][1:]
    core, added = (statistics.median(map(float, column)) for column in zip(*outputs, strict=True))
    yield Result("Import", "added by cuda_mdspan", added * 1e3, "ms", added / core, "cuda.core", at_most=0.2)


if __name__ == "__main__":
    report(run())
