"""Graphs that branch and loop: beside a line, branches wired by hand, and a loop that the host tests."""

import contextlib
import functools
import gc
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from cuda import core

import cuda_mdspan as cm
from benchmarks.harness import Result, interleave, report

NEEDS_GPU = True
CHAINS, LINKS, REPLAYS, TURNS = 8, 25, 20, 15
SOLVER = Path(__file__).parents[1] / "examples/conjugate_gradients.cu"
SIZE, ROUNDS = 128, 300
LAUNCHES = 10_000
SOURCE = """
#include <cuda_mdspan/mdspan.cuh>
__global__ void step(cuda_mdspan::shaped<float, 'n'> y) {
  cuda_mdspan::for_each_index(y, [&](auto i) { y(i) += 1; });
}
"""


def chains(cupy: Any, step: cm.Kernel, stream: Any) -> Iterator[Result]:
    ys = [cupy.zeros(4096, np.float32) for _ in range(CHAINS)]
    line, derived = cm.Graph(), cm.Graph(parallel=True)
    root = stream.create_graph_builder().begin_building()
    branches = root.split(CHAINS)
    for y, branch in zip(ys, branches, strict=True):
        for where in [line, derived, branch] * LINKS:
            step.forall("n", stream=where)(y)
    by_hand = root.join(*branches).end_building().complete()
    cupy.cuda.Device().synchronize()

    def replays(graph: Any, **keywords: bool) -> None:
        for _ in range(REPLAYS):
            graph.launch(stream, **keywords)
        stream.sync()

    cases = {  # cuda.core orders no streams.
        "line": functools.partial(replays, line, order_streams=False),
        "derived": functools.partial(replays, derived, order_streams=False),
        "by hand": functools.partial(replays, by_hand),
    }
    seconds = interleave(cases, TURNS)
    assert all(bool((y == len(cases) * (TURNS + 1) * REPLAYS * LINKS).all()) for y in ys), "a wrong result"
    group, ours = f"A replay of {CHAINS} chains of {LINKS} kernels", seconds["derived"]
    row = functools.partial(Result, group, "parallel=True", ours / REPLAYS * 1e6, "us")
    yield row(seconds["line"] / ours, "as fast as a line", at_least=3)
    yield row(ours / seconds["by hand"], "cuda.core's branches", at_most=1.1)


def solver(cupy: Any) -> Iterator[Result]:
    get, b = cm.Module.from_file(SOLVER).get_kernel, cupy.ones((SIZE, SIZE))
    x, q, r, p = (cupy.empty_like(b) for _ in range(4))
    rr, next_rr, pq = (cupy.zeros(()) for _ in range(3))
    rounds, more = cupy.zeros((), np.int32), cupy.ones((), bool)
    wait = cupy.cuda.get_current_stream().synchronize

    def record_round(graph: cm.Graph) -> None:
        get("multiply").forall(b.size, stream=graph)(p, q, pq)
        get("descend").forall(b.size, stream=graph)(p, q, rr, pq, x, r, next_rr)
        get("turn").forall(b.size, stream=graph)(r, rr, next_rr, p)
        get("end_round")[1, 1, graph](rr, next_rr, pq, 0, ROUNDS, rounds, more)

    def reset() -> None:
        assert int(rounds) in (0, ROUNDS), "a wrong result"
        for array, value in (x, 0), (r, 1), (p, 1), (rr, b.size), (rounds, 0), (more, True):
            array.fill(value)
        wait()

    def on_the_host() -> None:
        while more:
            one_round.launch()

    one_round, loop = cm.Graph(), cm.Graph()
    record_round(one_round)
    with loop.while_(more):
        record_round(loop)
    seconds = interleave({"host": on_the_host, "device": lambda: (loop.launch(), wait())}, 7, reset)
    reset()
    group, ours = f"A round of conjugate gradients on {SIZE} x {SIZE}", seconds["device"]
    yield Result(
        group, "while_", ours / ROUNDS * 1e6, "us", ours / seconds["host"], "a test on the host", 0.75
    )


def building(cupy: Any, step: cm.Kernel) -> Iterator[Result]:
    """Record, find the edges, and replay once. Each launch takes one of the arrays of a pattern in turn."""
    patterns: dict[str, Callable[[int], Any]] = {
        f"{CHAINS} chains": lambda count: [*cupy.zeros((CHAINS, 32), np.float32)] * (count // CHAINS),
        "the columns of one table": lambda count: [*cupy.zeros((32, count), np.float32).T],
    }

    def each_launch(arrays: list[Any]) -> float:
        """Build `LAUNCHES` in all, whatever a graph's size, so that Python's collector has the same work."""
        gc.collect()
        started = time.perf_counter()
        with contextlib.ExitStack() as stack:
            for _ in range(LAUNCHES // len(arrays)):
                graph = stack.enter_context(cm.Graph(parallel=True))
                for y in arrays:
                    step[1, 32, graph](y)
                graph.launch()
            return (time.perf_counter() - started) / LAUNCHES

    for name, make in patterns.items():
        few, many = (min(each_launch(make(count)) for _ in range(2)) for count in (LAUNCHES // 10, LAUNCHES))
        group = f"Building a parallel graph of {LAUNCHES:,} launches, per launch"
        yield Result(group, name, many * 1e6, "us", many / few, "ten of a tenth the size", 1.5)


def run() -> Iterator[Result]:
    import cupy

    core.Device().set_current()
    step, stream = cm.Module(SOURCE).get_kernel("step"), core.Device().create_stream()
    yield from chains(cupy, step, stream)
    yield from solver(cupy)
    yield from building(cupy, step)


if __name__ == "__main__":
    report(run())
