"""The sanitizer's time beside the plain CPU target's, and how its memory grows."""

import functools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import cuda_mdspan as cm
from benchmarks.harness import Result, interleave

NEEDS_GPU = False

TILE = 16
#: The side of each kernel's square.
SIDES = {
    "saxpy": 1024,
    "transpose": 1024,
    "blur": 1024,
    "tiled_product": 256,
    "pointer_product": 256,
    "pointer_rows": 2048,
    "histogram": 1024,
    "last_block_sum": 512,
    "transform": 1024,
}
#: The side of the array that the memory is measured on.
LARGE_SIDE = 8192


@functools.cache
def module(sanitize: bool) -> cm.Module:
    return cm.Module.from_file(Path(__file__).with_suffix(".cu"), target="cpu", sanitize=sanitize)


def timing(name: str, side: int) -> Result:
    x = np.random.default_rng(0).integers(0, 100, (side, side)).astype(np.float32)
    results = {sanitize: np.zeros_like(x) for sanitize in (False, True)}
    shape = ((1, side // TILE), (1, TILE)) if name == "pointer_rows" else ((side // TILE,) * 2, (TILE, TILE))
    cases = {
        str(sanitize): functools.partial(module(sanitize).get_kernel(name)[shape], x, y)
        for sanitize, y in results.items()
    }
    seconds = interleave(cases, rounds=5)
    np.testing.assert_array_equal(results[True], results[False])
    own, ratio = 1e3 * seconds["True"], seconds["True"] / seconds["False"]
    return Result("The sanitizer's time", name, own, "ms", ratio, "the CPU target's", at_most=15)


def peak_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def print_growth(rows: int) -> None:
    """Print what a launch adds to the process's peak, when it updates the first rows of a large array."""
    saxpy, array = module(True).get_kernel("saxpy"), np.ones((LARGE_SIDE, LARGE_SIDE), np.float32)
    saxpy[1, (TILE, TILE)](array, array)
    before = peak_bytes()
    saxpy[(LARGE_SIDE // TILE, rows // TILE), (TILE, TILE)](array, array)
    print(peak_bytes() - before)


def memory(rows: int) -> Result:
    """A peak never falls, so each takes a process of its own."""
    command = [sys.executable, "-m", "benchmarks.sanitizer", str(rows)]
    added = int(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
    touched = 4 * rows * LARGE_SIDE
    case = f"{touched >> 20} MiB written of {4 * LARGE_SIDE**2 >> 20}"
    return Result(
        "The sanitizer's memory", case, added / 1e6, "MB", added / touched, "those bytes", at_most=8
    )


def run() -> Iterator[Result]:
    yield from (timing(name, side) for name, side in SIDES.items())
    yield from map(memory, (128, 2048))


if __name__ == "__main__":
    print_growth(int(sys.argv[1]))
