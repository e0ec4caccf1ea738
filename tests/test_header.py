"""The header serves offline compilers too."""

import shutil
import subprocess
from pathlib import Path

import pytest

import cuda_mdspan as cm


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_header_compiles_under_nvcc_without_warnings(tmp_path):
    source, output = Path(__file__).with_name("with_nvcc.cu"), tmp_path / "kernels.o"
    command = [
        "nvcc",
        "-std=c++17",
        "-Werror=all-warnings",
        "-I",
        cm.get_include(),
        "-c",
        source,
        "-o",
        output,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert b"twice" in output.read_bytes()
