"""The GPU target of a module that is being saved, or has been loaded: its compiles go through `results`."""

import functools
from collections.abc import Sequence

from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._compile.devices import choose_arch
from cuda_mdspan._compile.inputs import Inputs
from cuda_mdspan._compile.results import Results
from cuda_mdspan._targets.gpu.target import GpuTarget


class BundledTarget(GpuTarget):
    # Unless something external is initialised, NVRTC puts the process's id in the names of internal ones.
    _epilogue = "__device__ char cuda_mdspan_anchor = 1;\n"

    def __init__(self, inputs: Inputs, check_bounds: bool, results: Results) -> None:
        super().__init__(inputs.source, inputs.options | {"arch": results.arch}, check_bounds, inputs.link)
        self._results = results

    def _compile(
        self, kernels: Sequence[str], questions: str, headers: Sequence[str], changes: dict[str, object]
    ) -> Compiled:
        compile = functools.partial(super()._compile, kernels, questions, headers, changes)
        others = {name: value for name, value in changes.items() if name != "arch"}
        return self._results.keep(
            (kernels, questions, headers, others), compile, str(changes.get("arch", ""))
        )

    def _arch_for(self, device: int) -> str:
        return choose_arch(self._results.archs, super()._arch_for(device))
