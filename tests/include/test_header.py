"""The header serves nvcc, and NVRTC without our options, too."""

import shutil
import subprocess
from pathlib import Path

import pytest
from cuda.core import Program, ProgramOptions

import cuda_mdspan as cm
from cuda_mdspan._compile.headers import system_folders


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


def test_the_header_compiles_in_a_plain_program_of_cuda_core():
    source = Path(__file__).with_name("with_nvcc.cu").read_text().partition("// A host program")[0]
    options = ProgramOptions(std="c++17", arch="sm_90", include_path=system_folders())
    assert b"twice" in Program(source, "c++", options).compile("cubin").code
