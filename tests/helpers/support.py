"""Helpers that several test files share."""

import functools

import numpy as np
import pytest
from cuda.bindings import driver

import cuda_mdspan as cm
from cuda_mdspan._compile.toolkit import nvrtc_version

HEADER = "#include <cuda_mdspan/mdspan.cuh>\nusing namespace cuda_mdspan;\n"


@functools.cache
def module(source, target="cuda", check_bounds=None, **settings):
    """One compile for all the tests that use `source`. With no GPU, "cuda" still serves `pack`."""
    return cm.Module(source, target=target, check_bounds=check_bounds, **settings)


def all_loops(only_sums):
    """Gives the algorithms every loop in one compile, as in a variant that knows nothing."""
    return f"""
template <class T> struct cuda_mdspan::detail::loops<T, void> {{
  static constexpr bool has_all = true;
  static __device__ bool may_pack() {{ return true; }}
  static __device__ bool only_add() {{ return {str(only_sums).lower()}; }}
}};
"""


def to_numpy(array):
    if hasattr(array, "detach"):
        return array.detach().cpu().numpy()
    return array.get() if hasattr(array, "get") else np.asarray(array)


def needs_cuda(*version):
    """Marks a test of what an older NVRTC lacks, or gets wrong."""
    return pytest.mark.skipif(nvrtc_version() < version, reason=f"needs CUDA {version}")


def create_context(device):
    return getattr(driver, "cuCtxCreate_v4", driver.cuCtxCreate)(None, 0, device)
