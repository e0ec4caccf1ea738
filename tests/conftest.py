"""Behaviour tests take `target` or `xp`, and so run on the CPU and, where there is one, the GPU."""

import functools
import os
import shutil
import tempfile

import numpy as np
import pytest
from hypothesis import settings

import cuda_mdspan as cm

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


def pytest_configure(config):
    # Workers and child processes inherit these, and so share one cache that starts empty.
    if not hasattr(config, "workerinput"):
        for name in [name for name in os.environ if name.startswith("CUDA_MDSPAN_")]:
            del os.environ[name]
        folder = os.environ["CUDA_MDSPAN_CACHE_DIR"] = tempfile.mkdtemp(prefix="cuda-mdspan-tests-")
        config.add_cleanup(functools.partial(shutil.rmtree, folder, ignore_errors=True))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not cm.gpu_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


@pytest.fixture(scope="session")
def xp(target):
    """The array library whose arrays the target uses in place."""
    return np if target == "cpu" else pytest.importorskip("cupy")


@pytest.fixture(scope="session")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def jax():
    return pytest.importorskip("jax")
