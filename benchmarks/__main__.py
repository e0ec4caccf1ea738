"""Runs the benchmarks, and writes their results as JSON and as plots."""

import argparse
import dataclasses
import importlib
import importlib.metadata
import json
import platform
from pathlib import Path

from cuda.core import Device

import cuda_mdspan as cm
from benchmarks.harness import Result, report
from benchmarks.plots import plot

NAMES = (
    "launch_overhead",
    "contract",
    "tuning",
    "torch_compile",
    "bandwidth",
    "layouts",
    "indexing",
    "staging",
    "graphs",
    "graph_flow",
    "jax_jit",
    "pending_holds",
    "compile_time",
    "bundles",
    "module_growth",
    "import_time",
    "cpu_target",
    "sanitizer",
)
PACKAGES = ("cuda-mdspan", "cuda-core", "cupy-cuda13x", "torch", "triton", "numba-cuda", "nvidia-cuda-nvrtc")


def describe_machine() -> dict[str, str | None]:
    installed = {
        package.name.replace("_", "-"): package.version for package in importlib.metadata.distributions()
    }
    machine = {"gpu": Device().name if cm.gpu_available() else None, "python": platform.python_version()}
    return machine | {name: installed.get(name) for name in PACKAGES}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results"))
    options = parser.parse_args()
    if unknown := set(options.names).difference(NAMES):
        parser.error(f"no benchmark is called {', '.join(unknown)}")
    options.out.mkdir(parents=True, exist_ok=True)
    names, machine = options.names or NAMES, describe_machine()

    results: list[Result] = []
    for number, name in enumerate(names, 1):
        print(f"\n[{number}/{len(names)}] {name}", flush=True)
        benchmark = importlib.import_module(f"benchmarks.{name}")
        if benchmark.NEEDS_GPU and not cm.gpu_available():
            print("  skipped: it needs a GPU")
            continue
        results += report(benchmark.run())
        rows = [dataclasses.asdict(result) for result in results]
        (options.out / "results.json").write_text(json.dumps({"machine": machine, "results": rows}, indent=1))
    plot(results, options.out, machine["gpu"] or "no GPU")
    missed = sum("MISSED" in result.verdict for result in results)
    print(f"\nTargets missed: {missed}. The results are in {options.out}.")


if __name__ == "__main__":
    main()
