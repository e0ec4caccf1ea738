"""The CPU target: the host's compiler builds the source, and a runner stands in for the GPU.

`target` is the way in. The C++ half is under `include/cuda_mdspan/detail/cpu`.
"""

from cuda_mdspan._targets.cpu.compiler import find_compiler
from cuda_mdspan._targets.cpu.target import CpuTarget

__all__ = ["CpuTarget", "find_compiler"]
