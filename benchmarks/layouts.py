"""The algorithms on everyday layouts, as a share of a device-to-device copy, beside torch.compile."""

import math
import multiprocessing
import os
import statistics
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cuda_mdspan as cm
from benchmarks.harness import Result, in_graphs, on_device, optional, report

NEEDS_GPU = True

SOURCE = """
#include <cuda_fp16.h>
#include <cuda_mdspan/mdspan.cuh>
using namespace cuda_mdspan;
template <class T, class Out, size_t N> __global__ void twice(view<Out, N> y, view<const T, N> x) {
  transform(y, [](T v) { return Out(T(v + v)); }, x);
}
template <class T, size_t N> __global__ void add(view<T, N> y, view<const T, N> x, view<const T, N> z) {
  transform(y, [](T v, T w) { return T(v + w); }, x, z);
}
template <class T, size_t N> __global__ void sum(view<float, N> y, view<const T, N> x) {
  transform_reduce(y, [](float a, float b) { return a + b; }, 0, [](T v) { return float(v); }, x);
}
template <size_t N> __global__ void by_extents(view<float, N> y, view<const float, N> x) {
  for_each_index(y.extents(), [&](auto... i) { y(i...) = x(i...) + x(i...); });
}
template <size_t N> __global__ void by_strides(view<float, N> y, view<const float, N> x) {
  for_each_index(y, [&](auto... i) { y(i...) = x(i...) + x(i...); });
}
"""
SIZES = {"uint8": 1, "float16": 2, "float32": 4, "float64": 8}
BYTES = 280e6
SMALL_JOBS = ((1e6, "float32"), (4e6, "float16"), (16e6, "float32"))
#: Our contenders, with their `specialize`.
LEVELS = {"ours": "layout", "with shapes": "shapes", "general code": False}
TARGETS = {
    "even layouts: ours": 1.0,
    "odd layouts: ours": 1.24,
    "small jobs: ours": 0.85,
    "small jobs: with shapes": 0.95,
    "sums: ours": 1.0,
    "sums: ours, slowest": 0.85,
}


@dataclass(frozen=True)
class Case:
    """`cut` makes the inputs from an array of `shape`, whose zeros stand for whatever gives it `size`."""

    kind: str
    shape: tuple[int, ...]
    cut: Callable[[Any], tuple[Any, ...]]
    dtype: str
    to: str | None = None
    reduced: tuple[int, ...] = ()
    size: float = BYTES

    @property
    def is_odd(self) -> bool:
        return self.kind.endswith("odd")

    @property
    def group(self) -> str:
        return "Small jobs" if self.size < BYTES else "Sums" if self.reduced else "Layouts"

    @property
    def parts(self) -> list[str]:
        """The means that it counts in."""
        part = "sums" if self.reduced else "odd layouts" if self.is_odd else "even layouts"
        return [part] if self.size == BYTES else ["small jobs", f"small {part}"]

    @property
    def fits(self) -> bool:
        return 0.5 <= math.prod(self.stored_shape()) * SIZES[self.dtype] / self.size <= 1.5

    def stored_shape(self) -> list[int]:
        widest = max(SIZES[self.dtype], SIZES[self.to or self.dtype])
        free = (self.size / widest / math.prod(filter(None, self.shape))) ** (1 / self.shape.count(0))
        chosen = round(free) | 1 if self.is_odd else math.ceil(free / 32) * 32 if free > 200 else round(free)
        return [extent or chosen for extent in self.shape]

    def __str__(self) -> str:
        size = f", {self.size / 1e6:g} MB" if self.size < BYTES else ""
        return f"{self.kind}, {self.dtype}" + (f" to {self.to}" if self.to else "") + size


def permuted(*order: int) -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: (x.permute(order),)


#: For each kind: an even shape, an odd one, and the inputs.
TRANSFORMS = {
    "transposed": ((0, 0), (0, 0), permuted(1, 0)),
    "NCHW to NHWC": ((0, 256, 56, 56), (0, 67, 55, 57), permuted(0, 2, 3, 1)),
    "NHWC to NCHW": ((0, 28, 28, 64), (0, 37, 39, 131), permuted(0, 3, 1, 2)),
    "HWC to CHW": ((0, 0, 3), (0, 0, 3), permuted(2, 0, 1)),
    "CHW to HWC": ((3, 0, 0), (3, 0, 0), permuted(1, 2, 0)),
    "attention heads": ((0, 1024, 16, 64), (0, 577, 11, 73), permuted(0, 2, 1, 3)),
    "small matrices": ((0, 16, 16), (0, 3, 5), permuted(0, 2, 1)),
    "cropped": ((0, 0), (0, 0), lambda x: (x[16:-16, 16:-16],)),
    "plus a row": ((0, 0), (0, 0), lambda x: (x, x[:1].clone().expand(x.shape))),
    "plus a column": ((0, 0), (0, 0), lambda x: (x, x[:, :1].clone().expand(x.shape))),
    "rank 5": ((0, 12, 16, 8, 10), (0, 11, 17, 7, 9), permuted(0, 4, 2, 1, 3)),
    "rank 6": ((0, 24, 22, 26, 18, 20), (0, 23, 25, 27, 21, 19), permuted(3, 5, 0, 2, 4, 1)),
}
CONVERSIONS = (("uint8", "float32"), ("float32", "float16"), ("float16", "float64"), ("float32", "uint8"))
#: An even shape, an odd one, and the reduced axes.
SUMS = {
    "long rows": ((0, 8192), (0, 20_001), (1,)),
    "columns": ((0, 0), (0, 0), (0,)),
    "rows of 3": ((0, 3), (0, 3), (1,)),
    "three columns": ((0, 3), (0, 3), (0,)),
    "a middle axis": ((0, 512, 256), (0, 301, 77), (1,)),
    "channels of NCHW": ((0, 256, 56, 56), (0, 67, 27, 29), (0, 2, 3)),
}


def list_cases() -> list[Case]:
    def whole(x: Any) -> tuple[Any, ...]:
        return (x,)

    cases = []
    for odd, suffix in enumerate(("", ", odd")):
        for kind, row in TRANSFORMS.items():
            cases += [Case(kind + suffix, row[odd], row[2], dtype) for dtype in SIZES]
        for dtype, to in CONVERSIONS:
            kind, cut = ("HWC to CHW", permuted(2, 0, 1)) if odd else ("converted", whole)
            cases.append(Case(kind + suffix, (0, 0, 3), cut, dtype, to=to))
        for kind, (*shapes, axes) in SUMS.items():
            cases += [
                Case(kind + suffix, shapes[odd], whole, each, reduced=axes) for each in ("float32", "float16")
            ]
    cases.sort(key=lambda case: (bool(case.reduced), case.kind.lower()))
    small = [replace(case, size=size) for size, dtype in SMALL_JOBS for case in cases if case.dtype == dtype]
    return cases + [case for case in small if case.fits]


def make_arrays(torch: Any, case: Case) -> tuple[Any, tuple[Any, ...]]:
    stored = torch.randint(0, 100, case.stored_shape(), dtype=torch.uint8, device="cuda")
    inputs = case.cut(stored.to(getattr(torch, case.dtype)))
    shape = [1 if axis in case.reduced else extent for axis, extent in enumerate(inputs[0].shape)]
    dtype = "float32" if case.reduced else case.to or case.dtype
    return torch.zeros(shape, dtype=getattr(torch, dtype), device="cuda"), inputs


def reference(case: Case) -> Callable[..., object]:
    if case.reduced:
        return lambda y, x: y.copy_(x.sum(case.reduced, keepdim=True, dtype=y.dtype))
    return lambda y, *inputs: y.copy_(inputs[0] + inputs[-1])


def ours(case: Case, level: Any) -> Callable[..., object]:
    module = cm.Module(SOURCE, specialize=level)  # One that all cases shared would run out of variants.
    if case.reduced:
        return module.get_kernel("sum").grid_stride()
    names = "yxz" if case.kind.startswith("plus") else "yx"
    return module.get_kernel(
        "add" if "z" in names else "twice", shapes=dict.fromkeys(names, "...")
    ).grid_stride()


def is_right(torch: Any, case: Case, run: Callable[[], object], y: Any, inputs: tuple[Any, ...]) -> bool:
    expected = reference(case)(torch.empty_like(y), *inputs)
    y.fill_(0 if case.reduced else 1)
    run()
    return bool(torch.allclose(y, expected, rtol=1e-4) if case.reduced else torch.equal(y, expected))


def moved_bytes(y: Any, inputs: tuple[Any, ...]) -> int:
    """Each element counts once, however often it is broadcast."""
    counts = (math.prod(n for n, stride in zip(x.shape, x.stride(), strict=True) if stride) for x in inputs)
    return int(y.nbytes + sum(counts) * inputs[0].itemsize)


def compile_case(torch: Any, case: Case) -> dict[str, Callable[..., object]]:
    """Returns the contenders, each of which has been checked."""
    y, inputs = make_arrays(torch, case)
    runs = {who: ours(case, level) for who, level in LEVELS.items() if level or case.size == BYTES}
    runs["torch.compile"] = torch.compile(reference(case), dynamic=False, fullgraph=True)
    for who, run in runs.items():
        assert is_right(torch, case, partial(run, y, *inputs), y, inputs), f"{who} is wrong for {case}"
    return runs


def measure(numbers: range, all_compiled: Any, turn: Any) -> dict[int, tuple[dict[str, float], int]]:
    """Returns each case's seconds and bytes. Processes compile side by side, and then take turns."""
    import torch

    torch._dynamo.config.recompile_limit = len(numbers)
    cases, found = list_cases(), {}
    try:
        compiled = {number: compile_case(torch, cases[number]) for number in numbers}
        torch.cuda.synchronize()
    finally:
        all_compiled.wait()
    with turn:
        for number, contenders in compiled.items():
            y, inputs = make_arrays(torch, cases[number])
            runs = {who: partial(run, y, *inputs) for who, run in contenders.items()}
            timer = on_device if cases[number].size == BYTES else in_graphs
            found[number] = timer(torch, runs), moved_bytes(y, inputs)
    return found


def copy_rate(torch: Any) -> float:
    source = torch.randint(0, 100, (int(BYTES),), dtype=torch.uint8, device="cuda")
    return 2 * BYTES / on_device(torch, {"copy": partial(torch.empty_like(source).copy_, source)})["copy"]


def for_each_index(torch: Any) -> Iterator[Result]:
    x = torch.rand((410, 412, 414), device="cuda")
    y, module = torch.empty_like(x), cm.Module(SOURCE)
    runs = {"extents": partial(module.get_kernel("by_extents").grid_stride(), y, x)}
    for order in ((0, 1, 2), (2, 1, 0), (1, 2, 0)):
        run = partial(module.get_kernel("by_strides").grid_stride(), y.permute(order), x.permute(order))
        y.zero_()
        run()
        assert torch.equal(y, x + x), f"for_each_index gave a wrong result for {order}"
        runs[f"axes in the order {order}"] = run
    seconds = on_device(torch, runs)
    base = seconds.pop("extents")
    for name, value in seconds.items():
        rate = 2 * x.nbytes / value / 1e9
        yield Result(
            "for_each_index over an array", name, rate, "GB/s", base / value, "C order", at_least=0.9
        )


def run() -> Iterator[Result]:
    if not (torch := optional("torch")):
        return
    cases, count = list_cases(), min(os.cpu_count() or 1, 16)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        share = partial(measure, all_compiled=manager.Barrier(count), turn=manager.Lock())
        found = ChainMap(*pool.map(share, (range(first, len(cases), count) for first in range(count))))

    copy, gains = copy_rate(torch), defaultdict(list)
    for number, case in enumerate(cases):
        seconds, moved = found[number]
        for who, value in seconds.items():
            rate = moved / value
            yield Result(case.group, f"{case}: {who}", rate / 1e9, "GB/s", rate / copy, "copy")
            for part in case.parts if who != "torch.compile" else ():
                gains[f"{part}: {who}"].append(seconds["torch.compile"] / value)
    for name, ratios in sorted(gains.items()):
        for what, ratio in (("", statistics.geometric_mean(ratios)), (", slowest", min(ratios))):
            target = TARGETS.get(name + what)
            yield Result(
                "Geometric means", name + what, len(ratios), "cases", ratio, "torch.compile", at_least=target
            )
    yield from for_each_index(torch)


if __name__ == "__main__":
    report(run())
