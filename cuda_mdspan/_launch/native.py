"""What the launch path offers to Python."""
# ruff: noqa: F401

from cuda_mdspan._native.driver import (
    check_status,
    current_device,
    ensure_context,
    gpu_available,
    on_device,
    side_stream,
    why_unavailable,
)
from cuda_mdspan._native.function import Function, Replay
from cuda_mdspan._native.gpu import GpuFunction
from cuda_mdspan._native.gpu_replay import GpuReplay
from cuda_mdspan._native.graph import GraphBase
from cuda_mdspan._native.instances import Instances
from cuda_mdspan._native.launch import KernelBase, launch, set_adopter
from cuda_mdspan._native.variables import pack_variable
