"""How a launch's cost grows with the number of streams on which arrays are being kept alive."""

import itertools
from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np

import cuda_mdspan as cm
from benchmarks import launching
from benchmarks.harness import Result, interleave, report
from benchmarks.launching import BATCH, repeated

NEEDS_GPU = True
ROUNDS = 20
USUAL = 8
COUNTS = (0, USUAL, 10 * USUAL)

# It gives up after about two seconds, so that a mistake here cannot hang the GPU.
GATE = """
__global__ void wait_for(const volatile int* flag) {
  for (long long start = clock64(); !*flag && clock64() - start < 4000000000LL;) {}
}"""


def run() -> Iterator[Result]:
    import cupy

    kernel, wait_for = launching.module().get_kernel("axpy"), cm.Module(GATE).get_kernel("wait_for")
    gate, *streams = (cupy.cuda.Stream(non_blocking=True) for _ in range(max(COUNTS) + 1))
    flag = np.frombuffer(cupy.cuda.alloc_pinned_memory(4), np.int32, 1)
    x, y, z, spare = (cupy.full((4, 8), value, np.float32) for value in (1, 2, 0, 0))
    # Its producer has no stream that could wait for a kernel, so each launch keeps it alive.
    bare = SimpleNamespace(__cuda_array_interface__=spare.__cuda_array_interface__ | {"stream": None})
    counts = itertools.cycle(COUNTS)

    def finish() -> None:
        flag[0] = 1
        cupy.cuda.Device().synchronize()

    def hold_back() -> None:
        finish()
        for _ in streams:
            kernel[1, 32](x, y, z, 2.0)  # These let go of the last turn's arrays.
        cupy.cuda.Device().synchronize()
        flag[0] = 0
        wait_for[1, 1, gate](flag.ctypes.data)
        opened = gate.record()
        for stream in streams[: next(counts)]:
            stream.wait_event(opened)
            kernel[1, 32, stream](bare, bare, bare, 0.0)

    with cupy.cuda.Stream(non_blocking=True):
        batch = repeated("kept(x, y, z, 2.0)", kept=kernel[1, 32], x=x, y=y, z=z)
        seconds = interleave({f"{count} streams": batch for count in COUNTS}, ROUNDS, hold_back)
        finish()
        assert bool((z == 4).all()), "the launches gave a wrong result"
    for count, (name, value) in zip(COUNTS, seconds.items(), strict=True):
        ratio, at_most = value / seconds[f"{USUAL} streams"], 1.2 if count > USUAL else None
        group = "One launch, while other streams keep arrays alive"
        yield Result(group, name, value / BATCH * 1e6, "us", ratio, f"{USUAL} streams", at_most)


if __name__ == "__main__":
    report(run())
