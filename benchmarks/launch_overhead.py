"""The host's cost of one checked launch, beside the floor and the peers' unchecked ones."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from cuda import core
from cuda.core.utils import StridedMemoryView

import cuda_mdspan as cm
from benchmarks import launching
from benchmarks.harness import Result, interleave, optional, report
from benchmarks.launching import BATCH, repeated

NEEDS_GPU = True
ROUNDS = 100

CUPY_MDSPAN = """
#include <cuda/std/mdspan>
template <class T> using matrix = cuda::std::mdspan<T, cuda::std::dextents<int, 2>, cuda::std::layout_stride>;
extern "C" __global__ void axpy(matrix<const float> x, matrix<const float> y, matrix<float> z, float a) {
  const int i = threadIdx.x / 8, j = threadIdx.x % 8;
  z(i, j) = a * x(i, j) + y(i, j);
}"""


class Case(NamedTuple):
    run: Callable[[], object]
    output: Any
    at_most: float | None = None


def our_cases(library: str, make: Callable[..., Any], own: Any) -> Iterator[tuple[str, Case]]:
    kernel = launching.module().get_kernel("axpy")
    x, y, z = make(1), make(2), make(0)
    vx, vy, vz = (StridedMemoryView.from_any_interface(array, stream_ptr=-1) for array in (x, y, z))
    names = {
        **{"x": x, "y": y, "z": z, "vx": vx, "vy": vy, "vz": vz, "kernel": kernel, "kept": kernel[1, 32]},
        **{"launch": cm.launch, "config": core.LaunchConfig(grid=1, block=32), "own": own},
        "other": core.Device().create_stream(),
        "inferred": launching.module().get_kernel("inferred")[1, 32],
    }
    for label, statement, at_most in (
        ("launch", "launch(own, config, kernel, x, y, z, 2.0)", 1.15),
        ("kept launcher", "kept(x, y, z, 2.0)", 1.15),
        ("kept launcher, inferred template", "inferred(x, y, z, 2.0)", None),
        ("kernel[grid, block](...)", "kernel[1, 32](x, y, z, 2.0)", 1.25),
        ("forall(n)(...)", "kernel.forall(32, block=32)(x, y, z, 2.0)", 1.25),
        ("StridedMemoryViews", "launch(own, config, kernel, vx, vy, vz, 2.0)", 1.25),
        ("another stream, ordered both ways", "launch(other, config, kernel, x, y, z, 2.0)", 1.45),
    ):
        yield f"ours, {library}: {label}", Case(repeated(statement, **names), z, at_most)

    # No call has the addresses, shapes or strides of the one before.
    turns, calls = 20, []
    for turn in range(turns):
        for name, value in zip("xyz", (1, 2, 0), strict=True):
            names[f"{name}{turn}"] = make(value, (4 + turn, 8 + turn))
        calls.append(f"kept(x{turn}, y{turn}, z{turn}, 2.0)")
    run = repeated("; ".join(calls), BATCH // turns, **names)
    yield f"ours, {library}: kept launcher, other arrays each call", Case(run, names["z7"][:4, :8], 1.15)


def cupy_cases(cupy: Any, stream: Any) -> Iterator[tuple[str, Case]]:
    x, y, z = (cupy.full((4, 8), value, np.float32) for value in (1, 2, 0))
    names = {"x": x, "y": y, "z": z, "a": np.float32(2), "i4": np.int32, "launch": core.launch}
    names |= {"stream": core.Stream.from_handle(stream.ptr), "config": core.LaunchConfig(grid=1, block=32)}
    names |= {"kernel": launching.core_kernel(), "raw": cupy.RawKernel(launching.POINTER_SOURCE, "axpy")}
    names["mdspans"] = cupy.RawKernel(CUPY_MDSPAN, "axpy", options=("-std=c++17",))
    spans = ", ".join(f"{array}.mdspan(index_type=i4)" for array in "xyz")
    for label, statement in (
        ("cuda.core, raw pointers", "launch(stream, config, kernel, x.data.ptr, y.data.ptr, z.data.ptr, a)"),
        ("CuPy RawKernel, pointers", "raw((1,), (32,), (x, y, z, a))"),
        ("CuPy RawKernel, .mdspan()", f"mdspans((1,), (32,), ({spans}, a))"),
    ):
        yield label, Case(repeated(statement, **names), z)


def triton_case(triton: Any, make: Callable[[float], Any]) -> tuple[str, Case]:
    globals()["tl"] = triton.language  # Triton looks names up among a kernel's globals.

    @triton.jit
    def axpy(x, y, z, a):  # type: ignore[no-untyped-def]
        i = tl.arange(0, 32)  # noqa: F821
        tl.store(z + i, a * tl.load(x + i) + tl.load(y + i))  # noqa: F821

    z = make(0)
    return "Triton", Case(repeated("axpy[(1,)](x, y, z, 2.0)", axpy=axpy, x=make(1), y=make(2), z=z), z)


def numba_case(cuda: Any, cupy: Any, stream: Any) -> tuple[str, Case]:
    @cuda.jit
    def axpy(x, y, z, a):  # type: ignore[no-untyped-def]
        i, j = divmod(cuda.threadIdx.x, 8)
        z[i, j] = a * x[i, j] + y[i, j]

    x, y, z = (cupy.full((4, 8), value, np.float32) for value in (1, 2, 0))
    kept = axpy[1, 32, cuda.external_stream(stream.ptr)]
    return "numba-cuda, CuPy arrays", Case(repeated("kept(x, y, z, 2.0)", kept=kept, x=x, y=y, z=z), z)


def growth(cupy: Any, settle: Callable[[], object]) -> Iterator[Result]:
    """Our own share of a launch, which is all of one that has no blocks, by count and rank of arrays."""

    def kept(count: int, rank: int) -> Any:
        return launching.module().get_kernel(f"many<{', '.join([f'view<float, {rank}>'] * count)}>")[0, 1]

    sizes = [(count, rank) for count in (4, 16, 64) for rank in (2, 8)]
    cases = {
        f"{count} arrays of rank {rank}": repeated(
            "kept(*arrays)",
            kept=kept(count, rank),
            arrays=tuple(cupy.zeros((2,) * rank, np.float32) for _ in range(count)),
        )
        for count, rank in sizes
    }
    seconds = interleave(cases, 30, settle)
    each = {name: seconds[name] / BATCH / count for name, (count, _) in zip(cases, sizes, strict=True)}
    for name, (_, rank) in zip(cases, sizes, strict=True):
        ratio = each[name] / each[f"4 arrays of rank {rank}"]
        yield Result(
            "Checking and packing, per array", name, each[name] * 1e9, "ns", ratio, "4 arrays", at_most=1.1
        )


def run() -> Iterator[Result]:
    import cupy

    np.row_stack = np.vstack  # numba-cuda 0.30 imports it, and NumPy 2.5 has dropped it.
    torch, triton, numba_cuda = map(optional, ("torch", "triton", "numba.cuda"))
    launching.module()
    # Everybody launches on one stream, since the driver's own cost depends on the kind of stream.
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        arrays = [cupy.full((4, 8), value, np.float32) for value in (1, 2, 0)]
        cases = {"floor": Case(launching.floor(stream.ptr, *arrays, 2.0), arrays[2])}
        resolved = launching.floor(stream.ptr, *arrays, 2.0, resolved=True)
        cases["floor, with the CUfunction looked up"] = Case(resolved, arrays[2])
        cases |= our_cases("CuPy", lambda value, shape=(4, 8): cupy.full(shape, value, np.float32), stream)
        if torch:
            torch.cuda.set_stream(torch.cuda.ExternalStream(stream.ptr))

            def tensor(value: float, shape: tuple[int, int] = (4, 8)) -> Any:
                return torch.full(shape, float(value), device="cuda")

            cases |= our_cases("torch", tensor, torch.cuda.current_stream())
        cases |= cupy_cases(cupy, stream)
        cases |= [triton_case(triton, tensor)] if torch and triton else []
        cases |= [numba_case(numba_cuda, cupy, stream)] if numba_cuda else []
        for name, case in cases.items():
            case.output[...] = 0
            case.run()
            assert bool((case.output == 4).all()), f"{name} gave a wrong result"

        settle = cupy.cuda.Device().synchronize
        seconds = interleave({name: case.run for name, case in cases.items()}, ROUNDS, settle)
        if torch:
            torch.cuda.set_stream(torch.cuda.default_stream())
        micros = {name: value / BATCH * 1e6 for name, value in seconds.items()}
        for name, case in cases.items():
            yield Result(
                "One launch", name, micros[name], "us", micros[name] / micros["floor"], "floor", case.at_most
            )
        for name in (name for name in cases if name.endswith(": launch")):
            ratio = micros[name] / micros["cuda.core, raw pointers"]
            yield Result("One launch, beside others", name, micros[name], "us", ratio, "cuda.core", at_most=1)
        for name in (name for name in cases if name.endswith("template")):
            ratio = micros[name] / micros[name.rpartition(",")[0]]
            yield Result("One launch, beside others", name, micros[name], "us", ratio, "plain", at_most=1.05)
        yield from growth(cupy, settle)


if __name__ == "__main__":
    report(run())
