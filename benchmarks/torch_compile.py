"""The host's cost of a launch in a compiled function, beside the same kernel as a custom_op, and Triton."""

from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import launching
from benchmarks.harness import Result, interleave, optional, report

NEEDS_GPU = True
ROUNDS = 100
#: Launches in one compiled function, over which the cost of entering it is spread.
LAUNCHES = 50


def as_custom_op(torch: Any, launcher: Any) -> Any:
    def axpy(x: Any, y: Any, z: Any, a: float) -> None:
        launcher(x, y, z, a)

    schema = "(Tensor x, Tensor y, Tensor(a!) z, float a) -> ()"
    return torch.library.custom_op("benchmarks::axpy", axpy, mutates_args=["z"], schema=schema)


def in_triton(triton: Any) -> Callable[..., None]:
    globals()["tl"] = triton.language  # Triton looks names up among a kernel's globals.

    @triton.jit
    def axpy(x, y, z, a):  # type: ignore[no-untyped-def]
        i = tl.arange(0, 32)  # noqa: F821
        tl.store(z + i, a * tl.load(x + i) + tl.load(y + i))  # noqa: F821

    def launch(x: Any, y: Any, z: Any, a: float) -> None:
        axpy[(1,)](x, y, z, a)

    return launch


def compiled_chain(torch: Any, launch: Callable[..., Any], device: str) -> Callable[[], object]:
    """Each launch reads what the one before wrote, so that the compiler can leave none out."""

    @torch.compile(fullgraph=True, dynamic=False)
    def chain(x: Any, y: Any, z: Any) -> None:
        for _ in range(LAUNCHES // 2):
            launch(x, y, z, 2.0)
            launch(x, z, y, 2.0)

    x, y, z = (torch.full((4, 8), value, device=device) for value in (1.0, 0.0, 0.0))
    chain(x, y, z)
    assert y.eq(2 * LAUNCHES).all()
    return lambda: chain(x, y, z)


def run() -> Iterator[Result]:
    torch, triton = optional("torch"), optional("triton")
    if not torch:
        return
    launcher = launching.module().get_kernel("axpy")[1, 32]
    launches = {"torch.library.custom_op": as_custom_op(torch, launcher), "ours": launcher}
    if triton:
        launches["Triton, written by the user"] = in_triton(triton)
    cases = {name: compiled_chain(torch, launch, "cuda") for name, launch in launches.items()}
    seconds = interleave(cases, ROUNDS, torch.cuda.synchronize)
    for name, each in seconds.items():
        yield Result(
            "One launch under torch.compile",
            name,
            each / LAUNCHES * 1e6,
            "µs",
            each / seconds["torch.library.custom_op"],
            "custom_op",
            at_most=0.5 if name == "ours" else None,
        )


if __name__ == "__main__":
    report(run())
