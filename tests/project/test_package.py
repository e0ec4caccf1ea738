"""The example of a library builds and installs with pip, and runs its kernels with no compile."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

USE = """
import logging, sys, numpy as np, scipy.ndimage, cuda_mdspan as cm
logging.basicConfig(level=logging.INFO, stream=sys.stdout)
import smoothing
for dtype in (np.float32, np.float64):
    image = np.random.default_rng(0).random((300, 400)).astype(dtype)
    if cm.gpu_available():
        expected = scipy.ndimage.uniform_filter(image, 3, mode="nearest")
        np.testing.assert_allclose(smoothing.box_blur(image), expected, 1e-5)
    print(smoothing._box_blur.specialize(image, cm.output()).name)
"""


@pytest.mark.no_memcheck
def test_the_installed_package_needs_no_compile(tmp_path):
    pytest.importorskip("setuptools", "77")
    shutil.copytree(Path(__file__).parents[2] / "examples/package", tmp_path / "project")
    install = [
        "install",
        "-q",
        "--no-build-isolation",
        "--no-deps",
        "--no-index",
        "--target",
        "site",
        "./project",
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], cwd=tmp_path, check=True)
    shutil.rmtree(tmp_path / "project")
    said = subprocess.check_output([sys.executable, "-c", USE], cwd=tmp_path / "site", text=True)
    assert said.split() == ["box_blur<float>", "box_blur<double>"]
