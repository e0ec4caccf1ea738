"""Modules and kernels travel to other processes."""

import gc
import io
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cuda_mdspan as cm

SOURCE = """
__constant__ int offset;
__constant__ const int* pointer;
__global__ void plain(int* out) { *out = VALUE + offset; }
template <class T, int N = 2> __global__ void times(T* out) { *out = N * VALUE + offset; }
"""


def result(kernel, dtype="int32"):
    out = np.zeros(1, dtype)
    kernel[1, 1](out)
    return out[0]


def again(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def made(target):
    return cm.Module(SOURCE, {"define_macro": "VALUE=7"}, target=target)


@pytest.mark.parametrize(
    ("name", "expected"), [("plain", 7), ("times", 14), ("times<auto, 3>", 21), ("times<int, 4>", 28)]
)
def test_a_kernel_survives_with_its_options(made, name, expected):
    assert result(again(made.get_kernel(name))) == expected


def test_a_specialized_kernel_stays_specialized(made):
    kernel = again(made.get_kernel("times").specialize(np.zeros(1)))
    assert result(kernel, "float64") == 14
    with pytest.raises(cm.ArgumentError, match="int32"):
        result(kernel, "int32")


def test_a_copy_has_the_values_that_were_set_and_then_its_own(made):
    made.set_global("offset", 100)
    copy = again(made)
    made.set_global("offset", 200)
    assert (result(copy.get_kernel("plain")), result(copy.get_kernel("times"))) == (107, 114)


def test_kernels_that_are_pickled_together_share_their_module(made):
    copy, kernel = again((made, made.get_kernel("plain")))
    assert copy.get_kernel("plain") is kernel


def test_the_target_does_not_follow_the_other_process(made, monkeypatch):
    monkeypatch.setenv("CUDA_MDSPAN_TARGET", "cuda" if made.target == "cpu" else "cpu")
    assert again(made).target == made.target


def test_a_module_from_a_file_carries_its_text(tmp_path):
    path = tmp_path / "k.cu"
    path.write_text("__global__ void k(short) {}")
    data = pickle.dumps(cm.Module.from_file(path).get_kernel("k"))
    path.unlink()
    assert str(pickle.loads(data).signature) == "short"


def test_a_module_is_refused_while_a_variable_holds_an_address(made, xp):
    made.set_global("pointer", xp.zeros(1, "int32"))
    with pytest.raises(cm.Error, match="pointer holds an address"):
        pickle.dumps(made)
    made.set_global("pointer", None)
    assert again(made).get_global("pointer") == 0


@pytest.mark.no_memcheck
def test_a_spawned_process_runs_a_kernel(made):
    made.set_global("offset", 100)
    kernels = [made.get_kernel("plain"), made.get_kernel("times")]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(result, kernels, timeout=300)) == [107, 114]


def test_an_error_travels_back_from_a_worker():
    with pytest.raises(cm.CompileError) as caught:
        cm.Module("__global__ void k() { oops(); }")
    assert (type(again(caught.value)), str(again(caught.value))) == (cm.CompileError, str(caught.value))


class PublicNamesOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert (module, name) == ("builtins", "getattr") or (module == "cuda_mdspan" and name in cm.__all__)
        return super().find_class(module, name)


@pytest.fixture(scope="module")
def varied():
    source = "#include <cuda_mdspan/mdspan.cuh>\n__global__ void k(cuda_mdspan::view<float3, 2>, bool) {}"
    return cm.Module(source).get_kernel("k")


def test_a_pickle_names_nothing_private(varied):
    data = pickle.dumps((varied, varied.signature))
    kernel, signature = PublicNamesOnly(io.BytesIO(data)).load()
    assert type(signature) is cm.Signature
    assert [*map(repr, signature)] == [*map(repr, kernel.signature)] == [*map(repr, varied.signature)]


@pytest.mark.parametrize("part", [lambda kernel: kernel, lambda kernel: kernel.signature])
def test_a_pickle_from_a_later_release_says_so(varied, part):
    data = pickle.dumps(part(varied), 0).replace(b"\nI2\n", b"\nI99\n", 1)
    with pytest.raises(cm.Error, match=r"format 99.*Upgrade"):
        pickle.loads(data)


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Goes to a folder, and writes the header there."""

    def enter(folder, real):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        Path("real.h").write_text(f"using real = {real};")

    return enter


def pickled(include, compiler, options=None):
    made = cm.Module(f"{include}\n__global__ void k(real) {{}}", options, target=compiler)
    return pickle.dumps(made.get_kernel("k"))


@pytest.mark.parametrize(
    ("include", "options"),
    [
        ('#include "real.h"', None),
        ("#include NAME", {"define_macro": 'NAME="real.h"'}),
        ("", {"pre_include": "real.h"}),
    ],
)
def test_a_changed_header_is_refused(enter, compiler, include, options):
    enter("first", "float")
    data = pickled(include, compiler, options)
    enter("first", "short")
    with pytest.raises(cm.CompileError, match=r"real\.h has changed"):
        pickle.loads(data)


def test_another_directorys_header_is_not_taken_for_the_original(enter, compiler):
    enter("first", "float")
    data = pickled('#include "real.h"', compiler)
    enter("second", "short")
    assert str(pickle.loads(data).signature) == "float"


def test_the_same_header_may_lie_in_the_other_processs_directory(enter, compiler):
    enter("first", "float")
    data = pickled('#include "real.h"', compiler)
    Path("real.h").unlink()
    enter("second", "float")
    assert str(pickle.loads(data).signature) == "float"


def test_dropped_copies_leave_no_mappings_on_the_cpu():
    data = pickle.dumps(cm.Module(SOURCE, {"define_macro": "VALUE=7"}, target="cpu").get_kernel("plain"))

    def mappings_after(copies):
        assert [result(pickle.loads(data)) for _ in range(copies)] == [7] * copies
        gc.collect()
        return Path("/proc/self/maps").read_text().count("cuda-mdspan-")

    assert mappings_after(1) == mappings_after(10)


def test_a_launcher_keeps_its_code_loaded(target):
    launcher = cm.Module(SOURCE, {"define_macro": "VALUE=7"}, target=target).get_kernel("plain")[1, 1]
    gc.collect()
    launcher(out := np.zeros(1, "int32"))
    assert out[0] == 7
