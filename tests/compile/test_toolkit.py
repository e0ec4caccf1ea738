"""The compiler, the linker and the headers are of one major version, which the driver supports."""

import re
from pathlib import Path

import numpy as np
import pytest

import cuda_mdspan as cm
from cuda_mdspan._compile import toolkit
from cuda_mdspan._compile.headers import find_headers
from cuda_mdspan._targets.gpu import target

MAJOR = toolkit.cuda_major()
OTHER = 25 - MAJOR


def test_the_parts_in_use_agree():
    version = re.search(r"define CUDA_VERSION (\d\d)", Path(find_headers("cudart"), "cuda.h").read_text())
    assert int(version[1]) == toolkit.linker_version()[0] == MAJOR
    cm.Module("#include <cuda.h>\nstatic_assert(CUDA_VERSION / 1000 == __CUDACC_VER_MAJOR__);")


def make_headers(folder, major):
    folder.mkdir(parents=True)
    (folder / "cuda.h").write_text(f"#define CUDA_VERSION {major}000")
    (folder / "probe.h").touch()
    return str(folder)


@pytest.mark.parametrize("major", [12, 13])
def test_with_both_versions_installed_the_headers_are_the_compilers(major, tmp_path, monkeypatch):
    folders = {12: "cuda_runtime", 13: "cu13"}
    made = {
        each: make_headers(tmp_path / "nvidia" / name / "include", each) for each, name in folders.items()
    }
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(toolkit, "cuda_major", lambda: major)
    assert toolkit.find_header("cudart", "probe.h") == made[major]


def test_a_toolkit_of_the_other_version_is_passed_over(tmp_path, monkeypatch):
    for major in (MAJOR, OTHER):
        folder = make_headers(tmp_path / str(major) / "include", major)
        monkeypatch.setenv("CUDA_PATH", str(tmp_path / str(major)))
        assert toolkit.find_header("cudart", "probe.h") == (folder if major == MAJOR else None)


def test_a_linker_of_the_other_version_is_refused(monkeypatch):
    toolkit.linker_version()
    monkeypatch.setattr(toolkit, "nvrtc_version", lambda: (OTHER, 9))
    with pytest.raises(
        cm.CompileError, match=rf"needs nvJitLink {OTHER}, and this process has {MAJOR}.*\[cu{OTHER}\]"
    ):
        toolkit.linker_version.__wrapped__()


@pytest.mark.stand_in
@pytest.mark.skipif(toolkit.BINDINGS_MAJOR == 12, reason="needs bindings for CUDA 13")
def test_bindings_that_are_newer_than_the_driver_are_named_with_the_way_out(monkeypatch):
    monkeypatch.setenv("STAND_IN_VERSION", "12080")
    k = cm.Module("__global__ void k(int*) {}").get_kernel("k")
    assert not cm.gpu_available()
    with pytest.raises(
        cm.LaunchError, match=r"supports CUDA 12\.8, and cuda-bindings is for CUDA 13.*\[cu12\]"
    ):
        k[1, 1](np.zeros(1, np.int32))


@pytest.mark.stand_in
def test_code_that_is_newer_than_the_driver_is_not_loaded(monkeypatch):
    monkeypatch.setattr(target, "cuda_major", lambda: 14)
    with pytest.raises(
        cm.LaunchError, match=r"supports CUDA 1[23]\.\d+, and NVRTC is for CUDA 14.*pip install"
    ):
        cm.Module("__global__ void k() {}").get_kernel("k")[1, 1]()
