"""How the CPU target compiles: finding a compiler, options, the cache, and what it cannot run."""

import logging
import shutil
import subprocess
import sys

import numpy as np
import pytest

import cuda_mdspan as cm
from cuda_mdspan._targets import find_compiler

STORE = "__global__ void store(int* out) { *out = VALUE; }\n"


def stored(module, name="store"):
    out = np.zeros(1, "i4")
    module.get_kernel(name)[1, 1](out)
    return out[0]


def build(source, options=None):
    """With no bounds checks there is no mdspan to parse, so these many compiles are quick."""
    return cm.Module(source, options, target="cpu", check_bounds=False)


def test_cxx_chooses_the_compiler(monkeypatch, tmp_path):
    chosen = tmp_path / "my compiler"
    chosen.symlink_to(find_compiler())
    monkeypatch.setenv("CXX", str(chosen))
    assert find_compiler() == str(chosen)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("PATH", "", "none was found. Install g"),
        ("CXX", "no-such-compiler", "no such program. Install g"),
        ("CXX", "false", "does not work as g"),
        ("CXX", "g++ '", "cannot be read as a command"),
    ],
)
def test_a_missing_compiler_is_explained(variable, value, message, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(cm.CompileError, match=message):
        build("")


def test_the_environment_chooses_the_target(monkeypatch):
    monkeypatch.setenv("CUDA_MDSPAN_TARGET", "cpu")
    assert stored(cm.Module("#define VALUE CUDA_MDSPAN_CPU\n" + STORE, check_bounds=False)) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"define_macro": "VALUE=20"},
        {"define_macro": ("VALUE", "20")},
        {"define_macro": ["N=4", "T=5", "VALUE=N*T"]},
        {"define_macro": [("VALUE", "TWO * 10"), "TWO=(1 + 1)", "BAD"], "undefine_macro": "BAD"},
        {"define_macro": "VALUE=(__cplusplus / 100 % 100)", "std": "c++20"},
    ],
)
def test_macros_and_the_standard_follow_the_options(options):
    assert stored(build("#ifndef BAD\n" + STORE + "#endif", options)) == 20


def test_a_macro_that_is_no_text_is_refused():
    with pytest.raises(cm.ArgumentError, match="define_macro must be text"):
        build("", {"define_macro": [3]})


def test_headers_come_from_beside_the_file_the_include_path_and_pre_include(tmp_path):
    odd = tmp_path / "a $b #c 'd' \"e\" é"
    (odd / "more").mkdir(parents=True)
    (odd / "beside.h").write_text("#define A 100")
    (odd / "more" / "path.h").write_text("#define B 20")
    (tmp_path / "first.h").write_text("__device__ int three() { return min(3, 4); }")
    (odd / "k.cu").write_text(
        '#include "beside.h"\n#include <path.h>\n#define VALUE A + B + three()\n' + STORE
    )
    options = {"include_path": odd / "more", "pre_include": str(tmp_path / "first.h")}
    assert stored(cm.Module.from_file(odd / "k.cu", options, target="cpu", check_bounds=False)) == 123


def test_the_cache_serves_until_a_header_changes(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    header, source = tmp_path / "my value.h", '#include "my value.h"\n' + STORE
    header.write_text("#define VALUE 1")
    assert stored(build(source)) == 1
    with caplog.at_level(logging.INFO, "cuda_mdspan"):
        assert stored(build(source)) == 1
    assert {message.split()[0] for message in caplog.messages} == {"cache"}
    header.write_text("#define VALUE 2")
    assert stored(build(source)) == 2


def test_a_warning_is_passed_on_unless_warnings_are_disabled():
    source = "#warning mind the gap\n#define VALUE 1\n" + STORE
    with pytest.warns(cm.CompileWarning, match="kernel.cu:1:2: warning: .*mind the gap"):
        build(source)
    assert stored(build(source, {"disable_warnings": True})) == 1


def test_an_error_quotes_the_line_under_the_name_of_the_source():
    with pytest.raises(cm.CompileError, match=r"(?s)\nmine.cu:2:\d+: error: .*VALUE.*\*out = VALUE;"):
        build("\n" + STORE, {"name": "mine.cu"})


def test_a_function_with_no_definition_is_named():
    with pytest.raises(cm.CompileError, match=r"undefined reference to .elsewhere\(\)"):
        build("__device__ int elsewhere();\n#define VALUE elsewhere()\n" + STORE)


GROUPS = "#include <cooperative_groups.h>\nusing namespace cooperative_groups;\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('__global__ void k(int* p) { asm("mov.u32 %0, %%laneid;" : "=r"(*p)); }', "cannot run inline PTX"),
        (
            '__global__ void k(float* p) { asm("ex2.approx.f32 %0, %0;" : "+f"(*p)); }',
            "cannot run inline PTX",
        ),
        ('__global__ void k(long* p) { asm("mov.u64 %0, %clock64;" : "=l"(*p)); }', "cannot run inline PTX"),
        ('__global__ void k() { asm volatile("bar.sync 0;"); }', "cannot run inline PTX"),
        ("#include <cub/block/block_reduce.cuh>", "cannot run CUB"),
        (GROUPS + "__global__ void k() { this_grid().sync(); }", "cannot run a barrier across the grid"),
        (GROUPS + "__global__ void k() { tiled_partition<64>(this_thread_block()); }", "cannot run tiles"),
        ("#include <mma.h>", "cannot run tensor core"),
        ("__global__ void __cluster_dims__(2, 1, 1) k() {}", "cannot run clusters"),
        ("__global__ void k(float* p) { *p = __fadd_rz(*p, 1); }", "the CPU target does not have it"),
    ],
)
def test_what_only_a_gpu_can_run_is_refused_with_a_way_out(source, message):
    with pytest.raises(cm.CompileError, match=f"(?s){message}.*Use target='cuda'"):
        build(source)


KINDS = """
namespace outer { __global__ void nested(int* out) { *out = 1; } }
namespace { __global__ void hidden(int* out) { *out = 2; } }
static __global__ void local(int* out) { *out = 3; }
extern "C" __global__ void write(int* out) noexcept { *out = 4; }
template <int N> static __global__ void numbered(int* __restrict__ out) { *out = N; }
__constant__ float gamma = 6;
__global__ void index(int* out) { *out = gamma; }
__device__ __noinline__ void helper(int* out) { *out = 6; }
"""


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_kernels_of_every_linkage_are_found_and_device_functions_are_not(compiler, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CXX", compiler)
    module = build(KINDS)
    names = ["outer::nested", "hidden", "local", "write", "numbered<5>", "index"]
    assert [stored(module, name) for name in names] == [1, 2, 3, 4, 5, 6]
    for name in ("helper", "threadIdx"):
        with pytest.raises(cm.CompileError, match=f"has no kernel '{name}'"):
            module.get_kernel(name)


def test_the_headers_that_kernels_commonly_include_compile():
    headers = ["cuda_runtime.h", "cuComplex.h", "math_constants.h", "cuda/atomic", "thrust/complex.h"]
    source = "".join(f"#include <{header}>\n" for header in headers) + (
        "__global__ void store(int* out) {\n"
        "  const float length = thrust::abs(thrust::complex<float>(3, 4)) + cuCabsf(make_cuComplex(6, 8));\n"
        "  cuda::atomic_ref<int, cuda::thread_scope_device>(*out) += min(length, CUDART_INF_F);\n"
        "}"
    )
    assert stored(build(source)) == 15


def test_a_new_process_takes_the_precompiled_header_from_the_cache():
    script = """
import logging, uuid, cuda_mdspan as cm
logging.basicConfig(level=logging.INFO, format="%(message)s")
cm.Module(f"__global__ void k() {{}} // {uuid.uuid4()}", target="cpu", check_bounds=False)
"""
    if "clang" in find_compiler():
        pytest.skip("only g++ is given precompiled headers")
    for _ in range(2):
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "cache hit: the precompiled header" in done.stderr
