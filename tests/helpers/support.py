"""Helpers that several test files share."""

import functools

import numpy as np

import cuda_mdspan as cm

HEADER = "#include <cuda_mdspan/mdspan.cuh>\nusing namespace cuda_mdspan;\n"


@functools.cache
def module(source, target="cuda", check_bounds=None, **settings):
    """One compile for all the tests that use `source`. With no GPU, "cuda" still serves `pack`."""
    return cm.Module(source, target=target, check_bounds=check_bounds, **settings)


def to_numpy(array):
    if hasattr(array, "detach"):
        return array.detach().cpu().numpy()
    return array.get() if hasattr(array, "get") else np.asarray(array)
