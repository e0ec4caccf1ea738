"""Behaviour tests take `target` or `xp`, and so run on the CPU and, where there is one, the GPU."""

import functools
import os
import shutil
import tempfile

import numpy as np
import own_process
import pytest
import stand_in
from hypothesis import settings

import cuda_mdspan as cm

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")

IS_OWN_PROCESS = "TEST_HAS_OWN_PROCESS" in os.environ


def pytest_configure(config):
    # Workers and child processes inherit these, and so share one cache that starts empty.
    if not hasattr(config, "workerinput") and not IS_OWN_PROCESS:
        for name in [name for name in os.environ if name.startswith("CUDA_MDSPAN_")]:
            del os.environ[name]
        folder = os.environ["CUDA_MDSPAN_CACHE_DIR"] = tempfile.mkdtemp(prefix="cuda-mdspan-tests-")
        config.add_cleanup(functools.partial(shutil.rmtree, folder, ignore_errors=True))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Otherwise inductor starts a pool of processes, and compiles a program for each instruction set.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not cm.gpu_available():
        pytest.skip("needs a GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a test marked `own_process` or `stand_in` in a new process, where it may crash or hang."""
    marks = {mark.name for mark in pyfuncitem.iter_markers()}
    if IS_OWN_PROCESS or not marks & {"own_process", "stand_in"}:
        return None
    changes = {"TEST_HAS_OWN_PROCESS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    environment = os.environ | changes | (stand_in.environment() if "stand_in" in marks else {})
    status, output = own_process.run(f"{pyfuncitem.path}::{pyfuncitem.name}", environment)
    if status:
        pytest.fail(f"Its process ended with status {status}:\n{output}", pytrace=False)
    if "1 skipped" in output:
        pytest.skip(output)
    return True


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


@pytest.fixture(
    params=[
        pytest.param("stand-in", marks=pytest.mark.stand_in),
        pytest.param("real", marks=[pytest.mark.gpu, pytest.mark.own_process]),
    ]
)
def each_driver(request):
    """Runs a test in a new process on the stand-in, where no kernel runs, and in another on the GPU."""
    return request.param


@pytest.fixture
def unchecked(monkeypatch):
    """For kernels that have no mdspan. Bounds checks would double the time of each compile for the CPU."""
    monkeypatch.setenv("CUDA_MDSPAN_CHECK_BOUNDS", "0")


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
