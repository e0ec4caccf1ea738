"""The CPU target, with its checks on, beside numba's CUDA simulator: the time per CUDA thread.

The simulator starts a Python thread for each CUDA thread, so it gets a smaller grid of the same blocks.
"""

import contextlib
import functools
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import cuda_mdspan as cm
from benchmarks.harness import Result, interleave

NEEDS_GPU = False

TILE = 16
OUR_SIDE, SIMULATOR_SIDE = 1024, 32

SOURCE = """
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::view;
constexpr int tile = 16;

__global__ void saxpy(view<float, 2> out, view<const float, 2> x) {
  const int i = blockIdx.y * tile + threadIdx.y, j = blockIdx.x * tile + threadIdx.x;
  if (i < x.extent(0) && j < x.extent(1)) out(i, j) += 2 * x(i, j);
}

__global__ void transpose(view<float, 2> out, view<const float, 2> x) {
  __shared__ float part[tile][tile + 1];
  part[threadIdx.y][threadIdx.x] = x(blockIdx.y * tile + threadIdx.y, blockIdx.x * tile + threadIdx.x);
  __syncthreads();
  out(blockIdx.x * tile + threadIdx.y, blockIdx.y * tile + threadIdx.x) = part[threadIdx.x][threadIdx.y];
}

__global__ void reduce(view<float, 2> out, view<const float, 2> x) {
  __shared__ float sums[tile * tile];
  const int t = threadIdx.y * tile + threadIdx.x;
  sums[t] = x(blockIdx.y * tile + threadIdx.y, blockIdx.x * tile + threadIdx.x);
  for (int half = tile * tile / 2; half > 0; half /= 2) {
    __syncthreads();
    if (t < half) sums[t] += sums[t + half];
  }
  if (t == 0) out(blockIdx.y, blockIdx.x) = sums[0];
}
"""

# The simulator finds its module among a kernel's globals, and puts each thread's indices in its place.
cuda: Any = None


def saxpy(out: Any, x: Any) -> None:
    j, i = cuda.grid(2)
    if i < x.shape[0] and j < x.shape[1]:
        out[i, j] += 2 * x[i, j]


def transpose(out: Any, x: Any) -> None:
    part = cuda.shared.array((TILE, TILE + 1), np.float32)
    thread, block = cuda.threadIdx, cuda.blockIdx
    part[thread.y, thread.x] = x[block.y * TILE + thread.y, block.x * TILE + thread.x]
    cuda.syncthreads()
    out[block.x * TILE + thread.y, block.y * TILE + thread.x] = part[thread.x, thread.y]


def reduce(out: Any, x: Any) -> None:
    sums = cuda.shared.array(TILE * TILE, np.float32)
    thread, block = cuda.threadIdx, cuda.blockIdx
    t = thread.y * TILE + thread.x
    sums[t] = x[block.y * TILE + thread.y, block.x * TILE + thread.x]
    half = TILE * TILE // 2
    while half > 0:
        cuda.syncthreads()
        if t < half:
            sums[t] += sums[t + half]
        half //= 2
    if t == 0:
        out[block.y, block.x] = sums[0]


def tile_sums(x: Any) -> Any:
    return x.reshape(len(x) // TILE, TILE, -1, TILE).sum(axis=(1, 3))


CASES = {
    "2-D saxpy": (saxpy, lambda x: 2 * x),
    "tiled transpose": (transpose, np.transpose),
    "block reduction": (reduce, tile_sums),
}


def checked_launch(kernel: Any, side: int, expect: Callable[[Any], Any]) -> Callable[[], object]:
    """A launch with one thread for each element of a square, once it has given the right result."""
    x = np.random.default_rng(0).integers(0, 100, (side, side)).astype(np.float32)
    out = np.zeros(expect(x).shape, np.float32)
    launch = functools.partial(kernel[(side // TILE,) * 2, (TILE, TILE)], out, x)
    launch()
    np.testing.assert_array_equal(out, expect(x))
    return launch


def serve(name: str) -> None:
    """Launches on the simulator once for each line of input."""
    global cuda
    np.row_stack = np.vstack  # numba-cuda imports a name that NumPy has dropped.
    from numba import cuda

    function, expect = CASES[name]
    launch = checked_launch(cuda.jit(function), SIMULATOR_SIDE, expect)
    for _ in sys.stdin:
        launch()
        print(flush=True)


@contextlib.contextmanager
def simulator(name: str) -> Iterator[Callable[[], object]]:
    """numba chooses between the GPU and the simulator on import, so this takes a process of its own."""
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.cpu_target", name],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as process:

        def launch() -> None:
            assert process.stdin
            assert process.stdout
            process.stdin.write(b"\n")
            if not process.stdout.readline():
                raise RuntimeError("numba's simulator failed")

        yield launch


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def memory() -> Result:
    """The process's memory after a grid of 20,000 blocks that meet at a barrier, beside 10."""
    kernel = cm.Module("__global__ void meet() { __syncthreads(); }", target="cpu").get_kernel("meet")
    sizes = []
    for blocks in (10, 20_000):
        kernel[blocks, 256]()
        sizes.append(resident_bytes())
    few, many = sizes
    return Result(
        "The CPU target's memory", "20,000 blocks", many / 1e6, "MB", many / few, "10 blocks", at_most=1.01
    )


def run() -> Iterator[Result]:
    yield memory()
    if not importlib.util.find_spec("numba"):
        print("  (numba is not installed, so the CPU target has nothing to be compared with)")
        return
    group = "The CPU target, per CUDA thread"
    module = cm.Module(SOURCE, target="cpu", check_bounds=True)
    for name, (function, expect) in CASES.items():
        ours = checked_launch(module.get_kernel(function.__name__), OUR_SIDE, expect)
        with simulator(name) as theirs:
            seconds = interleave({"ours": ours, "theirs": theirs}, rounds=5)
        own, peer = 1e9 * seconds["ours"] / OUR_SIDE**2, 1e9 * seconds["theirs"] / SIMULATOR_SIDE**2
        against = "the simulator's speed"
        yield Result(group, f"{name}: numba's simulator", peer, "ns", 1, against)
        yield Result(group, f"{name}: cuda-mdspan", own, "ns", peer / own, against, at_least=1000)


if __name__ == "__main__":
    serve(sys.argv[1])
