"""Source in, kernels out: names, options and limits."""

import os
import struct
import subprocess
import sys

import numpy as np
import pytest
from cuda.core import ProgramOptions
from support import module, needs_cuda, to_numpy

import cuda_mdspan as cm

NAMED = """
__global__ void plain(int* out) { *out = 1; }
extern "C" __global__ void unmangled(int* out) { *out = 2; }
namespace outer::inner { __global__ void plain(int* out) { *out = 3; } }
static __global__ void internal(int* out) { *out = 4; }
namespace { __global__ void anonymous(int* out) { *out = 5; } }
#define MAKE(name, value) __global__ void name(int* out) { *out = value; }
MAKE(generated, 6)
template <class T, int N> __global__ void given(T* out) { *out = N; }
__global__ void __launch_bounds__(64) bounded(int* out) { *out = 9; }
namespace c { extern "C" __global__ void scoped(int* out) { *out = 10; } }
__global__ void twice(int* out) {}
__global__ void twice(float* out) {}
__global__ void mixed(int* out) {}
template <class T> __global__ void mixed(T* out, T value) {}
__device__ int helper(int value) { return value; }
"""
STORE = "__global__ void k(int* out) { *out = VALUE; }\n"


def run(kernel, xp):
    out = xp.zeros(1, "int32")
    kernel[1, 1](out)
    return int(to_numpy(out)[0])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", 1),
        ("::plain", 1),
        ("unmangled", 2),
        ("outer::inner::plain", 3),
        (" outer :: inner :: plain ", 3),
        ("internal", 4),
        ("anonymous", 5),
        ("generated", 6),
        ("given<int, 7>", 7),
        ("given<int, (1 << 3)>", 8),
        ("bounded", 9),
        ("c::scoped", 10),
    ],
)
def test_a_kernel_is_found_by_its_cxx_name(target, xp, name, expected):
    assert run(module(NAMED, target).get_kernel(name), xp) == expected


@pytest.mark.parametrize("name", ["plain", "unmangled", "internal", "anonymous", "generated", "c::scoped"])
def test_a_signature_needs_no_gpu(name):
    assert str(module(NAMED).get_kernel(name).signature) == "int*"


def test_a_name_gives_the_same_kernel_each_time():
    assert module(NAMED).get_kernel("plain") is module(NAMED).get_kernel("plain")


@pytest.mark.parametrize("name", ["twice", "mixed"])
def test_an_overloaded_name_is_refused(compiler, name):
    with pytest.raises(cm.CompileError, match="overloaded"):
        module(NAMED, compiler).get_kernel(name)


@pytest.mark.parametrize("name", ["missing", "helper", "given<1, 2, 3>"])
def test_an_unknown_name_lists_the_plain_kernels(compiler, name):
    with pytest.raises(cm.CompileError, match=r"has no kernel .* anonymous, bounded, generated, internal, "):
        module(NAMED, compiler).get_kernel(name)


@pytest.mark.parametrize(
    "name",
    [
        "",
        "k; int x",
        "k>()",
        "k<int>; //",
        "k<int/*>",
        "k\n#include <x>",
        'k<"a">',
        "k<{}>",
        "k<(>",
        "1k",
        None,
        b"k",
    ],
)
def test_what_is_no_name_never_reaches_the_compiler(name):
    with pytest.raises(cm.CompileError, match="is not the name of a kernel"):
        module(NAMED).get_kernel(name)


def test_a_name_that_a_macro_redirects_gets_the_types_and_the_code_of_one_kernel(target, xp):
    source = (
        "__global__ void a(float* out) { *out = 1; }\n__global__ void b(int* out) { *out = 2; }\n#define a b"
    )
    assert run(cm.Module(source, target=target).get_kernel("a"), xp) == 2


def test_a_kernel_that_the_preprocessor_drops_does_not_disturb_the_others(compiler):
    source = "#if 0\n__global__ void k(float) {}\n__global__ void j() {}\n#endif\n__global__ void i(int) {}"
    assert str(cm.Module(source, target=compiler).get_kernel("i").signature) == "int"


def test_a_kernel_with_an_unusable_parameter_does_not_disturb_the_others():
    made = cm.Module(
        "__global__ void bad(int& x) {}\n__global__ void good(int x) {}", {"disable_warnings": True}
    )
    assert str(made.get_kernel("good").signature) == "int"
    with pytest.raises(cm.CompileError, match="parameter 1 is the reference"):
        made.get_kernel("bad")


def test_a_bad_name_expression_is_named(compiler):
    with pytest.raises(cm.CompileError, match=r"name_expressions \['nope<int>'\]"):
        cm.Module("__global__ void k() {}", name_expressions=["nope<int>"], target=compiler)


def test_preprocessed_source_compiles():
    source = '# 1 "a.h" 1\n# 2 "kernel.cu" 2\n__global__ void k(short) {}'
    assert str(cm.Module(source).get_kernel("k").signature) == "short"


def test_the_half_header_needs_no_flags():
    kernel = cm.Module("#include <cuda_fp16.h>\n__global__ void k(__half x) {}").get_kernel("k")
    assert kernel.pack(1.5) == (struct.pack("e", 1.5),)


def test_a_generic_lambda_compiles():
    source = "__global__ void k(int* out) { [&](auto value) { *out = value; }(1); }"
    assert str(cm.Module(source).get_kernel("k").signature) == "int*"


CLASHING = ["T", "N", "M", "P", "size", "value", "type", "tag", "names", "detail"]


def test_the_sources_macros_do_not_reach_our_code(compiler):
    macros = "".join(f"#define {name} 3\n" for name in CLASHING)
    made = cm.Module(macros + "template <class U> __global__ void k(U* x, U a) {}", target=compiler)
    assert str(made.get_kernel("k").specialize(np.zeros(1), 1).signature) == "double*, double"


def test_macros_in_the_options_reach_the_source_and_not_our_headers(compiler):
    source = "#include <cuda_mdspan/mdspan.cuh>\n__global__ void k(cuda_mdspan::view<T, N + M> x) {}"
    made = cm.Module(source, {"define_macro": [("T", "float"), "N=2", "M"]}, target=compiler)
    assert str(made.get_kernel("k").signature) == "cuda_mdspan::view<float, 3>"


def test_options_may_be_a_dict(target, xp):
    assert run(cm.Module(STORE, {"define_macro": ("VALUE", "7")}, target=target).get_kernel("k"), xp) == 7


def test_options_may_be_cuda_cores():
    options = ProgramOptions(arch="sm_80", std="c++20", define_macro="REAL=double")
    source = "static_assert(__CUDA_ARCH__ == 800 && __cplusplus >= 202002);\n__global__ void k(REAL) {}"
    assert str(cm.Module(source, options).get_kernel("k").signature) == "double"


def test_changing_the_options_afterwards_changes_nothing():
    macros = ["REAL=float"]
    made = cm.Module("template <int> __global__ void k(REAL) {}", {"define_macro": macros})
    macros[0] = "REAL=double"
    assert str(made.get_kernel("k<1>").signature) == "float"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-O3", "must be a sequence of flags, a cuda.core.ProgramOptions or a dict"),
        ({"fast": True}, "has no field 'fast'"),
        ({"link_time_optimization": True}, "no code that can be launched"),
        ({"name": 3}, "name must be a str"),
        ({"include_path": [3]}, "include_path must be"),
        ({"arch": "sm_1"}, "arch"),
        ({"define_macro": [("A", 1)]}, "define_macro"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(cm.Error, match=message):
        cm.Module("__global__ void k() {}", options)


@pytest.mark.parametrize(
    ("source", "message"),
    [(b"", "must be a str"), ("kernels/blur.cu", "from_file"), ("\n\0", r"kernel\.cu\(2\): the character")],
)
def test_what_is_no_source_is_refused(source, message):
    with pytest.raises(cm.Error, match=message):
        cm.Module(source)


def test_the_environment_chooses_the_target(monkeypatch):
    monkeypatch.setenv("CUDA_MDSPAN_TARGET", "cpu")
    assert (cm.Module("").target, cm.Module("", target="cuda").target) == ("cpu", "cuda")


@pytest.mark.parametrize("variable", ["CUDA_MDSPAN_TARGET", "CUDA_MDSPAN_CHECK_BOUNDS"])
def test_a_bad_setting_is_named(monkeypatch, variable):
    monkeypatch.setenv(variable, "maybe")
    with pytest.raises(cm.ArgumentError, match=f"{variable}.*'maybe'"):
        cm.Module("")


def test_without_a_gpu_a_kernel_packs_and_a_launch_says_what_is_missing():
    script = """
import cuda_mdspan as cm
kernel = cm.Module("__global__ void k(int) {}", {"arch": "sm_90"}).get_kernel("k")
print(cm.gpu_available(), kernel.pack(65)[0].hex())
for _ in range(2):
    try:
        kernel[1, 1](65)
    except cm.LaunchError as error:
        print(error)
"""
    settings = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True, timeout=120)
    assert output.startswith("False 41000000\n")
    assert output.count("This needs a GPU, but") == output.count("target='cpu'") == 2


@pytest.mark.gpu
def test_attributes_and_occupancy_are_cuda_cores():
    kernel = module(NAMED).get_kernel("bounded")
    assert kernel.attributes.max_threads_per_block == 64
    assert kernel.occupancy.max_active_blocks_per_multiprocessor(64, 0) >= 1
    assert int(kernel.handle) != 0


def test_a_cpu_kernel_has_only_the_attributes_that_are_limits():
    kernel = module(NAMED, "cpu").get_kernel("plain")
    assert kernel.attributes.max_threads_per_block == 1024
    with pytest.raises(cm.Error, match="compiled for the CPU target"):
        _ = kernel.attributes.num_regs
    with pytest.raises(cm.Error, match="compiled for the CPU target"):
        _ = kernel.occupancy


SHADOWING = """
#include <cuda_mdspan/mdspan.cuh>
using namespace cuda_mdspan;
__global__ void norm(int* out) { *out = 1; }
__global__ void max(int* out) { *out = 2; }
extern "C" __global__ void transform(int* out) { *out = 3; }
__global__ void exp(int* out) { *out = 4; }
template <class T> __device__ T twice(T x) { return 2 * x; }
__global__ void twice(int* out) { *out = 5; }
template <class T> __global__ void min(T* out) { *out = 6; }
template <class T> __global__ void for_each_index(T* out) { *out = 7; }
"""
SHADOWING_NAMES = ["norm", "max", "transform", "exp", "twice", "min", "for_each_index"]


@pytest.mark.parametrize(("expected", "name"), [*enumerate(SHADOWING_NAMES, 1)])
def test_a_kernel_may_share_its_name_with_other_functions(target, xp, name, expected):
    assert run(module(SHADOWING, target).get_kernel(name), xp) == expected


@pytest.mark.parametrize("name", SHADOWING_NAMES)
def test_such_a_kernel_is_found_without_a_gpu(name):
    assert str(module(SHADOWING).get_kernel(name).specialize(np.zeros(1, "int32")).signature) == "int*"


def many_parameters(count):
    parameters = ", ".join(f"int a{at}" for at in range(count))
    return f"__global__ void k(int* out, {parameters}) {{ *out = a1 + a{count - 1}; }}"


def test_a_kernel_may_have_more_parameters_than_templates_may_be_deep(target, xp):
    out = xp.zeros(1, "int32")
    module(many_parameters(1000), target).get_kernel("k")[1, 1](out, *range(1000))
    assert to_numpy(out)[0] == 1000


def test_so_may_a_template():
    kernel = cm.Module("template <class T> " + many_parameters(300).replace("int*", "T*")).get_kernel("k")
    assert kernel.pack(np.zeros(1), *range(300))[-1] == struct.pack("i", 299)


@pytest.mark.parametrize("start", ["", "template <class T = int> "])
def test_a_kernel_with_too_many_parameters_is_refused_alone(compiler, start):
    made = cm.Module(start + many_parameters(1024) + "__global__ void j(short) {}", target=compiler)
    with pytest.raises(cm.CompileError, match=r"k\(\) has more parameters than the limit of 1024"):
        made.get_kernel("k")
    assert str(made.get_kernel("j").signature) == "short"


def test_code_may_have_more_sections_than_an_elf_header_can_count(unchecked):
    """Thousands of kernels would do as well, but take a minute. Ours come after these empty ones."""
    source = 'asm(".macro empty; .section .text.e\\\\@; .endm; .rept 66000; empty; .endr; .text");'
    source += "__device__ int last = 7; __global__ void k(int* out) { *out = last; }"
    made, out = cm.Module(source, target="cpu"), np.zeros(1, "int32")
    made.get_kernel("k")[1, 1](out)
    assert (out[0], made.get_global("last")) == (7, 7)


@pytest.mark.parametrize("arch", ["sm_75", pytest.param("sm_120", marks=needs_cuda(12, 8))])
def test_signatures_are_read_for_the_oldest_and_newest_architectures(arch):
    made = cm.Module("__global__ void j() {}\n__global__ void k(short, const float*) {}", {"arch": arch})
    assert [str(made.get_kernel(name).signature) for name in "jk"] == ["", "short, const float*"]


TEMPLATES = """
template <bool Flag, class T = int> __global__ void flagged(T* out) {}
template <class T> __global__ void two(T* out) {}
template <class T> __global__ void two(T* out, T value) {}
"""


@pytest.mark.parametrize(
    ("name", "cause", "mended"),
    [
        ("flagged<True>", "write true for True", "flagged<true>"),
        ("flagged<true, float32>", "write float for float32", "flagged<true, float>"),
        ("flagged<true, real>", "The compiler said: .*real", "flagged<true, double>"),
    ],
)
def test_a_bad_template_argument_is_named(compiler, name, cause, mended):
    with pytest.raises(cm.CompileError, match=cause):
        module(TEMPLATES, compiler).get_kernel(name)
    assert module(TEMPLATES, compiler).get_kernel(mended).name == mended


@pytest.mark.parametrize("name", ["two", "two<int>"])
def test_overloaded_templates_are_called_so(name):
    with pytest.raises(cm.CompileError, match="If it is overloaded, rename one"):
        module(TEMPLATES).get_kernel(name)


@pytest.mark.gpu
def test_code_for_another_architecture_says_so_and_the_advice_works(cupy):
    arch = "sm_80" if cupy.cuda.Device().compute_capability.startswith("9") else "sm_90"
    options = {"define_macro": "VALUE=7"}
    with pytest.raises(cm.LaunchError, match=f"(?s)Code for {arch} .*Leave `arch` out"):
        run(cm.Module(STORE, options | {"arch": arch}).get_kernel("k"), cupy)
    assert run(cm.Module(STORE, options).get_kernel("k"), cupy) == 7
