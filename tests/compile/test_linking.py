"""`link=`, relocatable code, and kernels that launch kernels."""

import logging
import pickle

import numpy as np
import pytest
from cuda.core import Device, ObjectCode, Program, ProgramOptions
from support import HEADER, needs_cuda, to_numpy

import cuda_mdspan as cm
from cuda_mdspan._compile.toolkit import nvrtc_version

compilers = pytest.mark.parametrize("compiler", ["cpu", "cuda"])

CALLER = """
__device__ int scale(int);
extern __device__ int factor;
__global__ void k(int* out) { *out = scale(3); }
template <class T> __global__ void t(T* out) { *out = scale(4); }
"""
CALLEE = "__device__ int factor = 5;\n__device__ int scale(int x) { return x * factor; }"
PARENT = """
__global__ void child(int* out) { out[threadIdx.x] = threadIdx.x + 1; }
__global__ void parent(int* out, int n) { child<<<1, n>>>(out); }
"""


def run(kernel, xp):
    out = xp.zeros(1, np.int32)
    kernel[1, 1](out)
    return int(to_numpy(out)[0])


def compiled(source, kind, **options):
    arch = f"sm_{Device().arch}" if cm.gpu_available() else "sm_90"
    options = {"relocatable_device_code": True, "link_time_optimization": kind == "ltoir" or None} | options
    return Program(
        source, "c++", ProgramOptions(arch=arch, no_cache=nvrtc_version() >= (12, 9), **options)
    ).compile(kind)


def test_a_kernel_calls_into_a_linked_source_and_shares_its_variable(target, xp):
    module = cm.Module(CALLER, link=[CALLEE], name_expressions=["t<int>"], target=target)
    assert run(module.get_kernel("k"), xp) == 15
    module.set_global("factor", 7)
    assert run(module.get_kernel("t<int>"), xp) == 28
    assert run(pickle.loads(pickle.dumps(module.get_kernel("k"))), xp) == 21


def test_a_linked_file_gets_the_options_and_its_own_includes(target, xp, tmp_path):
    (tmp_path / "offset.h").write_text("#define OFFSET 1")
    path = tmp_path / "scale.cu"
    path.write_text('#include "offset.h"\n__device__ int scale(int x) { return x * N + OFFSET; }')

    def make():
        return cm.Module(CALLER, ("-DN=10",), link=[path], target=target)

    first = make()
    assert (run(first.get_kernel("k"), xp), run(first.get_kernel("t"), xp)) == (31, 41)
    (tmp_path / "offset.h").write_text("#define OFFSET 2")
    assert run(make().get_kernel("k"), xp) == 32
    with pytest.raises(cm.CompileError, match=r"offset\.h has changed"):
        first.get_kernel("t<float>")
    with pytest.raises(cm.CompileError, match=r"offset\.h has changed"):
        pickle.loads(pickle.dumps(first))


def test_bounds_are_checked_in_a_linked_source(target, xp):
    declaration = HEADER + "__device__ int last(view<int, 1> x)"
    source = declaration + ";\n__global__ void k(view<int, 1> x) { x(0) = last(x); }"
    link = [declaration + " { return x(x.extent(0)); }"]
    kernel = cm.Module(source, link=link, target=target, check_bounds=True).get_kernel("k")
    with pytest.raises(cm.BoundsError):
        kernel[1, 1](xp.zeros(3, np.int32))


def test_linked_sources_share_dynamic_shared_memory(target, xp):
    shared = "extern __shared__ int cells[];\n"
    source = shared + "__device__ int get();\n__global__ void k(int* out) { cells[1] = 6; *out = get(); }"
    module = cm.Module(source, link=[shared + "__device__ int get() { return cells[1]; }"], target=target)
    out = xp.zeros(1, np.int32)
    module.get_kernel("k")[1, 1, None, 8](out)
    assert to_numpy(out)[0] == 6


@compilers
def test_a_linked_module_has_names_and_fields(compiler):
    source = "struct P { int a; float b; };\n__device__ int scale(int);\n"
    source += "__global__ void k(P p, int* out) { *out = scale(p.a); }"
    kernel = cm.Module(source, link=CALLEE, target=compiler).get_kernel("k")
    assert [each.name for each in kernel.signature] == ["p", "out"]
    assert kernel.pack({"b": 0.0, "a": 1}, None)[0] == bytes([1, 0, 0, 0, 0, 0, 0, 0])


@compilers
def test_an_instantiation_may_not_have_its_own_copy_of_a_linked_variable(compiler):
    with pytest.raises(cm.CompileError, match="own copy of the __device__ variable factor"):
        cm.Module(CALLER, link=[CALLEE], target=compiler).get_kernel("t<int>")


@compilers
def test_a_static_that_two_sources_define_is_not_set(compiler):
    static = "static __device__ int count;\n"
    source = static + "__device__ int scale(int);\n__global__ void k() { count = scale(count); }"
    module = cm.Module(
        source, link=[static + "__device__ int scale(int) { return ++count; }"], target=compiler
    )
    with pytest.raises(cm.CompileError, match="Several linked sources have a static variable count"):
        module.set_global("count", 1)


@compilers
def test_a_static_kernel_that_two_sources_define_is_refused(compiler):
    own = "static __global__ void k(int* out) { *out = %d; }\n__device__ auto* address_%d = &k;"
    with pytest.raises(cm.CompileError, match="each have their own kernel k"):
        cm.Module(own % (1, 1), link=[own % (2, 2)], target=compiler).get_kernel("k")


@compilers
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"(?s)scale.*link=\["),
        ({"options": ["-rdc=true"]}, r"(?s)scale\(int\).*link=\["),
        ({"link": ["__device__ int other;"]}, r"(?s)scale\(int\).*link=\["),
        ({"link": [CALLEE, CALLEE]}, r"(multiple definition of `|')scale\(int\)"),
        ({"link": [CALLEE, "\nmistake"]}, r"link_1\.cu did not compile"),
    ],
    ids=["alone", "relocatable", "unresolved", "twice", "mistake"],
)
def test_what_does_not_link_is_named(compiler, settings, message):
    with pytest.raises(cm.CompileError, match=message):
        cm.Module(CALLER.replace("extern", "//"), **settings, target=compiler)


def test_what_cannot_be_linked_is_refused():
    with pytest.raises(cm.ArgumentError, match=r"link\[1\] must be source text, a path or"):
        cm.Module(CALLER, link=[CALLEE, b"code"])
    with pytest.raises(cm.CompileError, match="did not link"):
        cm.Module(CALLER, link=[ObjectCode.from_cubin(b"no cubin" * 20)])
    with pytest.raises(cm.CompileError, match=r"CPU target cannot run link\[0\]"):
        cm.Module(CALLER, link=[compiled(CALLEE, "cubin")], target="cpu")


def with_compiled_code(kind, tmp_path):
    """The modules that link an object, a file, and a pickle of that after the file is gone."""
    code, path = compiled(CALLEE, kind), tmp_path / f"scale.{kind}"
    path.write_bytes(code.code)
    modules = [cm.Module(CALLER, link=[each], check_bounds=True) for each in (code, str(path))]
    path.unlink()
    return [*modules, pickle.loads(pickle.dumps(modules[1]))]


@pytest.mark.parametrize("kind", ["cubin", "ltoir"])
def test_compiled_code_links(kind, tmp_path):
    for module in with_compiled_code(kind, tmp_path):
        assert [(each.name, str(each)) for each in module.get_kernel("k").signature] == [("out", "int*")]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["cubin", "ltoir"])
def test_compiled_code_runs(kind, tmp_path, cupy):
    for module in with_compiled_code(kind, tmp_path):
        module.set_global("factor", 6)
        assert run(module.get_kernel("k"), cupy) == 18


def test_kernels_that_link_different_code_differ_to_a_saved_graph():
    kernels = [
        cm.Module(CALLER, link=[compiled(CALLEE.replace("5", factor), "cubin")]).get_kernel("k")
        for factor in "89"
    ]
    assert kernels[0]._origin().recipe != kernels[1]._origin().recipe


def test_the_cache_holds_a_link_until_what_is_linked_changes(caplog):
    def links(factor):
        caplog.clear()
        with caplog.at_level(logging.INFO, "cuda_mdspan"):
            cm.Module(CALLER, link=[compiled(CALLEE.replace("5", factor), "ltoir")])
        return any(message.startswith("compiled the link") for message in caplog.messages)

    assert [links("8"), links("8"), links("9")] == [True, False, True]


@needs_cuda(13)
@pytest.mark.parametrize("flags", [["-rdc=true"], ["-rdc=true", "-dlto"]], ids=["plain", "lto"])
def test_the_device_runtimes_kernels_are_not_the_modules(flags):
    assert cm.Module(PARENT, flags, link=[CALLEE]).kernels == ["child", "parent"]


@pytest.mark.skipif(nvrtc_version() >= (13,), reason="CUDA 13's wheels have the library")
def test_under_cuda_12_the_device_runtime_is_asked_of_a_toolkit(monkeypatch):
    monkeypatch.setenv("CUDA_PATH", "/nowhere")
    with pytest.raises(cm.CompileError, match=r"libcudadevrt\.a was not found.*CUDA 12 toolkit"):
        cm.Module(PARENT, ["-rdc=true"])


def test_a_kernel_that_launches_kernels_needs_relocatable_code():
    with pytest.raises(cm.CompileError, match="add the flag -rdc=true"):
        cm.Module(PARENT)


@pytest.mark.gpu
@needs_cuda(13)
def test_a_kernel_launches_a_kernel(cupy):
    out = cupy.zeros(4, np.int32)
    cm.Module(PARENT, {"relocatable_device_code": True}).get_kernel("parent")[1, 1](out, 3)
    assert out.tolist() == [1, 2, 3, 0]


@pytest.mark.stand_in
def test_the_driver_loads_what_was_linked():
    module = cm.Module(CALLER, link=[CALLEE], check_bounds=True)
    module.set_global("factor", 7)
    module.get_kernel("k")[1, 1](None)
    assert module.get_global("factor") == 7


@pytest.mark.stand_in  # cuda.core asks the driver before it makes PTX.
def test_what_ptx_defines_again_is_refused():
    weak = "inline __device__ __noinline__ int one() { return 1; }\n__device__ int %s() { return one(); }\n"
    code = compiled(weak % "a" + CALLEE, "ptx")
    assert cm.Module(weak % "b" + CALLER, link=[code]).kernels == ["k", "t"]
    with pytest.raises(cm.CompileError, match=r"(?s)'factor' is defined in .*'scale\(int\)' is defined in"):
        cm.Module(CALLER, link=[CALLEE, code])
