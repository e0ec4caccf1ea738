"""What the benchmarks share: interleaved timing, and results that know their targets.

Each benchmark is a module with `NEEDS_GPU` and a generator `run()` of `Result`s.
"""

import importlib
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class Result:
    """`value` in `unit`, and its `ratio` to the figure that `against` names. A peer has no target."""

    group: str
    case: str
    value: float
    unit: str
    ratio: float
    against: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def verdict(self) -> str:
        if self.at_most is not None:
            return f"{'met' if self.ratio <= self.at_most else 'MISSED'} (at most {self.at_most:g})"
        if self.at_least is not None:
            return f"{'met' if self.ratio >= self.at_least else 'MISSED'} (at least {self.at_least:g})"
        return ""

    def __str__(self) -> str:
        figures = f"{self.value:9.4g} {self.unit:<5}{self.ratio:8.3f} x {self.against}"
        return f"  {self.case:<52}{figures}  {self.verdict}".rstrip()


def optional(name: str) -> ModuleType | None:
    """A peer, if it is installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"  ({name} is not installed, and is left out)")
        return None


def interleave(
    cases: Mapping[str, Callable[[], object]], rounds: int, settle: Callable[[], object] = lambda: None
) -> dict[str, float]:
    """The median seconds of each case. They take turns, so that drift hits all alike.

    `settle` runs before each timing and is not part of it. A first round warms up, and is dropped.
    """
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds + 1):
        for name, case in cases.items():
            settle()
            started = time.perf_counter()
            case()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def on_device(torch: Any, cases: Mapping[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """The median seconds that the GPU spends on each case, which runs on torch's current stream.

    They take turns. The timed calls wait behind others, so the host's cost is no part of it.
    """
    calls, marks = 4, {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            case()
            start.record()
            for _ in range(calls):
                case()
            end.record()
            marks[name].append((start, end))
    torch.cuda.synchronize()
    return {
        name: statistics.median(start.elapsed_time(end) for start, end in pairs) / calls / 1e3
        for name, pairs in marks.items()
    }


def in_graphs(torch: Any, cases: Mapping[str, Callable[[], object]], calls: int = 50) -> dict[str, float]:
    """As `on_device`, for kernels that take less time than their launch. Each is replayed from a graph."""
    graphs = {name: torch.cuda.CUDAGraph() for name in cases}
    for name, case in cases.items():
        with torch.cuda.stream(torch.cuda.Stream()):
            graphs[name].capture_begin()
            for _ in range(calls):
                case()
            graphs[name].capture_end()
    seconds = on_device(torch, {name: graph.replay for name, graph in graphs.items()})
    return {name: value / calls for name, value in seconds.items()}


def report(results: Iterable[Result]) -> list[Result]:
    """Prints results as they come."""
    seen: list[Result] = []
    for result in results:
        if not seen or seen[-1].group != result.group:
            print(result.group)
        print(result, flush=True)
        seen.append(result)
    return seen
