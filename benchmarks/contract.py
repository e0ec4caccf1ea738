"""What names, expressions, results and structs add to a launch, beside the same launch without them."""

import dataclasses
import functools
from collections import namedtuple
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import cuda_mdspan as cm
from benchmarks.harness import Result, interleave, optional, report
from benchmarks.launching import BATCH, repeated

NEEDS_GPU = True
ROUNDS = 200

SOURCE = """
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::axis, cuda_mdspan::shaped, cuda_mdspan::view;
template <class T> using matrix = shaped<T, 'm', 'n'>;
#define BODY(X, Y, Z) { const int i = blockIdx.x, j = threadIdx.x; Z(i, j) = a * X(i, j) + Y(i, j); }

struct Arrays { view<const float, 2> x, y; view<float, 2> z; };
__global__ void plain(view<const float, 2> x, view<const float, 2> y, view<float, 2> z, float a) BODY(x, y, z)
__global__ void named(matrix<const float> x, matrix<const float> y, matrix<float> z, float a) BODY(x, y, z)
// For the shapes below, these expressions equal m and n.
__global__ void computed(matrix<const float> x, matrix<const float> y,
                         shaped<float, axis<'m'> - axis<'n'> + 8, cdiv(axis<'n'> + 7, 2)> z, float a)
  BODY(x, y, z)
__global__ void bundled(Arrays s, float a) BODY(s.x, s.y, s.z)
"""
PLAIN, NAMED, EMPTY = "three views", "named extents and grid", "empty(), then a launch"
# Neither launch repeats the last, so each is checked in full.
IN_TURN = "named, two launches of different shapes"

# Each case's statement, the case that it is set against, and the most that it may cost beside that.
CASES = {
    PLAIN: ("plain(x, y, z, 2.0)", PLAIN, None),
    NAMED: ("named(x, y, z, 2.0)", PLAIN, 1.03),
    "the same, track_writes=False": ("untracked(x, y, z, 2.0)", PLAIN, 1.03),
    "expressions in a shape and the grid": ("computed(x, y, z, 2.0)", NAMED, 1.03),
    IN_TURN: ("named(p, q, r, 2.0); named(x, y, z, 2.0)", IN_TURN, None),
    "expressions, two launches of different shapes": (
        "computed(p, q, r, 2.0); computed(x, y, z, 2.0)",
        IN_TURN,
        1.03,
    ),
    "keywords": ("plain(x=x, y=y, z=z, a=2.0)", PLAIN, None),
    "a struct from a dict": ("bundled(as_dict, 2.0)", PLAIN, 1.1),
    "a struct from a tuple": ("bundled(as_tuple, 2.0)", PLAIN, 1.1),
    "a struct from a named tuple": ("bundled(as_named_tuple, 2.0)", PLAIN, 1.1),
    "a struct from a dataclass": ("bundled(as_dataclass, 2.0)", PLAIN, 1.1),
    EMPTY: ("named(x, y, last := {empty}, 2.0); results[0] = last", EMPTY, None),
    "cm.output()": ("results[0] = named(x, y, output(), 2.0)", EMPTY, 1.0),
}


@functools.cache
def launchers() -> dict[str, Any]:
    get = cm.Module(SOURCE).get_kernel
    return {
        "plain": get("plain")[4, 8],
        "bundled": get("bundled")[4, 8],
        "named": get("named")["m", 8],
        "computed": get("computed")["cdiv(m*n, 8)", 8],
        "untracked": cm.Module(SOURCE, track_writes=False).get_kernel("named")["m", 8],
    }


def measure(
    library: str, full: Callable[[float], Any], empty: str, settle: Callable[[], object], **names: object
) -> Iterator[Result]:
    """`empty` is the library's own way to allocate a result, as an expression over `names`."""
    arrays, results = {"x": full(1.0), "y": full(2.0), "z": full(0.0)}, [None]
    names |= launchers() | arrays | {"output": cm.output, "results": results}
    names |= {name: full(0.0)[:3] for name in "pqr"}
    names |= {
        "as_dict": arrays,
        "as_tuple": tuple(arrays.values()),
        "as_named_tuple": namedtuple("Arrays", arrays)(**arrays),
        "as_dataclass": dataclasses.make_dataclass("Arrays", list(arrays))(**arrays),
    }
    batches = {case: repeated(text.format(empty=empty), **names) for case, (text, _, _) in CASES.items()}
    for case, batch in batches.items():
        # Each case gets a result of its own, so that none passes on what an earlier one left in memory.
        arrays["y"] += 1
        results[0] = arrays["z"]
        batch()
        assert bool((results[0] == 2 + arrays["y"]).all()), f"{library}, {case}: a wrong result"

    seconds = interleave(batches, ROUNDS, settle)
    for case, (_, against, at_most) in CASES.items():
        micros, ratio = seconds[case] / BATCH * 1e6, seconds[case] / seconds[against]
        yield Result(f"The whole call's contract, {library}", case, micros, "us", ratio, against, at_most)


def run() -> Iterator[Result]:
    import cupy

    settle = cupy.cuda.Device().synchronize
    with cupy.cuda.Stream(non_blocking=True):
        full = functools.partial(cupy.full, (4, 8), dtype=np.float32)
        yield from measure("CuPy", full, "xp.empty((4, 8), f4)", settle, xp=cupy, f4=np.float32)
    if torch := optional("torch"):
        with torch.cuda.stream(torch.cuda.Stream()):
            full = functools.partial(torch.full, (4, 8), device="cuda")
            allocate = "xp.empty((4, 8), dtype=f4, device=device)"
            names = {"xp": torch, "f4": torch.float32, "device": full(0.0).device}
            yield from measure("torch", full, allocate, settle, **names)


if __name__ == "__main__":
    report(run())
