"""`python -m cuda_mdspan`."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import cuda_mdspan as cm
from cuda_mdspan.__main__ import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_MDSPAN_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def report(capsys):
    def run():
        main([])
        return dict(re.findall(r"(?m)^([\w +-]+): +(.*)", capsys.readouterr().out))

    return run


def test_the_report_shows_versions_compilers_and_headers(report):
    rows = report()
    assert rows["cuda-mdspan"].startswith(cm.__version__)
    assert re.search(r"cuda-core \d", rows["Packages"])
    assert re.match(r"1[23]\.\d+, /.*nvrtc", rows["NVRTC"])
    assert os.access(rows["Host compiler"], os.X_OK)
    assert rows["Our headers"] == cm.get_include()
    assert os.path.isfile(rows["CCCL headers"].split(", ", 1)[1] + "/cuda/std/mdspan")
    assert os.path.isfile(rows["CUDA headers"] + "/cuda_fp16.h")


@pytest.mark.gpu
def test_the_report_lists_the_gpus(report):
    assert re.match(r"0: .+ \(sm_\d+\).*CUDA \d+\.\d", report()["GPUs"])


def test_the_report_says_what_is_missing_and_how_to_get_it():
    settings = os.environ | {"CUDA_VISIBLE_DEVICES": "", "CXX": "no-such-compiler"}
    output = subprocess.check_output(
        [sys.executable, "-m", "cuda_mdspan"], env=settings, text=True, timeout=120
    )
    assert re.search(r"GPUs: +MISSING.*CUDA_MDSPAN_TARGET=cpu", output)
    assert re.search(r"Host compiler: +MISSING.*no-such-compiler.*Install g\+\+", output)


def test_the_flags_for_editors_let_a_host_compiler_check_a_kernel(capsys):
    main(["--cflags"])
    source = "#include <cuda_mdspan/mdspan.cuh>\n"
    source += "__global__ void k(cuda_mdspan::view<int, 1> x) { x(threadIdx.x) = 1; __syncthreads(); }"
    command = [shutil.which("clang++") or "c++", *capsys.readouterr().out.splitlines(), "-fsyntax-only", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_report_counts_the_caches_entries(report, folder):
    cm.Module("__global__ void k() {}")
    assert report()["Cache"].startswith(f"{folder}, 1 entries")


def test_the_report_says_why_a_cache_is_not_used(report, folder):
    (folder / "programs").mkdir()
    (folder / "programs").chmod(0o777)
    assert "Other users can write to" in report()["Cache"]


def test_the_report_says_when_the_cache_is_off(report, monkeypatch):
    monkeypatch.setenv("CUDA_MDSPAN_CACHE", "0")
    assert report()["Cache"].startswith("switched off")


def test_clearing_removes_the_cache_and_nothing_beside_it(folder):
    cm.Module("__global__ void k() {}", {"lineinfo": True})
    (folder / "notes.txt").write_text("mine")
    main(["--clear-cache"])
    assert os.listdir(folder) == ["notes.txt"]
