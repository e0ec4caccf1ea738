"""A kernel that runs on the host, within the limits that it would have on a GPU."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NoReturn, Self

from cuda_mdspan._launch.native import Function
from cuda_mdspan._messages.geometry import too_much_shared
from cuda_mdspan._model import limits
from cuda_mdspan._model.errors import CompileError, Error, LaunchError
from cuda_mdspan._model.signature import Signature
from cuda_mdspan._targets.cpu import faults
from cuda_mdspan._targets.cpu.bench import CpuBench
from cuda_mdspan._targets.cpu.objects import Resources
from cuda_mdspan._targets.cpu.runner import Entry, Runner
from cuda_mdspan._targets.cpu.sanitizer.launches import Sanitizer

_MAX_STATIC_SHARED = 48 << 10
_MAX_PARAMETER_BYTES = 32764
# The shared memory that a block can opt into, in KiB, by compute capability.
_MAX_SHARED = {"75": 64, "80": 163, "87": 163, "90": 227, "100": 227, "103": 227, "110": 227}
_MAX_SHARED_ELSEWHERE = 99


def max_shared_bytes(arch: str) -> int:
    return _MAX_SHARED.get(re.sub(r"\D", "", arch), _MAX_SHARED_ELSEWHERE) << 10


@dataclass(frozen=True)
class Attributes:
    """Those of `cuda.core.Kernel.attributes` that are the limits of a launch."""

    max_threads_per_block: int
    shared_size_bytes: int
    max_dynamic_shared_size_bytes: int

    def __getitem__(self, device: object) -> Self:
        return self

    def __getattr__(self, name: str) -> NoReturn:
        known = ", ".join(field.name for field in fields(self))
        raise _NoAttribute(
            f"A kernel compiled for the CPU target has no {name}. Its attributes are: {known}."
        )


class _NoAttribute(Error, AttributeError):
    pass


class CpuFunction(Function):
    """`locate` finds the user's line in a backtrace."""

    def __init__(
        self,
        name: str,
        signature: Signature,
        needs: Resources,
        max_shared: int,
        runner: Runner,
        entry: Entry,
        locate: Callable[[Sequence[int]], str],
        sanitizer: Sanitizer | None,
    ) -> None:
        super().__init__(name, signature)
        for what, size, limit in (
            ("static shared memory", needs.static_shared_bytes, _MAX_STATIC_SHARED),
            ("parameters", sum(parameter.size for parameter in signature), _MAX_PARAMETER_BYTES),
        ):
            if size > limit:
                raise CompileError(f"{name}() has {size} bytes of {what}, and a GPU's limit is {limit}.")
        self.max_threads = needs.max_threads
        self._static_shared, self._max_shared = needs.static_shared_bytes, max_shared
        self._runner, self._entry, self._locate = runner, entry, locate
        self._sanitizer, self.is_sanitized = sanitizer, bool(sanitizer)

    def attributes(self) -> Attributes:
        return Attributes(self.max_threads, self._static_shared, self._max_shared - self._static_shared)

    def core_kernel(self) -> NoReturn:
        raise Error(f"{self.name} was compiled for the CPU target, so the driver knows nothing of it.")

    def bench(self, device: int, stream: int) -> CpuBench:
        return CpuBench()

    def admit(self, shape: limits.Shape) -> None:
        if shape.cluster or shape.cooperative:
            what = "clusters" if shape.cluster else "a cooperative launch"
            raise LaunchError(f"{self.name}(): the CPU target cannot run {what}. Use target='cuda'.")
        if self._static_shared + shape.shared > self._max_shared:
            raise too_much_shared(self.name, shape.shared, self._static_shared, self._max_shared)

    def execute(self, shape: limits.Shape, arguments: int) -> None:
        if report := self._runner.run(self._entry, arguments, shape):
            raise self.explain(bytes(report))

    def execute_sanitized(self, shape: limits.Shape, arguments: int, *arrays: Any) -> None:
        """Run as `execute` does. The `arrays` are those of `Sanitizer.list_areas`."""
        assert self._sanitizer
        areas = self._sanitizer.list_areas(shape, arguments, *arrays)
        run = functools.partial(self._runner.run, self._entry, arguments, shape)
        if report := self._sanitizer.watch(self.name, shape, areas, run):
            raise self.explain(bytes(report))

    def native_launch(self, shape: limits.Shape) -> tuple[int, int, bytes, int]:
        return self._runner.native_launch(self._entry, shape)

    def explain(self, data: bytes) -> LaunchError:
        report = faults.Report.from_buffer_copy(data)
        return faults.explain(self.name, report, self._locate(report.calls[: report.depth]))
