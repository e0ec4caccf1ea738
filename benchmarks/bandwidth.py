"""transform and transform_reduce through `view` parameters, as a share of a device-to-device copy."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import cuda_mdspan as cm
from benchmarks.harness import Result, interleave, optional, report

NEEDS_GPU = True

SOURCE = """
#include <cuda_fp16.h>
#include <cuda_mdspan/mdspan.cuh>
using namespace cuda_mdspan;
template <class T> __global__ void twice(view<const T, 3> x, view<T, 3> y) {
  transform(y, [](T v) { return v + v; }, x);
}
template <class T, class Sum> __global__ void sum(view<const T, 3> x, view<Sum, 0> out) {
  transform_reduce(out, [](Sum a, Sum b) { return a + b; }, 0, [](T v) { return Sum(v); }, x);
}
"""

Cut = Callable[[Any], Any]
_INNER = (slice(1, -1),) * 3

#: How the input and the output are cut from whole cubes, and the share of a copy that is the target.
LAYOUTS: dict[str, tuple[Cut, Cut, float]] = {
    "contiguous": (lambda x: x, lambda y: y, 0.92),
    "all transposed": (lambda x: x.swapaxes(0, 2), lambda y: y.swapaxes(0, 2), 0.92),
    "input reversed": (lambda x: x[::-1, ::-1, ::-1], lambda y: y, 0.80),
    "interior": (lambda x: x[_INNER], lambda y: y[_INNER], 0.80),
    "input transposed": (lambda x: x.swapaxes(0, 2), lambda y: y, 0.80),
}
SUMS: dict[str, Cut] = {"sum": lambda x: x, "sum, axes permuted": lambda x: x.swapaxes(0, 1).swapaxes(1, 2)}
#: The first is the case that has targets of its own. The others must keep up with the peers.
ARRAYS = [("float32", 640), ("float32", 641), ("float16", 800), ("float64", 512), ("float32", 64)]


def per_call(cupy: Any, cases: Mapping[str, Callable[[], object]], calls: int) -> dict[str, float]:
    """Seconds for each of `calls` calls back to back, until the GPU has finished them."""

    def batch(case: Callable[[], object]) -> Callable[[], None]:
        def run() -> None:
            for _ in range(calls):
                case()
            cupy.cuda.Device().synchronize()

        return run

    seconds = interleave({name: batch(case) for name, case in cases.items()}, 5)
    return {name: value / calls for name, value in seconds.items()}


def measure(cupy: Any, torch: Any, module: cm.Module, dtype: str, side: int) -> Iterator[Result]:
    whole_x = cupy.random.default_rng(0).random((side,) * 3, np.float32).astype(dtype)
    whole_y = cupy.empty_like(whole_x)
    group = f"{dtype}, {side} x {side} x {side} ({whole_x.nbytes / 1e6:.0f} MB)"
    is_headline = (dtype, side) == ARRAYS[0]

    def results(
        name: str, cases: dict[str, Callable[[], object]], moved: int, share: float
    ) -> Iterator[Result]:
        cases["copy"] = lambda: whole_y.data.copy_from_device_async(whole_x.data, whole_x.nbytes)
        seconds = per_call(cupy, cases, 8 if side > 100 else 200)
        copy = 2 * whole_x.nbytes / seconds.pop("copy")
        rates = {who: moved / value for who, value in seconds.items()}
        for who, rate in rates.items():
            target = share if is_headline and who == "ours" else None
            yield Result(group, f"{name}: {who}", rate / 1e9, "GB/s", rate / copy, "copy", at_least=target)
        ours = rates.pop("ours")
        if rates and not is_headline:
            yield Result(
                group,
                f"{name}: ours",
                ours / 1e9,
                "GB/s",
                ours / max(rates.values()),
                "best peer",
                at_least=1,
            )

    def as_tensor(cut: Cut, whole: Any) -> Any:
        return cut(torch.from_dlpack(whole))

    for name, (cut_x, cut_y, share) in LAYOUTS.items():
        x, y = cut_x(whole_x), cut_y(whole_y)
        twice = module.get_kernel("twice")
        cases = {"ours": lambda x=x, y=y, k=twice: k.grid_stride(y.size)(x, y)}
        whole_y.fill(-1)
        cases["ours"]()
        assert bool((y == x + x).all()), f"{name} gave a wrong result"
        cases["CuPy"] = lambda x=x, y=y: cupy.multiply(x, 2, out=y)
        if torch and name != "input reversed":  # torch has no negative strides.
            tx, ty = as_tensor(cut_x, whole_x), as_tensor(cut_y, whole_y)
            cases["torch"] = lambda x=tx, y=ty: torch.mul(x, 2, out=y)
        yield from results(name, cases, 2 * y.nbytes, share)

    for name, cut in SUMS.items():
        x, out = cut(whole_x), cupy.zeros((), np.promote_types(dtype, np.float32))
        total = module.get_kernel("sum")
        cases = {"ours": lambda x=x, out=out, k=total: k.grid_stride(x.size)(x, out)}
        cases["ours"]()
        assert np.isclose(float(out), float(whole_x.sum(dtype=np.float64)), rtol=1e-4), (
            f"{name} gave a wrong result"
        )
        if x.flags.c_contiguous or side < 100:  # CuPy sums any other array in one block, for seconds on end.
            cases["CuPy"] = x.sum
        if torch:
            cases["torch"] = as_tensor(cut, whole_x).sum
        yield from results(name, cases, x.nbytes, 0.85)


def run() -> Iterator[Result]:
    import cupy

    torch, module = optional("torch"), cm.Module(SOURCE)
    for dtype, side in ARRAYS:
        yield from measure(cupy, torch, module, dtype, side)


if __name__ == "__main__":
    report(run())
