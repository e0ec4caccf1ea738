"""Graphs: the cost per kernel beside a direct launch, and throughput by batch size and number of streams."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cuda import core

import cuda_mdspan as cm
from benchmarks import launching
from benchmarks.harness import Result, interleave, report
from benchmarks.launching import BATCH, repeated

NEEDS_GPU = True
KERNELS = 100
REPLAYS = 4


def arrays(cupy: Any) -> list[Any]:
    return [cupy.full((4, 8), value, np.float32) for value in (1, 2, 0)]


def per_kernel(cupy: Any) -> Iterator[Result]:
    stream, graph = cupy.cuda.Stream(non_blocking=True), cm.Graph()
    with stream:
        (x, y, z), other = arrays(cupy), cupy.full((4, 8), 3, np.float32)
        first, a = graph.input(x), graph.input(2.0)
        for _ in range(KERNELS):
            launching.module().get_kernel("axpy")[1, 32, graph](first, y, z, a)
        names = {"graph": graph, "first": first, "a": a, "other": other, "stream": stream}
        targets = {
            "host time": ("graph.launch()", 0.02),
            "host time, a scalar rebound in every node": ("a.set(5.0); graph.launch()", 0.12),
            "host time, an array rebound in every node": ("first.set(other); graph.launch()", 0.12),
        }
        cases = {name: repeated(statement, 1, **names) for name, (statement, _) in targets.items()}
        cases["end to end"] = repeated("graph.launch(); " * REPLAYS + "stream.synchronize()", 1, **names)
        cases["floor"] = launching.floor(stream.ptr, *arrays(cupy), 2.0)
        # An idle moment before the timing would leave the driver's code cold, which a loop of steps does not.
        seconds = interleave(cases, 200, lambda: (graph.launch(), stream.synchronize()))
        assert bool((z == 5 * 3 + 2).all()), "a wrong result"
    floor = seconds.pop("floor") / BATCH
    seconds["end to end"] /= REPLAYS
    for name, value in seconds.items():
        each, at_most = value / KERNELS, targets[name][1] if name in targets else 0.35
        yield Result(
            f"Per kernel in a graph of {KERNELS}", name, each * 1e6, "us", each / floor, "floor", at_most
        )


def ours(cupy: Any, stream: Any, size: int, x: Any, y: Any, z: Any) -> Callable[[], object]:
    graph = cm.Graph()
    for _ in range(size):
        launching.module().get_kernel("axpy")[1, 32, graph](x, y, z, 2.0)
    # The peers order nothing, and ordering against one shared stream would make the streams take turns.
    return lambda: graph.launch(stream, order_streams=False)


def with_core(cupy: Any, stream: Any, size: int, x: Any, y: Any, z: Any) -> Callable[[], object]:
    own = core.Stream.from_handle(stream.ptr)
    builder, config = (
        core.Device().create_graph_builder().begin_building(),
        core.LaunchConfig(grid=1, block=32),
    )
    for _ in range(size):
        core.launch(
            builder, config, launching.core_kernel(), x.data.ptr, y.data.ptr, z.data.ptr, np.float32(2)
        )
    graph = builder.end_building().complete()
    return lambda: graph.launch(own)


def with_cupy(cupy: Any, stream: Any, size: int, x: Any, y: Any, z: Any) -> Callable[[], object]:
    kernel = cupy.RawKernel(launching.POINTER_SOURCE, "axpy")
    kernel.compile()
    with stream:
        stream.begin_capture()
        for _ in range(size):
            kernel((1,), (32,), (x, y, z, np.float32(2)))
        graph = stream.end_capture()
    return lambda: graph.launch(stream)


def throughput(cupy: Any, group: str, label: str, size: int, stream_count: int) -> Iterator[Result]:
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(stream_count)]
    rounds, outputs = max(2048 // (size * stream_count), 2), []

    def case(build: Callable[..., Callable[[], object]]) -> Callable[[], None]:
        data = [arrays(cupy) for _ in streams]
        cupy.cuda.Device().synchronize()
        replays = [build(cupy, stream, size, *each) for stream, each in zip(streams, data, strict=True)]
        outputs.extend(data)

        def replay_all() -> None:
            for replay in replays * rounds:
                replay()
            cupy.cuda.Device().synchronize()

        return replay_all

    seconds = interleave({"ours": case(ours), "cuda.core": case(with_core), "CuPy": case(with_cupy)}, 7)
    assert all(bool((z == 4).all()) for _, _, z in outputs), "a wrong result"
    for name, value in seconds.items():
        rate = rounds * size * stream_count / value
        yield Result(group, f"{label}: {name}", rate / 1e3, "k/s", seconds["cuda.core"] / value, "cuda.core")


def run() -> Iterator[Result]:
    import cupy

    launching.module()
    launching.core_kernel()
    yield from per_kernel(cupy)
    for size in (1, 4, 16, 64, 256, 1024):
        yield from throughput(cupy, "Kernels per second, by kernels in a graph", str(size), size, 1)
    for count in (1, 2, 4, 8):
        yield from throughput(cupy, "Kernels per second, by streams", str(count), KERNELS, count)


if __name__ == "__main__":
    report(run())
